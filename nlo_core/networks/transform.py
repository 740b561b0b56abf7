"""From the encoder's vectors to the units that the decoder, the priors and the noise radius use."""

from typing import Self

import torch
from torch import Tensor, nn

from nlo_core.metrics.moments import Moments
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part


class Transform(nn.Module):
    """Centres, and divides by one overall deviation, which keeps the space's geometry. Starts as the identity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.mean = nn.Buffer(torch.zeros(width))
        self.scale = nn.Buffer(torch.ones(()))

    @classmethod
    def fit(cls, moments: Moments) -> Self:
        transform = cls(len(moments.mean))
        transform.mean.copy_(moments.mean)
        transform.scale.copy_(moments.covariance.diagonal().mean().sqrt())
        return transform

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors.to(self.mean) - self.mean) / self.scale

    def undo(self, vectors: Tensor) -> Tensor:
        return vectors * self.scale + self.mean

    def save(self, folder: Location) -> None:
        save_part(folder, "standardise", {"width": self.width}, self)

    @classmethod
    def load(cls, folder: Location) -> Self:
        part = Part.open(folder)
        return part.restore(part.choose({"standardise": cls})(part.config["width"]))
