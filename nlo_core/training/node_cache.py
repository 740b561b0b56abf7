"""A cache on a node's own disk, for all the workers there: decoded vectors, and copies of an object store's shards.

Decoding vectors is too slow to feed a GPU, and from this cache's files a worker maps only the rows that it trains on.
A window of rows comes from dozens of shards, each of which would take several requests to an object store.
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
import pyarrow as pa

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
    width: int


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


class NodeCache:
    """Keeps decoded vectors and remote shards on a node's disk.

    It takes at most its limit, and half of the disk's free space. The files that were used longest ago go first.
    """

    def __init__(self) -> None:
        self._folder = Path(user_cache().path) / "vectors"
        self._listings: dict[str, dict[str, tuple[int, str | None]]] = {}
        try:
            self._limit = float(os.environ.get(LIMIT_VARIABLE, _DEFAULT_GB)) * 1e9
        except ValueError as error:
            raise NloError(f"{LIMIT_VARIABLE} must be a number of gigabytes, such as 10.") from error

    def read(self, folder: Location, shards: Sequence[tuple[str, list[int]]], columns: list[str]) -> list[pa.Table]:
        """Read these row groups of each named shard. A remote shard is fetched whole, and only once."""
        if folder.is_local or self._limit <= 0:
            return folder.each(lambda shard: read_shard(folder / shard[0], columns, shard[1]), shards)
        copies = {name: self._file(folder / name, "parquet") for name, _ in shards}
        missing = [name for name, file in copies.items() if not file.exists()]

        def fetch(name: str) -> None:
            content = (folder / name).read_bytes()
            with suppress(OSError):  # a full or read-only disk costs only time
                Location.parse(copies[name]).write_bytes(content)

        def read(name: str, groups: list[int]) -> pa.Table:
            try:
                os.utime(copies[name])
                return read_shard(Location.parse(copies[name]), columns, groups)
            except (OSError, pa.ArrowInvalid):  # it has been evicted, or is cut short
                return read_shard(folder / name, columns, groups)

        folder.each(fetch, missing)
        tables = [read(*shard) for shard in shards]
        if missing:
            self._evict()
        return tables

    def open(self, blocks: Sequence[Block]) -> StackedRows:
        for block in blocks:  # which lists a store here, and not in every thread at once
            self._file(block.shard, "")
        # Each of a node's workers begins elsewhere, so that they share the decoding.
        order = random.Random().sample(range(len(blocks)), len(blocks))
        with ThreadPoolExecutor(min(_MOST_THREADS, cpu_count())) as threads:
            found = dict(zip(order, threads.map(self._open, (blocks[at] for at in order)), strict=True))
        if any(missed for _, missed in found.values()):
            self._evict()
        return StackedRows([found[at][0] for at in range(len(blocks))])

    def _open(self, block: Block) -> tuple[np.ndarray, bool]:
        """Open a block's cached vectors, and say whether they had to be decoded first."""
        file = self._file(block.shard, "float16", block.column, block.group)
        with suppress(OSError, ValueError):  # it is missing, or cut short
            return self._map(file, block), False
        vectors = vector_matrix(read_shard(block.shard, [block.column], [block.group])[block.column])
        with suppress(OSError):  # a full or read-only disk costs only time
            if self._limit > 0:
                with Location.parse(file).writing() as stream:
                    stream.write(vectors.data)
                return self._map(file, block), True
        return vectors, True

    def _file(self, shard: Location, suffix: str, *part: str | int) -> Path:
        """Where some part of a shard is cached. An object store is asked for all its stamps at once."""
        if not shard.is_local and str(shard.parent) not in self._listings:
            self._listings[str(shard.parent)] = shard.parent.stamps()
        stamp = shard.stamp() if shard.is_local else self._listings[str(shard.parent)][shard.name]
        key = repr((str(shard), stamp, *part))
        return self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.{suffix}"

    def _map(self, file: Path, block: Block) -> np.ndarray:
        """The mapping stays good if the file is evicted."""
        with file.open("rb") as stream:
            mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        os.utime(file)
        mapped.madvise(mmap.MADV_WILLNEED)
        return np.frombuffer(mapped, np.float16).reshape(block.rows, block.width)

    def _evict(self) -> None:
        with suppress(OSError):
            self._delete_oldest()

    def _delete_oldest(self) -> None:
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
