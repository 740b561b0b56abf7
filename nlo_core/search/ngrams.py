"""Runs of tokens as 64-bit keys, so that thousands of them are counted or looked up in one NumPy call."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from nlo_core.search.vocabulary import Tokens

_MULTIPLIER = 0x1E3779B97F4A7C15
"""Odd and with evenly spread bits, as in Fibonacci hashing. Products wrap round at 64 bits."""
_SLOTS_A_KEY = 16
"""With so many slots in the filter for each key, only one absent key in 16 needs a binary search."""


class Joined:
    """Several token sequences end to end, each with `boundary` before and after it."""

    def __init__(self, sequences: Sequence[Tokens], boundary: int) -> None:
        self.lengths = np.array([len(tokens) + 2 for tokens in sequences], np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.tokens = np.fromiter(chain.from_iterable((boundary, *each, boundary) for each in sequences), np.int64)
        self.rows = np.repeat(np.arange(len(sequences)), self.lengths)
        self.places = np.arange(len(self.tokens)) - self.starts[self.rows]
        self._boundary = boundary

    def before(self, steps: int) -> np.ndarray:
        """For each token, the one so many steps earlier in its sequence, or else the boundary."""
        return np.where(self.places >= steps, np.roll(self.tokens, steps), self._boundary)


def ngram_keys(kind: int, *columns: np.ndarray) -> np.ndarray:
    """One key for each element of the broadcast `columns`. Keys of different `kind`s do not coincide."""
    keys = np.array([kind + 1], np.int64) * _MULTIPLIER
    for column in columns:
        keys = ((keys ^ (keys >> 32)) + column) * _MULTIPLIER
    return keys


class KeyIndex:
    """Finds keys in a sorted array of distinct ones. Most that are asked for are absent, and a filter spots those."""

    def __init__(self, keys: np.ndarray) -> None:
        self._keys = keys
        bits = (_SLOTS_A_KEY * (len(keys) + 1)).bit_length()
        self._shift = 64 - bits
        self._filter = np.zeros(2**bits, bool)
        self._filter[keys >> self._shift] = True

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The position of each key, or the number of stored keys for one that is absent."""
        positions = np.full(keys.shape, len(self._keys))
        possible = self._filter[keys >> self._shift]
        wanted = keys[possible]
        found = np.searchsorted(self._keys, wanted)
        positions[possible] = np.where(self._keys.take(found, mode="clip") == wanted, found, len(self._keys))
        return positions


class Counts:
    """The total weight of each key."""

    def __init__(self, keys: np.ndarray, weights: np.ndarray) -> None:
        distinct, positions = np.unique(keys, return_inverse=True)
        self._index = KeyIndex(distinct)
        self._totals = np.bincount(positions, weights, len(distinct) + 1).astype(np.float32)

    def __getitem__(self, keys: np.ndarray) -> np.ndarray:
        return self._totals[self._index.find(keys)]
