"""An interpolated modified Kneser-Ney n-gram model, equal to that of `lmplz --discount_fallback`.

Text is one array of word ids. An n-gram's key is `context * vocabulary + last word`, where `context` is the
row of its first n-1 words in the table below, so each order takes one sort and a query one binary search.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

Words = Sequence[str]

UNKNOWN, START, END = 0, 1, 2
_FALLBACK_DISCOUNTS = (0.5, 1.0, 1.5)


@dataclass(frozen=True)
class Table:
    """The n-grams of one order, sorted by key, in an ARPA file's back-off form."""

    keys: np.ndarray
    log_probability: np.ndarray
    log_backoff: np.ndarray
    discounts: tuple[float, ...]


@dataclass(frozen=True)
class _Counts:
    keys: np.ndarray
    counts: np.ndarray
    suffix: np.ndarray
    """The row, one order below, of the n-gram without its first word."""
    opens: np.ndarray
    """Whether it begins with <s>."""


class KneserNey:
    def __init__(self, vocabulary: dict[str, int], tables: list[Table]) -> None:
        self.vocabulary, self.tables = vocabulary, tables

    @classmethod
    def fit(cls, sentences: Sequence[Words], order: int, vocab_pad: int) -> Self:
        vocabulary = {"<unk>": UNKNOWN, "<s>": START, "</s>": END}
        ids = (vocabulary.setdefault(word, len(vocabulary)) for words in sentences for word in words)
        tokens, depth = _lay_out(sentences, ids)
        size = len(vocabulary)
        levels = _count(tokens, depth, size, order)

        keys, probabilities, backoffs, discounts = [], [], [], []
        lower = np.array([1 / max(vocab_pad, size - 1)])  # uniform over every word but <s>
        for level, (adjusted, tallied) in zip(levels, _adjust(levels, size), strict=True):
            discount = _discounts(tallied)
            taken = np.array([0, *discount])[np.minimum(adjusted, 3)]
            context = level.keys // size
            totals = np.bincount(context, adjusted, len(lower))
            freed = np.bincount(context, taken, len(lower))
            backoff = np.divide(freed, totals, out=np.ones(len(lower)), where=totals > 0)
            lower = (adjusted - taken) / totals[context] + backoff[context] * lower[level.suffix]
            keys.append(level.keys)
            probabilities.append(_log10(lower))
            backoffs.append(_log10(backoff))
            discounts.append(discount)
        # The weights found with one order belong to its contexts, which are the order below.
        backoffs = [*backoffs[1:], np.zeros(len(lower))]
        return cls(vocabulary, [Table(*row) for row in zip(keys, probabilities, backoffs, discounts, strict=True)])

    def log10_probability(self, sentences: Sequence[Words]) -> float:
        """The total log10 probability of all the words, and of each sentence's end."""
        ids = (self.vocabulary.get(word, UNKNOWN) for words in sentences for word in words)
        tokens, depth = _lay_out(sentences, ids)
        scores = self.tables[0].log_probability[tokens]
        rows = tokens  # of the n-gram that ends at each position; -1 where the model has none
        for below, table in zip(self.tables, self.tables[1:], strict=False):
            at = np.flatnonzero((rows[:-1] >= 0) & (depth[1:] > 0)) + 1
            contexts = rows[at - 1]
            scores[at] += below.log_backoff[contexts]
            if not len(table.keys):
                break
            wanted = contexts * len(self.vocabulary) + tokens[at]
            found = np.minimum(np.searchsorted(table.keys, wanted), len(table.keys) - 1)
            hit = table.keys[found] == wanted
            rows = np.full(len(tokens), -1)
            rows[at[hit]] = found[hit]
            scores[at[hit]] = table.log_probability[found[hit]]
        return float(scores[depth > 0].sum())


def _lay_out(sentences: Sequence[Words], ids: Iterable[int]) -> tuple[np.ndarray, np.ndarray]:
    """All the sentences as `<s> words </s>`, and each token's position in its sentence."""
    lengths = np.array([len(words) + 2 for words in sentences])
    depth = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    tokens = np.where(depth == 0, START, END)
    tokens[(depth > 0) & (depth < np.repeat(lengths, lengths) - 1)] = np.fromiter(ids, np.int64)
    return tokens, depth


def _count(tokens: np.ndarray, depth: np.ndarray, size: int, order: int) -> list[_Counts]:
    words = np.arange(size)
    levels = [_Counts(words, np.bincount(tokens[depth > 0], minlength=size), np.zeros(size, int), words == START)]
    rows = tokens
    for length in range(2, order + 1):
        at = np.flatnonzero(depth >= length - 1)
        keys, inverse, counts = np.unique(rows[at - 1] * size + tokens[at], return_inverse=True, return_counts=True)
        suffix = np.empty(len(keys), np.int64)
        suffix[inverse] = rows[at]
        levels.append(_Counts(keys, counts, suffix, levels[-1].opens[keys // size]))
        rows = np.full(len(tokens), -1)
        rows[at] = inverse
    return levels


def _adjust(levels: list[_Counts], size: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each order, the Kneser-Ney counts, and those counts as lmplz tallies them for its discounts.

    The two differ in one n-gram an order: for the last one in its sort (by word id, from the right), lmplz
    tallies the raw count. On repetitive text that can decide whether the fallback discounts apply.
    """
    result = []
    last: int | None = size - 1
    for level, above in pairwise(levels):
        adjusted = np.where(level.opens, level.counts, np.bincount(above.suffix, minlength=len(level.keys)))
        tallied = adjusted.copy()
        if last is not None:
            tallied[last] = level.counts[last]
            longer = np.flatnonzero(above.suffix == last)  # sorted by key, so here by first word
            last = int(longer[-1]) if len(longer) else None
        result.append((adjusted, tallied))
    return [*result, (levels[-1].counts, levels[-1].counts)]


def _discounts(counts: np.ndarray) -> tuple[float, ...]:
    """The discounts for counts of 1, 2 and 3 or more, by equation 26 of Chen and Goodman (1998).

    They are computed in float32, as in lmplz.
    """
    seen = np.bincount(counts[counts < 5], minlength=5).astype(np.float32)
    if not seen[1:4].all():
        return _FALLBACK_DISCOUNTS
    y = seen[1] / (seen[1] + 2 * seen[2])
    discounts = tuple(float(k - (k + 1) * y * seen[k + 1] / seen[k]) for k in (1, 2, 3))
    return discounts if all(0 <= d <= k for k, d in enumerate(discounts, 1)) else _FALLBACK_DISCOUNTS


def _log10(values: np.ndarray) -> np.ndarray:
    # A discount of exactly 0 can leave a context no mass to back off with. ARPA files write that as -99.
    return np.log10(np.maximum(values, 1e-99))
