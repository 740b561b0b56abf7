"""Reading from an object store, where every request is slow and the store can be away for a while."""

import io
import random
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import Any, TypeVar

from pyarrow import fs

Item = TypeVar("Item")
Result = TypeVar("Result")

RETRY_SECONDS = 90.0
_LONGEST_PAUSE = 2.0  # under the shortest time for which a lease is watched, so its holder renews it in time
_TRANSIENT = re.compile(
    r"AWS Error (NETWORK_CONNECTION|SERVICE_UNAVAILABLE|SLOW_DOWN|THROTTLING|INTERNAL_FAILURE|REQUEST_TIMEOUT"
    r"|UNKNOWN \(HTTP status (429|5\d\d)\))"
)
_BLOCK_BYTES, _BLOCKS_KEPT = 4 << 20, 8
_REQUESTS_AT_ONCE = 16


def retrying(request: Callable[[], Result]) -> Result:
    """Repeat a request while the store is away.

    Arrow gives up within a second. Its own setting for that is lost when a file system is pickled for a worker.
    """
    deadline, pause = time.monotonic() + RETRY_SECONDS, 0.25
    while True:
        try:
            return request()
        except OSError as error:
            if not _TRANSIENT.search(str(error)) or time.monotonic() > deadline:
                raise
        time.sleep(pause * random.SystemRandom().uniform(0.5, 1))  # so that workers do not all return at once
        pause = min(2 * pause, _LONGEST_PAUSE)


def concurrently(request: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        return list(threads.map(request, items))


class BlockReader(io.RawIOBase):
    """An object, fetched in large blocks. Arrow makes a request of every read, and Python reads text 8 KB at a time.

    Several blocks are kept, since a Parquet reader takes from each of its columns in turn.
    """

    def __init__(self, filesystem: fs.FileSystem, path: str) -> None:
        self._file = file = retrying(lambda: filesystem.open_input_file(path))
        self._size, self._position = int(file.size()), 0

        @lru_cache(_BLOCKS_KEPT)
        def block(number: int) -> memoryview:
            return memoryview(retrying(lambda: file.read_at(_BLOCK_BYTES, number * _BLOCK_BYTES)))

        self._block = block

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (position := offset + (0, self._position, self._size)[whence]) < 0:
            raise OSError("Cannot seek to before the start of the file")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        number, start = divmod(self._position, _BLOCK_BYTES)
        piece = self._block(number)[start : start + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def close(self) -> None:
        if hasattr(self, "_block"):  # else opening it failed
            self._block.cache_clear()
            self._file.close()
        super().close()
