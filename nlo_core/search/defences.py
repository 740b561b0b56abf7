"""What people do to vectors before they store them, and what a search that knows of it can still infer."""

import math
from dataclasses import dataclass

import numpy as np

from nlo_core.errors import NloError
from nlo_core.search.geometry import unit

_TOLERANCE = 0.003
"""Unit vectors this close are equal. Storing one as bfloat16 moves it by 0.002, and an edit by 0.01 or more."""
_DECIMALS = range(2, 5)
"""Rounding to so many places is recognised. Finer rounding is within the tolerance."""
_MOST_ROUNDING = 0.01
"""Rounding that moves a unit vector further than this could hide an edit, so it is not allowed for."""
_LEAST_DIMENSIONS = 8
_LEAST_BITS = 64
"""With fewer dimensions or sign bits than these, a wrong text could agree with the stored vector by chance."""
_INT8_LARGEST = 127
_ROUNDING_VARIANCE = 1 / 12
"""Of the error in rounding to a whole number."""
_SIGN_VARIANCE = math.pi / 2 - 1
"""What the signs of a Gaussian vector add to it as noise, beside its own variance."""
_NOISE_DEVIATIONS = 2.0
"""The distance that noise adds stays within so many standard deviations of its mean for 98% of vectors."""


@dataclass(frozen=True)
class Defence:
    """Stores vectors as they are. Each subclass changes them in one way."""

    @property
    def name(self) -> str:
        return "none"

    def apply(self, vectors: np.ndarray, seed: int = 0) -> np.ndarray:
        """What is stored for `vectors` (rows, width), as float32. It can be compared by cosine, as for retrieval."""
        return np.array(vectors, np.float32)

    def stored_width(self, width: int) -> int:
        """How many of an encoder's `width` dimensions are stored. They are always the first ones."""
        return width

    def noise(self, width: int) -> float:
        """The squared length of the error in a stored vector of `width` dimensions, if the original's is 1."""
        return 0.0

    def attainable(self, width: int) -> float:
        """The cosine of the right text's vector with the stored one."""
        return float((1 + self.noise(width)) ** -0.5)

    def equal(self, stored: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Whether each of `vectors` (rows, stored width) is shown to be the one behind `stored`, at any scale."""
        close = np.linalg.norm(unit(vectors) - unit(stored), axis=1) < _TOLERANCE + _rounding_error(stored)
        return close & bool(stored.any()) & (len(stored) >= _LEAST_DIMENSIONS)

    def consistent(self, stored: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        """Whether each of `vectors` could be the one behind `stored`. Under noise, several texts can be."""
        return self.equal(stored, vectors)


@dataclass(frozen=True)
class Noise(Defence):
    """Scales each vector to length 1, and adds Gaussian noise of standard deviation `level` to each dimension."""

    level: float

    def __post_init__(self) -> None:
        if not 0 <= self.level < math.inf:
            raise NloError(f"The level of noise is {self.level}. It must be 0 or more.")

    @property
    def name(self) -> str:
        return f"noise {self.level:g}"

    def apply(self, vectors: np.ndarray, seed: int = 0) -> np.ndarray:
        noise = np.random.default_rng(seed).standard_normal(np.shape(vectors), np.float32)
        return unit(super().apply(vectors)) + np.float32(self.level) * noise

    def noise(self, width: int) -> float:
        return self.level**2 * width

    def consistent(self, stored: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        # The squared tangent of the angle that noise turns a vector by is the noise's squared length.
        most = self.noise(len(stored)) * (1 + _NOISE_DEVIATIONS * math.sqrt(2 / len(stored)))
        return self.equal(stored, vectors) | (unit(vectors) @ unit(stored) > (1 + most) ** -0.5)


@dataclass(frozen=True)
class Int8(Defence):
    """Scales each vector so that its largest magnitude is 127, and rounds it to whole numbers."""

    @property
    def name(self) -> str:
        return "int8"

    def apply(self, vectors: np.ndarray, seed: int = 0) -> np.ndarray:
        return np.rint(_to_int8_range(super().apply(vectors)))

    def noise(self, width: int) -> float:
        # The largest of `width` Gaussian values is about sqrt(2 ln width) standard deviations.
        return _ROUNDING_VARIANCE * 2 * math.log(width) / _INT8_LARGEST**2

    def equal(self, stored: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        # Rounding moves a value by half a step. The rest allows for the encoder's own rounding errors.
        close = np.abs(_to_int8_range(vectors) - _to_int8_range(stored)).max(1) < 0.6
        return close & bool(stored.any()) & (len(stored) >= _LEAST_DIMENSIONS)


@dataclass(frozen=True)
class Binary(Defence):
    """Keeps the sign of each dimension, as 1 or -1."""

    @property
    def name(self) -> str:
        return "binary"

    def apply(self, vectors: np.ndarray, seed: int = 0) -> np.ndarray:
        return np.where(np.asarray(vectors) > 0, np.float32(1), np.float32(-1))

    def noise(self, width: int) -> float:
        return _SIGN_VARIANCE

    def equal(self, stored: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        return self.consistent(stored, vectors) & (len(stored) >= _LEAST_BITS)

    def consistent(self, stored: np.ndarray, vectors: np.ndarray) -> np.ndarray:
        # A value within the encoder's rounding error of zero may have either sign.
        return (unit(vectors) * np.sign(stored) > -1e-6).all(1) & vectors.any(1) & bool(stored.all())


@dataclass(frozen=True)
class Truncation(Defence):
    """Keeps the first `dimensions` of each vector."""

    dimensions: int

    def __post_init__(self) -> None:
        if self.dimensions < 1:
            raise NloError(f"Cannot keep {self.dimensions} dimensions. Keep 1 or more.")

    @property
    def name(self) -> str:
        return f"first {self.dimensions} dimensions"

    def apply(self, vectors: np.ndarray, seed: int = 0) -> np.ndarray:
        return super().apply(np.asarray(vectors)[:, : self.dimensions])

    def stored_width(self, width: int) -> int:
        return min(width, self.dimensions)


NO_DEFENCE = Defence()


def evident_defence(stored: np.ndarray) -> Defence:
    """The defence that stored vectors show by their values: signs alone, or whole numbers that fit in a byte."""
    filled = stored[stored.any(1)]
    if not len(filled) or (filled != filled.round()).any():
        return NO_DEFENCE
    if (np.abs(filled) == 1).all():
        return Binary()
    return Int8() if _INT8_LARGEST / 8 < np.abs(filled).max() <= _INT8_LARGEST + 1 else NO_DEFENCE


def _to_int8_range(vectors: np.ndarray) -> np.ndarray:
    return vectors * (_INT8_LARGEST / np.abs(vectors).max(-1, keepdims=True).clip(1e-12))


def _rounding_error(stored: np.ndarray) -> float:
    """How far `stored`, scaled to length 1, has been moved if it was written with only a few decimal places."""
    for decimals in _DECIMALS:
        if stored.any() and np.allclose(stored, stored.round(decimals), rtol=1e-6, atol=0):
            error = math.sqrt(_ROUNDING_VARIANCE * len(stored)) / 10**decimals / float(np.linalg.norm(stored))
            return min(error, _MOST_ROUNDING)
    return 0.0
