"""Batches from Parquet shards. A step's batch is a pure function of the seed and the step.

An epoch shuffles the shards' row groups and divides them into windows. One window is in memory at a time.
A large split's vectors are mapped from the node's cache instead, which also keeps an object store's shards.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from nlo_core.corpus.shards import (
    UNLABELLED,
    group_sizes,
    read_shard,
    shard_names,
    token_column,
    vector_matrix,
    vector_width,
)
from nlo_core.corpus.tokenisers import END, Tokeniser
from nlo_core.settings.seeds import random_stream
from nlo_core.storage.location import Location
from nlo_core.training.node_cache import Block, NodeCache, StackedRows

WINDOW_ROWS = 32_768
CACHED_FROM_BYTES = 2**28

Share = Callable[[np.ndarray], np.ndarray]
"""Picks one worker's rows from those of a global batch."""


class Batch(NamedTuple):
    """What the shards do not hold is an empty tensor."""

    tokens: Tensor
    """[B, T]: sentences that end in END and are then padded."""
    lengths: Tensor
    vectors: Tensor
    """The vectors of one worker's rows only, if the loader knows its `Share`.

    All else is small, and is there for every row.
    """
    labels: Tensor
    given: "Batch | None" = None
    """The other side of each pair."""


class Labels(NamedTuple):
    corpus: Location
    counts: Mapping[str, int]
    """The rows of each label in the training split. A label's number is its place here."""


class Group(NamedTuple):
    """A Parquet row group."""

    shard: str
    number: int
    rows: int


@dataclass(frozen=True)
class Window:
    rows: int
    flat_tokens: np.ndarray | None
    offsets: np.ndarray | None
    vectors: np.ndarray | StackedRows | None
    labels: np.ndarray | None = None
    given: "Window | None" = None

    def cut(self, count: int, size: int, rng: np.random.Generator) -> list[np.ndarray]:
        """The rows of `count` batches, in random order.

        Vectors alone come in batches of exactly `size`. Sentences are grouped by length into batches of
        about equal tokens: with equal sentences instead, a mean over tokens would favour short sentences.
        """
        order = rng.permutation(self.rows)
        if self.offsets is None:
            return list(np.resize(order, (count, size)))
        lengths = np.diff(self.offsets)
        order = order[np.argsort(lengths[order], kind="stable")]
        tokens = np.cumsum(lengths[order])
        number = np.arange(1, count)
        cuts = np.searchsorted(tokens, tokens[-1] * number / count, side="right")
        cuts = np.maximum.accumulate(np.clip(cuts - number, 0, self.rows - count)) + number  # none is empty
        batches = np.split(order, cuts)
        return [batches[index] for index in rng.permutation(count)]

    def take(self, rows: np.ndarray, share: Share | None = None) -> Batch:
        tokens = lengths = vectors = labels = torch.empty(0)
        if self.flat_tokens is not None and self.offsets is not None:
            starts, ends = self.offsets[rows], self.offsets[rows + 1]
            positions = starts[:, None] + np.arange((ends - starts).max())
            padded = np.where(positions < ends[:, None], self.flat_tokens.take(positions, mode="clip"), END)
            tokens, lengths = torch.from_numpy(padded).long(), torch.from_numpy(ends - starts).long()
        if self.vectors is not None:
            vectors = torch.from_numpy(self.vectors[share(rows) if share else rows])
        if self.labels is not None:
            labels = torch.from_numpy(self.labels[rows]).long()
        return Batch(tokens, lengths, vectors, labels, self.given.take(rows, share) if self.given else None)


class Shards:
    """One split's tokens, vectors or both, read from the folders of the stages that wrote them.

    `pairs` says whether the given sentences are ignored, `paired` with their rows, or `pooled` as more rows.
    With a `tokeniser`, `tokens` is the corpus's folder, and its text is tokenised as it is read.
    """

    def __init__(
        self,
        split: str,
        *,
        tokens: Location | None = None,
        vectors: Location | None = None,
        labels: Labels | None = None,
        pairs: Literal["paired", "pooled"] | None = None,
        tokeniser: Tokeniser | None = None,
    ) -> None:
        self._tokens, self._vectors, self.labels, self.pairs = tokens, vectors, labels, pairs
        self._tokeniser, folder = tokeniser, tokens or vectors
        assert folder is not None
        names = shard_names(folder, split)
        names = [name for name in names if not (labels and split == "train" and name.endswith(UNLABELLED))]
        self._groups = [
            Group(shard, number, 2 * rows if pairs == "pooled" else rows)
            for shard, sizes in zip(names, group_sizes(folder, names), strict=True)
            for number, rows in enumerate(sizes)
        ]
        self.rows = sum(group.rows for group in self._groups)
        self._is_remote = not folder.is_local

    def batches(self, size: int, seed: int, start: int = 0, share: Share | None = None) -> Iterator[Batch]:
        """Endless batches of `size` rows on average, from that of step `start`."""
        loaded: list[Group] = []
        ahead: Future[Window] | None = None
        with ThreadPoolExecutor(1) as reader:
            for (epoch, number, groups), (*_, following) in itertools.pairwise(self._all_windows(seed)):
                count = math.ceil(sum(group.rows for group in groups) / size)
                if start < count:
                    if groups != loaded:
                        loaded, window = groups, ahead.result() if ahead else self._read(groups)
                    # The next window's requests to an object store are made while this one is trained on.
                    ahead = reader.submit(self._read, following) if self._is_remote and following != groups else None
                    for rows in window.cut(count, size, random_stream(seed, "batches", epoch, number))[start:]:
                        yield window.take(rows, share)
                start = max(0, start - count)

    def sample(self, rows: int, size: int) -> list[Batch]:
        """About `rows` rows from random row groups, in batches of `size` on average; always the same ones."""
        window = self._read(self._windows(0, 0, rows)[0])
        size = min(size, window.rows)
        count = math.ceil(window.rows / size)
        return [window.take(batch) for batch in window.cut(count, size, random_stream(0, "sample"))]

    def scan(self, rows: int) -> Iterator[Batch]:
        """About `rows` rows from random row groups, a window at a time, each row once."""
        for groups in self._windows(0, 0)[: math.ceil(rows / WINDOW_ROWS)]:
            window = self._read(groups)
            yield window.take(np.arange(window.rows))

    @cached_property
    def _cache(self) -> NodeCache:
        return NodeCache()

    @cached_property
    def _mapped_width(self) -> int | None:
        """The vectors' width, or None for a split that is read once, or is small enough to decode again and again."""
        assert self._vectors is not None
        width = vector_width(self._vectors / self._groups[0].shard)
        return width if self.rows > WINDOW_ROWS and 2 * self.rows * width > CACHED_FROM_BYTES else None

    def _all_windows(self, seed: int) -> Iterator[tuple[int, int, list[Group]]]:
        """Each epoch's windows without end, with the numbers of the epoch and of the window in it."""
        for epoch in itertools.count():
            for number, groups in enumerate(self._windows(seed, epoch)):
                yield epoch, number, groups

    def _windows(self, seed: int, epoch: int, rows: int | None = None) -> list[list[Group]]:
        order = random_stream(seed, "windows", epoch).permutation(len(self._groups))
        count = min(len(order), math.ceil(self.rows / (rows or WINDOW_ROWS)))
        return [sorted(self._groups[index] for index in window) for window in np.array_split(order, count)]

    def _read(self, groups: list[Group]) -> Window:
        wanted = [
            (shard, [group.number for group in members])
            for shard, members in itertools.groupby(groups, key=lambda group: group.shard)
        ]

        def column(folder: Location, *names: str) -> pa.ChunkedArray:
            if self.rows > WINDOW_ROWS:
                tables = self._cache.read(folder, wanted, list(names))
            else:  # one window holds it all, so it is read only once
                tables = folder.each(lambda shard: read_shard(folder / shard[0], list(names), shard[1]), wanted)
            return pa.chunked_array([chunk for name in names for table in tables for chunk in table[name].chunks])

        def side(*prefixes: str) -> Window:
            flat = offsets = None
            vectors: np.ndarray | StackedRows | None = None
            if self._tokens is not None:
                if self._tokeniser is None:
                    lists = column(self._tokens, *(f"{prefix}tokens" for prefix in prefixes)).combine_chunks()
                else:
                    texts = column(self._tokens, *("given" if prefix else "text" for prefix in prefixes)).to_pylist()
                    lists = token_column(self._tokeniser.encode(texts))
                flat, offsets = lists.values.to_numpy(), lists.offsets.to_numpy()
            if self._vectors is not None and (width := self._mapped_width):
                vectors = self._cache.open(
                    [
                        Block(self._vectors / shard, f"{prefix}vector", number, rows // len(prefixes), width)
                        for prefix in prefixes
                        for shard, number, rows in groups
                    ]
                )
            elif self._vectors is not None:
                vectors = vector_matrix(column(self._vectors, *(f"{prefix}vector" for prefix in prefixes)))
            return Window(sum(group.rows for group in groups), flat, offsets, vectors)

        if self.pairs == "pooled":
            return side("", "given_")
        labels = None
        if self.labels is not None:  # a held-out row may have a label that training lacks
            numbers = pc.index_in(column(self.labels.corpus, "label"), pa.array(list(self.labels.counts)))
            labels = numbers.fill_null(0).to_numpy()
        return replace(side(""), labels=labels, given=side("given_") if self.pairs else None)


class Interleaved(Shards):
    """Batches from two sets of shards. The `first` gives its share of the rows, or `least_share` if that is more."""

    def __init__(self, first: Shards, second: Shards, least_share: float) -> None:
        self._first, self._second, self.rows = first, second, first.rows + second.rows
        self._share = max(least_share, first.rows / self.rows)

    def batches(self, size: int, seed: int, start: int = 0, share: Share | None = None) -> Iterator[Batch]:
        def taken(steps: int) -> int:
            return math.floor(steps * self._share)

        first, second = (
            self._first.batches(size, seed, taken(start), share),
            self._second.batches(size, seed, start - taken(start), share),
        )
        for step in itertools.count(start):
            yield next(first if taken(step + 1) > taken(step) else second)
