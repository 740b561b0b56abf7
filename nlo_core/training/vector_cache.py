"""Vectors decoded from Parquet once, and kept on a node's own disk for all the workers there.

Decoding is too slow to feed a GPU. From this cache's files a worker maps only the rows that it trains on.
"""

import hashlib
import mmap
import os
import random
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nlo_core.corpus.shards import read_shard, vector_matrix
from nlo_core.errors import NloError
from nlo_core.kernels.devices import cpu_count
from nlo_core.storage.location import Location
from nlo_core.storage.memo import user_cache

LIMIT_VARIABLE, _DEFAULT_GB = "NLO_CACHE_GB", 10
_MOST_THREADS = 8


class Block(NamedTuple):
    """One column of one row group."""

    shard: Location
    column: str
    group: int
    rows: int


class StackedRows:
    """Matrices that are indexed as if they were concatenated."""

    def __init__(self, blocks: Sequence[np.ndarray]) -> None:
        self._blocks, self._starts = blocks, np.cumsum([0, *map(len, blocks)])

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        taken = np.empty((len(rows), self._blocks[0].shape[1]), np.float16)
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        for owner in np.unique(owners):
            own = np.flatnonzero(owners == owner)
            taken[own] = self._blocks[owner][rows[own] - self._starts[owner]]
        return taken


class VectorCache:
    """Keeps decoded vectors on a node's disk.

    It takes at most its limit, and half of the disk's free space. The files that were used longest ago go first.
    """

    def __init__(self, width: int) -> None:
        self._width, self._folder = width, Path(user_cache().path) / "vectors"
        try:
            self._limit = float(os.environ.get(LIMIT_VARIABLE, _DEFAULT_GB)) * 1e9
        except ValueError as error:
            raise NloError(f"{LIMIT_VARIABLE} must be a number of gigabytes, such as 10.") from error

    def open(self, blocks: Sequence[Block]) -> StackedRows:
        # Each of a node's workers begins elsewhere, so that they share the decoding.
        order = random.Random().sample(range(len(blocks)), len(blocks))
        with ThreadPoolExecutor(min(_MOST_THREADS, cpu_count())) as threads:
            found = dict(zip(order, threads.map(self._open, (blocks[at] for at in order)), strict=True))
        if any(missed for _, missed in found.values()):
            with suppress(OSError):
                self._evict()
        return StackedRows([found[at][0] for at in range(len(blocks))])

    def _open(self, block: Block) -> tuple[np.ndarray, bool]:
        """Open a block's cached vectors, and say whether they had to be decoded first."""
        key = repr((str(block.shard), block.shard.stamp(), block.column, block.group))
        file = self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.float16"
        with suppress(OSError, ValueError):  # it is missing, or cut short
            return self._map(file, block.rows), False
        vectors = vector_matrix(read_shard(block.shard, [block.column], [block.group])[block.column])
        with suppress(OSError):  # a full or read-only disk costs only time
            if self._limit > 0:
                with Location.parse(file).writing() as stream:
                    stream.write(vectors.data)
                return self._map(file, block.rows), True
        return vectors, True

    def _map(self, file: Path, rows: int) -> np.ndarray:
        """The mapping stays good if the file is evicted."""
        with file.open("rb") as stream:
            mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        os.utime(file)
        mapped.madvise(mmap.MADV_WILLNEED)
        return np.frombuffer(mapped, np.float16).reshape(rows, self._width)

    def _evict(self) -> None:
        files = []
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):  # another worker has evicted it
                files.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
        held = sum(size for _, size, _ in files)
        limit = min(self._limit, (held + shutil.disk_usage(self._folder).free) / 2)
        for _, size, path in sorted(files):
            if held <= limit:
                break
            Path(path).unlink(missing_ok=True)
            held -= size
