"""Keeping the sentences that are new, until every label has its share."""

from collections import Counter
from functools import partial

import numpy as np

from nlo_core.corpus.shards import MapShards, read_shard, shard_names
from nlo_core.corpus.text import identity
from nlo_core.errors import RunFailedError
from nlo_core.generation.synthesis.drawing import Label, Sentence, SynthesisRequest
from nlo_core.metrics.overlap import among, union
from nlo_core.storage.location import Location

_WINDOW, _LEAST_NEW = 2000, 20
"""The model has run out for a label when fewer than `_LEAST_NEW` of `_WINDOW` draws are new."""
_RECENT = 2**18


def training_identities(corpus: Location, map_shards: MapShards) -> np.ndarray:
    return union(map_shards(partial(_identities, corpus), shard_names(corpus, "train")))


def _identities(corpus: Location, name: str) -> np.ndarray:
    return np.array([identity(text) for text in read_shard(corpus / name, ["text"])["text"].to_pylist()], np.uint64)


class Deduplicator:
    """Remembers an 8-byte hash of each sentence, and not its text."""

    def __init__(self, request: SynthesisRequest, training: np.ndarray) -> None:
        self._request, self._training = request, training
        self._earlier, self._recent = training[:0], set[int]()
        self._tried, self._new = Counter[Label](), Counter[Label]()
        self.kept = Counter[Label]()
        self.copies = self.duplicates = 0

    def keep_new(self, chunk: list[Sentence]) -> list[Sentence]:
        identities = np.array([sentence.identity for sentence in chunk], np.uint64)
        kept = []
        seen = zip(chunk, among(identities, self._training), among(identities, self._earlier), strict=True)
        for sentence, copied, earlier in seen:
            label = sentence.label
            if self.kept[label] == self._request.quotas[label]:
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
        new, wanted = self._new.pop(label, 0), self._request.quotas[label]
        del self._tried[label]
        if new < _LEAST_NEW and self.kept[label] < wanted:
            raise RunFailedError(
                f"The model cannot supply {wanted:,} distinct sentences{f' labelled {label!r}' if label else ''}: it "
                f"gave {self.kept[label]:,}, and only {new} of the last {_WINDOW:,} were new. Nothing was written. Ask "
                "for fewer, or raise --temperature."
            )
