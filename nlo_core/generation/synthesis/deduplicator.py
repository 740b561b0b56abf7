"""Keeping the sentences that are new and rightly labelled, until every label has its share."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from nlo_core.errors import RunFailedError
from nlo_core.generation.synthesis.drawing import Label, Sentence, apportion
from nlo_core.metrics.overlap import among, union

_WINDOW, _LEAST_KEPT = 1000, 10
"""The model has run out for a label when fewer than `_LEAST_KEPT` of `_WINDOW` draws are kept."""
_RECENT = 2**18


class Deduplicator:
    """Remembers an 8-byte hash of each sentence, and not its text."""

    def __init__(self, quotas: Mapping[Label, int], real: np.ndarray, *, exact: bool) -> None:
        """With `exact`, what a label that has run out still lacks goes to the others."""
        self.quotas, self._real, self._exact = dict(quotas), real, exact
        self._earlier, self._recent = real[:0], set[int]()
        self._drawn, self._kept_before = Counter[Label](), Counter[Label]()
        self.kept, self.short = Counter[Label](), Counter[Label]()
        self.dropped = {"duplicates": 0, "copies": 0, "doubtful": 0, "personal": 0, "unfinished": 0}

    def wanted(self) -> dict[Label, int]:
        """How many draws should fill each label that is still open, at the rate that it has kept them so far."""
        missing = {label: quota - self.kept[label] for label, quota in self.quotas.items() if quota > self.kept[label]}
        return {
            label: min(
                math.ceil(1.1 * count * (self._drawn[label] + 1) / (self.kept[label] + 1)),
                4 * self._drawn[label] + 2 * count,
            )
            for label, count in missing.items()
        }

    def keep_new(self, chunk: list[Sentence]) -> list[Sentence]:
        hashes, kept = np.array([sentence.wording for sentence in chunk], np.uint64), []
        for sentence, copied, earlier in zip(
            chunk, among(hashes, self._real), among(hashes, self._earlier), strict=True
        ):
            label = sentence.label
            if self.kept[label] == self.quotas[label]:
                continue
            repeated = earlier or sentence.wording in self._recent
            if reason := "copies" if copied else "duplicates" if repeated else sentence.fault:
                self.dropped[reason] += 1
            else:
                kept.append(sentence)
                self._recent.add(sentence.wording)
                self.kept[label] += 1
            self._drawn[label] += 1
            if self._drawn[label] % _WINDOW == 0:
                self._close_window(label)
        if len(self._recent) > _RECENT:
            self._earlier = union([self._earlier, np.fromiter(self._recent, np.uint64)])
            self._recent.clear()
        return kept

    def _close_window(self, label: Label) -> None:
        new, self._kept_before[label] = self.kept[label] - self._kept_before[label], self.kept[label]
        if new >= _LEAST_KEPT or not (lacking := self.quotas[label] - self.kept[label]):
            return
        total, self.short[label], self.quotas[label] = sum(self.quotas.values()), lacking, self.kept[label]
        if not self._exact:
            return
        if not (others := {other: quota for other, quota in self.quotas.items() if other not in self.short}):
            advice = "raise --temperature" + ", or add --no-check-labels" * bool(self.dropped["doubtful"])
            if self.dropped["personal"] > self.kept.total():
                advice += ". Most had a personal value; for public text, add --keep-personal"
            raise RunFailedError(
                f"The model cannot supply {total:,} distinct sentences: it gave {self.kept.total():,}, and only {new} "
                f"of the last {_WINDOW:,} could be kept. Nothing was written. Ask for fewer, or {advice}."
            )
        for other, more in apportion(lacking, others).items():
            self.quotas[other] += more
