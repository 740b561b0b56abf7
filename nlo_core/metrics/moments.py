"""Means and covariances of vectors, and distances between sets of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Moments:
    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, batches: Iterable[Tensor]) -> Self:
        """Compute the moments in one pass, in float64."""
        count, total, products = 0, torch.zeros(()), torch.zeros(())
        for batch in batches:
            for piece in batch.split(4096):
                rows = piece.double()
                count, total, products = count + len(rows), total + rows.sum(0), products + rows.T @ rows
        mean = total / count
        return cls(mean, products / count - mean.outer(mean))

    def root(self) -> Tensor:
        """The covariance's symmetric square root. Layer-normalised vectors have no Cholesky factor."""
        values, axes = torch.linalg.eigh(self.covariance)
        root: Tensor = (axes * values.clamp(min=0).sqrt()) @ axes.T
        return root


def frechet_distance(real: Moments, fake: Moments) -> float:
    """The squared Frechet distance between two Gaussians, as a share of the real one's total variance."""
    root = real.root()
    shared = torch.linalg.eigvalsh(root @ fake.covariance @ root).clamp(min=0).sqrt().sum()
    variance = real.covariance.trace()
    squared = (real.mean - fake.mean).square().sum() + variance + fake.covariance.trace() - 2 * shared
    return float(squared / variance.clamp(min=1e-12))


def neighbour_distance(vectors: Tensor) -> float:
    """The mean distance from a vector to the nearest other one."""
    centred = vectors - vectors.mean(0)
    return float(torch.cdist(centred, centred).fill_diagonal_(torch.inf).amin(1).mean())


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The cosine of each row of one matrix with the same row of the other. A zero vector has 0."""
    lengths = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.asarray((first * second).sum(1) / lengths.clip(min=1e-12)).clip(-1, 1)
