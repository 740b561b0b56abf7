"""The space in which the search measures distances: centred, whitened and scaled to length 1."""

import numpy as np

_SHRINKAGE = 0.1
"""This share of the mean variance is added in every direction, because an encoder leaves some almost unused."""
_UNEXPLAINED = 0.15
"""The squared distance between unit vectors at which a defence's noise is weighed against a guess's own error."""


def norms(vectors: np.ndarray) -> np.ndarray:
    """The lengths along the last axis, with no copy of `vectors` such as `np.linalg.norm` makes."""
    return np.sqrt(np.einsum("...i,...i", vectors, vectors))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scaled to length 1 along the last axis. A zero vector stays zero."""
    return vectors / norms(vectors)[..., None].clip(1e-12)


class Whitening:
    """Makes every direction count alike. Otherwise a few directions, such as a text's topic, hide all the others."""

    def __init__(self, mean: np.ndarray, covariance: np.ndarray, noise: float) -> None:
        """`mean` (width,) is that of unit vectors, and `noise` is the squared length of a stored vector's error."""
        variances, directions = np.linalg.eigh(covariance.astype(np.float64))
        spread = max(1 - float(mean @ mean), 1e-6)
        variances = variances.clip(0) / max(variances.mean(), 1e-30) + _SHRINKAGE + noise / (_UNEXPLAINED * spread)
        self._mean = mean
        self._noise = noise
        self.matrix = (directions / np.sqrt(variances)).astype(np.float32)
        """(width, width): whitens a difference between unit vectors, when that is multiplied by it."""

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return unit((unit(vectors) - self._mean) @ self.matrix)

    def of_stored(self, stored: np.ndarray) -> np.ndarray:
        """Noise lengthens a vector, so the part of `stored` that came from the encoder is what is scaled to 1."""
        return unit((unit(stored) * (1 + self._noise) ** 0.5 - self._mean) @ self.matrix)
