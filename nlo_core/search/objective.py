"""What the search minimises: the negative log-posterior of a text, given the target vector."""

from dataclasses import dataclass

import numpy as np

_LEAST_SQUARED_DISTANCE = 1e-6


@dataclass(frozen=True)
class Objective:
    """cost = sharpness / 2 * log |target - vector|^2 - fluency(text)

    The first term is the Gaussian log-likelihood with the variance fitted, so `sharpness` is the number of independent
    dimensions that the residual is taken to have.
    """

    target: np.ndarray
    """(width,), whitened and of length 1."""
    sharpness: float

    def residual(self, vector: np.ndarray) -> np.ndarray:
        """What `vector`, of length 1, lacks of the target. It is at right angles to `vector`."""
        return self.target - vector * (self.target @ vector)

    def costs(self, cosines: np.ndarray, fluencies: np.ndarray) -> np.ndarray:
        return self.sharpness / 2 * np.log((2 - 2 * cosines).clip(_LEAST_SQUARED_DISTANCE)) - fluencies
