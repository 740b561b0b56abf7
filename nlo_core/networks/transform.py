"""From the encoder's vectors to the units that the decoder, the priors and the noise radius use."""

from typing import Self

import torch
from torch import Tensor, nn

from nlo_core.metrics.moments import Moments
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part

_VARIANCE_FLOOR = 0.03
"""The least variance of an axis, as a share of the mean variance.

Without it, whitening would blow up the rounding error along an unused axis.
"""


class Transform(nn.Module):
    """Centres, and divides by one overall deviation, which keeps the space's geometry. Starts as the identity.

    With `whitens` it also evens out the variance of the principal axes. In a sentence encoder's space the topic takes
    a few long axes, and the wording many short ones, which noise would otherwise drown.
    """

    def __init__(self, width: int, whitens: bool = False) -> None:
        super().__init__()
        self.width = width
        self.mean = nn.Buffer(torch.zeros(width))
        self.scale = nn.Buffer(torch.ones(()))
        self.matrix = nn.Buffer(torch.eye(width)) if whitens else None

    @classmethod
    def fit(cls, moments: Moments, whiten: float = 0) -> Self:
        """Fit the transform to the vectors' moments. Each axis is divided by its deviation to the power `whiten`."""
        transform, variances = cls(len(moments.mean), bool(whiten)), moments.covariance.diagonal()
        if transform.matrix is not None:
            variances, axes = torch.linalg.eigh(moments.covariance)
            gains = (variances / variances.mean() + _VARIANCE_FLOOR) ** (-whiten / 2)
            transform.matrix.copy_(axes * gains @ axes.T)
            variances = variances * gains.square()
        transform.mean.copy_(moments.mean)
        transform.scale.copy_(variances.mean().sqrt())
        return transform

    def forward(self, vectors: Tensor) -> Tensor:
        return self.difference(vectors.to(self.mean) - self.mean)

    def difference(self, offsets: Tensor) -> Tensor:
        """What the difference between two of the encoder's vectors becomes."""
        return (offsets if self.matrix is None else offsets @ self.matrix) / self.scale

    def undo(self, vectors: Tensor) -> Tensor:
        vectors = vectors if self.matrix is None else vectors @ self.matrix.inverse()
        return vectors * self.scale + self.mean

    def save(self, folder: Location) -> None:
        save_part(folder, "standardise", {"width": self.width, "whitens": self.matrix is not None}, self)

    @classmethod
    def load(cls, folder: Location) -> Self:
        part = Part.open(folder)
        return part.restore(part.choose({"standardise": cls})(**part.config))
