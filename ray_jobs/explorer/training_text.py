"""Searching all of a run's training sentences. Shards are read one at a time, so the corpus may exceed memory."""

import re
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex
import torch
from torch import Tensor

from nlo_core.corpus.shards import read_shard, sample_column, sample_rows, shard_names, shard_sizes, vector_matrix
from nlo_core.corpus.text import UNSPACED
from nlo_core.evaluation.nearest import nearest_training
from nlo_core.storage.location import Location

COLUMNS = pa.schema([(name, pa.string()) for name in ("text", "label", "given")])

_WORD_CHARACTER = regex.compile(rf"(?![{UNSPACED}])[\pL\pM\pN]")
"""A character that a word may go on from. Scripts that put no spaces between words have no such boundaries."""

Row = dict[str, Any]


class Filter(NamedTuple):
    """What the page's search box asks for: some words to look for, and perhaps a label."""

    query: str
    label: str | None

    def rows(self, table: pa.Table) -> np.ndarray:
        """The numbers of the rows that have the label, and have the query's words in a column, in any case."""
        before = r"(^|[^\pL\pM\pN])" if _WORD_CHARACTER.match(self.query[:1]) else ""
        after = r"($|[^\pL\pM\pN])" if _WORD_CHARACTER.match(self.query[-1:]) else ""
        pattern = before + re.escape(self.query) + after
        columns = (column.fill_null("") for column in table.columns)
        mask = reduce(pc.or_, (pc.match_substring_regex(column, pattern, ignore_case=True) for column in columns))
        if self.label:
            mask = pc.and_(mask, pc.equal(table["label"].fill_null(""), self.label))
        return np.flatnonzero(mask.to_numpy())


class TrainingText:
    """A run's training sentences, with their vectors as the encoder gave them."""

    def __init__(self, corpus: Location, vectors: Location) -> None:
        self._corpus, self._vectors = corpus, vectors
        self._shards = shard_names(corpus, "train")
        self.size = sum(shard_sizes(corpus, self._shards))

    def sample(self, count: int) -> tuple[pa.Table, Tensor]:
        """Return at most `count` rows, and their vectors, (rows, width)."""
        rows = sample_rows(self._corpus, "train", COLUMNS.names, count, 0).cast(COLUMNS)
        return rows, _as_tensor(sample_column(self._vectors, "train", "vector", count, 0))

    def matches(self, wanted: Filter, listed: int) -> tuple[int, list[Row]]:
        """How many rows pass the filter, and the first `listed` of them, each with its `vector`."""
        if not (wanted.query or wanted.label or listed):
            return self.size, []
        count, first = 0, list[Row]()
        for name in self._shards:
            table = read_shard(self._corpus / name, COLUMNS.names)
            rows = wanted.rows(table)
            count += len(rows)
            if len(rows := rows[: listed - len(first)]):
                pairs = zip(table.take(rows).to_pylist(), self._shard_vectors(name)[rows], strict=True)
                first += [row | {"vector": vector} for row, vector in pairs]
        return count, first

    def nearest(self, vector: Tensor, count: int) -> list[Row]:
        """The `count` distinct sentences nearest to a vector, each with its `label` and its cosine as `similarity`."""
        nearest = nearest_training(self._corpus, self._vectors, vector[None].cpu().numpy(), count)
        return [
            {"text": text, "label": label, "similarity": 1 - float(distance)}
            for distance, text, label in zip(*(array[0] for array in nearest), strict=True)
            if np.isfinite(distance)
        ]

    def _shard_vectors(self, name: str) -> Tensor:
        return _as_tensor(read_shard(self._vectors / name, ["vector"])["vector"])


def _as_tensor(column: pa.ChunkedArray) -> Tensor:
    return torch.from_numpy(vector_matrix(column)).float()
