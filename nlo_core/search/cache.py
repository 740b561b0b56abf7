"""Tables that take minutes to work out, kept in the user's cache folder as safetensors files."""

import hashlib
import json
from contextlib import suppress

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from nlo_core.storage.location import Location
from nlo_core.storage.memo import user_cache

Tables = dict[str, np.ndarray]

_VERSION = 1
"""Raise this whenever the content of any table changes, so that stored ones are worked out again."""


def read_tables(kind: str, key: object) -> Tables | None:
    """The tables stored under `key`, which must be JSON. `None` if they are absent or damaged."""
    with suppress(OSError, SafetensorError):
        return load(_file(kind, key).read_bytes())
    return None


def write_tables(kind: str, key: object, tables: Tables) -> None:
    with suppress(OSError):  # a read-only home costs only time
        _file(kind, key).write_bytes(save({name: np.ascontiguousarray(table) for name, table in tables.items()}))


def _file(kind: str, key: object) -> Location:
    digest = hashlib.sha256(json.dumps([_VERSION, key], sort_keys=True).encode()).hexdigest()
    return user_cache() / "search" / f"{kind}-{digest[:32]}.safetensors"


def pack_strings(strings: list[str]) -> np.ndarray:
    """The strings as an array of bytes, because safetensors stores only arrays."""
    return np.frombuffer(json.dumps(strings).encode(), np.uint8)


def unpack_strings(packed: np.ndarray) -> list[str]:
    return json.loads(packed.tobytes())
