"""What the search minimises: the negative log-posterior of a text, given the target vector."""

from dataclasses import dataclass

import numpy as np

_LEAST_SQUARED_DISTANCE = 1e-6


@dataclass(frozen=True)
class Objective:
    """cost = sharpness / 2 * log |target - vector|^2 - (log P(text) - rarity_discount * log P(its tokens, each alone))

    The first term is the Gaussian log-likelihood with the variance fitted, so `sharpness` is the number of independent
    dimensions that the residual is taken to have.
    """

    target: np.ndarray
    """(width,), whitened and of length 1."""
    sharpness: float
    rarity_discount: float
    """Forgives a share of each token's own rarity. Without it, long texts are cut short and names are dropped."""

    def residual(self, vector: np.ndarray) -> np.ndarray:
        """What `vector`, of length 1, lacks of the target. It is at right angles to `vector`."""
        return self.target - vector * (self.target @ vector)

    def fluency(self, in_context: np.ndarray, alone: np.ndarray) -> np.ndarray:
        """The prior's term, from log-probabilities of tokens in their context and out of it."""
        return in_context - self.rarity_discount * alone

    def costs(self, cosines: np.ndarray, in_context: np.ndarray, alone: np.ndarray) -> np.ndarray:
        squared = (2 - 2 * cosines).clip(_LEAST_SQUARED_DISTANCE)
        return self.sharpness / 2 * np.log(squared) - self.fluency(in_context, alone)
