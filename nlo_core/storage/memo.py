"""What was learnt by reading large files, kept in the user's cache folder for as long as they do not change."""

import hashlib
import json
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from nlo_core.storage.location import Location

LEAST_BYTES = 2**23
"""Less is read again, which takes a moment."""
FOLDER_VARIABLE = "NLO_CACHE_DIR"
_VERSION = 3


def user_cache() -> Location:
    from platformdirs import user_cache_dir  # a served model may lack it

    return Location.parse(os.environ.get(FOLDER_VARIABLE) or user_cache_dir("nlo"))


def memoised(files: Sequence[Location], question: object, read: Callable[[], Any]) -> Any:
    """`read()`, which must give JSON. A file counts as unchanged while its `Location.stamp` is."""
    stamps = files[0].each(Location.stamp, files)
    if sum(size for size, _ in stamps) < LEAST_BYTES or not all(change for _, change in stamps):
        return read()
    key = hashlib.sha256(repr((_VERSION, [*map(str, files)], question)).encode()).hexdigest()
    memo, state = user_cache() / "read" / f"{key}.json", hashlib.sha256(json.dumps(stamps).encode()).hexdigest()
    with suppress(OSError, ValueError, KeyError):
        return memo.read_json()[state]
    answer = read()
    with suppress(OSError):  # a read-only home costs only time
        memo.write_json({state: answer})
    return answer
