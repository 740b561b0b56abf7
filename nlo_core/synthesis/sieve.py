"""Keeping the sentences that are new, until every label has its share."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

from nlo_core.corpus.shards import read_shard, shard_names
from nlo_core.corpus.text import identity
from nlo_core.errors import RunFailedError
from nlo_core.events import Advanced, Listener
from nlo_core.metrics.overlap import among, union
from nlo_core.stages.runner import Runner
from nlo_core.storage import Location
from nlo_core.synthesis.drawing import Drawer, Label, Order, Sentence

_WINDOW, _LEAST_NEW = 2000, 20
"""A label is spent when a window of its draws has fewer new sentences than this."""
_RECENT = 2**18


def training_identities(corpus: Location, runner: Runner) -> np.ndarray:
    return union(runner.map(partial(_identities, corpus), shard_names(corpus, "train")))


def _identities(corpus: Location, name: str) -> np.ndarray:
    return np.array([identity(text) for text in read_shard(corpus / name, ["text"])["text"].to_pylist()], np.uint64)


class Sieve:
    """Holds 8 bytes for each sentence, and not its text."""

    def __init__(self, order: Order, training: np.ndarray) -> None:
        self._order, self._training = order, training
        self._earlier, self._recent = training[:0], set[int]()
        self._tried, self._new = Counter[Label](), Counter[Label]()
        self.kept = Counter[Label]()
        self.copies = self.duplicates = 0

    def fill(self, runner: Runner, chunks_at_once: int, listener: Listener) -> Iterator[list[Sentence]]:
        """The kept sentences of each chunk. They are the same for any runner and any `chunks_at_once`."""
        order, drawn = self._order, 0
        while missing := order.count - self.kept.total():
            listener(Advanced(self.kept.total(), order.count))
            kept_a_chunk = max(1, self.kept.total() / drawn) if drawn else order.chunk_size
            wave = range(drawn, drawn + min(chunks_at_once, math.ceil(1.2 * missing / kept_a_chunk)))
            for chunk in runner.map_with(partial(Drawer, order), wave):
                yield self._sift(chunk)
            drawn = wave.stop

    def _sift(self, chunk: list[Sentence]) -> list[Sentence]:
        identities = np.array([sentence.identity for sentence in chunk], np.uint64)
        kept = []
        seen = zip(chunk, among(identities, self._training), among(identities, self._earlier), strict=True)
        for sentence, copied, earlier in seen:
            label = sentence.label
            if self.kept[label] == self._order.quotas[label]:
                continue
            if copied:
                self.copies += 1
            elif earlier or sentence.identity in self._recent:
                self.duplicates += 1
            else:
                kept.append(sentence)
                self._recent.add(sentence.identity)
                self.kept[label] += 1
                self._new[label] += 1
            self._tried[label] += 1
            if self._tried[label] == _WINDOW:
                self._close_window(label)
        if len(self._recent) > _RECENT:
            self._earlier = union([self._earlier, np.fromiter(self._recent, np.uint64)])
            self._recent.clear()
        return kept

    def _close_window(self, label: Label) -> None:
        new, wanted = self._new.pop(label, 0), self._order.quotas[label]
        del self._tried[label]
        if new < _LEAST_NEW and self.kept[label] < wanted:
            raise RunFailedError(
                f"The model cannot supply {wanted:,} distinct sentences{f' labelled {label!r}' if label else ''}: it "
                f"gave {self.kept[label]:,}, and only {new} of the last {_WINDOW:,} were new. Nothing was written. Ask "
                "for fewer, or raise --temperature."
            )
