"""Parquet shards of sentences, tokens and vectors.

A stage keeps each split in `SPLIT/NNNNN.parquet`. Shards of the same name in different stages hold the same
row ids, in the same order and in the same row groups.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nlo_core.settings.seeds import choose
from nlo_core.storage.location import Location
from nlo_core.storage.remote import retrying

GROUP_ROWS = 1024
UNLABELLED = "-unlabelled.parquet"
"""Ends the name of a shard that holds only rows with no label, in a corpus whose other rows have one."""
LARGEST_VALUE = float(np.finfo(np.float16).max)
"""The largest value that a vector may hold, since vectors are stored in half precision."""

MapShards = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]
"""Calls a function on each shard's name or group of names, perhaps in other processes. Results come in order."""

ROWS = pa.schema(
    [
        pa.field("id", pa.int64(), nullable=False),
        pa.field("text", pa.string(), nullable=False),
        pa.field("split", pa.string(), nullable=False),
        pa.field("source", pa.string(), nullable=False),
        pa.field("document", pa.int64()),
        pa.field("position", pa.int64()),
        pa.field("label", pa.string()),
        pa.field("given", pa.string()),
    ]
)


def shard_names(stage: Location, *splits: str) -> list[str]:
    """The names of a stage's shards, such as `train/00000.parquet`."""
    files = ((split, file.name) for split in splits for file in (stage / split).children())
    return [f"{split}/{name}" for split, name in files if name.endswith(".parquet")]


def training_groups(stage: Location) -> list[list[str]]:
    """The training shards, in so few groups that a result for each stays small, however large the corpus."""
    names = shard_names(stage, "train")
    size = max(4, -(-len(names) // 64))
    return [names[start : start + size] for start in range(0, len(names), size)]


def in_shards(tables: Iterable[pa.Table], size: int) -> Iterator[pa.Table]:
    """The same rows, in tables of `size` rows and a last one with the rest."""
    waiting, rows = [], 0
    for table in filter(len, tables):
        waiting.append(table)
        rows += len(table)
        while rows >= size:
            joined = pa.concat_tables(waiting)
            yield joined[:size]
            waiting, rows = [joined[size:]], rows - size
    if rows:
        yield pa.concat_tables(waiting)


def write_shard(file: Location, table: pa.Table) -> None:
    with file.writing() as stream:
        pq.write_table(table, stream, row_group_size=GROUP_ROWS, use_dictionary=["split", "source", "label"])


def read_shard(file: Location, columns: list[str] | None = None, groups: list[int] | None = None) -> pa.Table:
    def read() -> pa.Table:
        with pq.ParquetFile(file.path, filesystem=file.filesystem) as parquet:
            if groups is None:
                return parquet.read(columns, use_threads=False)
            return parquet.read_row_groups(groups, columns, use_threads=False)

    return retrying(read)


def group_sizes(stage: Location, names: Sequence[str]) -> list[list[int]]:
    """The rows in each row group of each of these shards."""

    def sizes(name: str) -> list[int]:
        metadata = retrying(lambda: pq.read_metadata((stage / name).path, filesystem=stage.filesystem))
        return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]

    return stage.each(sizes, names)


def vector_width(file: Location) -> int:
    return int(retrying(lambda: pq.read_schema(file.path, filesystem=file.filesystem)).field("vector").type.list_size)


def shard_sizes(stage: Location, names: Sequence[str]) -> list[int]:
    return [sum(sizes) for sizes in group_sizes(stage, names)]


def sample_column(stage: Location, split: str, column: str, count: int, seed: int) -> pa.ChunkedArray:
    return sample_rows(stage, split, [column], count, seed)[column]


def sample_rows(stage: Location, split: str, columns: list[str], count: int, seed: int) -> pa.Table:
    """A seeded sample of at most `count` rows of a split. Only the row groups that hold them are read."""
    names = shard_names(stage, split)
    sizes = [np.array(own, int) for own in group_sizes(stage, names)]
    starts = np.cumsum([0, *map(np.sum, sizes)])
    chosen = choose(int(starts[-1]), count, seed, split)
    by_shard = np.split(chosen, np.searchsorted(chosen, starts[1:-1]))

    def piece(shard: int) -> pa.Table:
        wanted = np.zeros(sizes[shard].sum(), bool)
        wanted[by_shard[shard] - starts[shard]] = True
        group_of_row = np.repeat(np.arange(len(sizes[shard])), sizes[shard])
        groups = np.unique(group_of_row[wanted])
        return read_shard(stage / names[shard], columns, groups.tolist()).filter(wanted[np.isin(group_of_row, groups)])

    return pa.concat_tables(stage.each(piece, [shard for shard, rows in enumerate(by_shard) if len(rows)]))


def sample_texts(corpus: Location, split: str, count: int) -> list[str]:
    """A sample that is the same for every seed, so that runs on one corpus are scored against the same text."""
    return list(sample_column(corpus, split, "text", count, seed=0).to_pylist())


def training_sentences(corpus: Location, count: int) -> list[str]:
    """The sentences of at most `count` training rows. Of a pair, both sides."""
    sides = sample_rows(corpus, "train", ["text", "given"], count, seed=0).columns
    return [text for side in sides for text in side.drop_null().to_pylist()]


def token_column(sentences: Sequence[Sequence[int]]) -> pa.Array:
    return pa.array(sentences, pa.list_(pa.int32()))


def vector_column(vectors: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.astype(np.float16).ravel(), vectors.shape[1])


def vector_matrix(column: pa.ChunkedArray) -> np.ndarray:
    """[rows, width], in the precision that the column has, which in a stage is half."""
    return np.concatenate([chunk.flatten().to_numpy() for chunk in column.chunks]).reshape(len(column), -1)
