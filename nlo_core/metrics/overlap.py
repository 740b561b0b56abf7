"""Diversity and copying, from 64-bit hashes of sentences and their n-grams."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from nlo_core.corpus.text import hash_text
from nlo_core.metrics.kneser_ney import Words

ORDERS = (1, 2, 3, 4)
_MIX = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Hashes:
    """One hash for each sentence, and for each occurrence of an n-gram inside a sentence."""

    sentences: np.ndarray
    ngrams: dict[int, np.ndarray]

    @classmethod
    def of(cls, sentences: Sequence[Words] | pa.ListArray) -> Self:
        lists = sentences if isinstance(sentences, pa.ListArray) else pa.array(sentences, pa.list_(pa.string()))
        coded, offsets = lists.values.dictionary_encode(), lists.offsets.to_numpy()
        words = np.fromiter(map(hash_text, coded.dictionary.to_pylist()), np.uint64)[coded.indices.to_numpy()]
        owner = np.repeat(np.arange(len(lists)), np.diff(offsets))
        ngrams, running = {1: words}, words
        for order in ORDERS[1:]:
            running = _mixed(running[:-1]) + words[order - 1 :]
            ngrams[order] = running[owner[: len(running)] == owner[order - 1 :]]
        places = (np.arange(len(words)) - offsets[owner]).astype(np.uint64)
        sums = np.cumsum(np.append(np.uint64(0), _mixed(_mixed(words + places))), dtype=np.uint64)
        return cls(np.diff(sums[offsets]), ngrams)

    def copyable(self) -> np.ndarray:
        """The sorted, distinct hashes that count as copied if the training text has them too."""
        return union([self.sentences, self.ngrams[4]])


def _mixed(hashes: np.ndarray) -> np.ndarray:
    mixed: np.ndarray = (hashes ^ (hashes >> np.uint64(29))) * _MIX
    return mixed


def union(hashes: Iterable[np.ndarray]) -> np.ndarray:
    """All the hashes of the pieces, sorted and distinct."""
    merged = np.sort(np.concatenate([np.empty(0, np.uint64), *hashes]))
    return merged[np.append(True, merged[1:] != merged[:-1])[: len(merged)]]


def among(hashes: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of `hashes` are in `known`, which is sorted."""
    if not len(known):
        return np.zeros(len(hashes), bool)
    found: np.ndarray = known[np.minimum(np.searchsorted(known, hashes), len(known) - 1)] == hashes
    return found


def share(flags: np.ndarray) -> float | None:
    """`None` when there is nothing to count, as with the 4-grams of three-word sentences."""
    return float(flags.mean()) if len(flags) else None


def copied_from(training: pa.ListArray, wanted: np.ndarray) -> np.ndarray:
    """Find which of the sorted hashes `wanted` a piece of the training text has. `union` joins the pieces."""
    hashes = Hashes.of(training).copyable()
    found: np.ndarray = hashes[among(hashes, wanted)]
    return found


def copy_rates(samples: Hashes, copied: np.ndarray) -> dict[str, float | None]:
    return {
        "copy_rate": share(among(samples.sentences, copied)),
        "copy_rate_4grams": share(among(samples.ngrams[4], copied)),
    }
