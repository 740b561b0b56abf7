"""Projection onto the sphere that an encoder's vectors lie on, if it normalises them.

A mixture of Gaussians cannot keep to a sphere, and a small generator learns to only roughly. The length of a vector is
then the easiest way to tell that it was generated.
"""

from typing import Self

import torch
from torch import Tensor, nn

from nlo_core.networks.transform import Transform

_LENGTH_TOLERANCE = 0.01
"""The deviation of the vectors' lengths, as a share of their mean, that rounding to float16 leaves room for."""


class Sphere(nn.Module):
    """It works in the decoder's units, where whitening may have made the sphere an ellipsoid.

    projected = centre + (vector - centre) / |(vector - centre) @ to_unit|
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(torch.zeros(width))
        self.to_unit = nn.Buffer(torch.eye(width))

    @classmethod
    def fit(cls, vectors: Tensor, transform: Transform) -> Self | None:
        """The sphere of the encoder's own `vectors` (rows, width), or `None` if their lengths differ."""
        lengths = vectors.float().norm(dim=1)
        if not lengths.std() < _LENGTH_TOLERANCE * lengths.mean():
            return None
        sphere = cls(transform.width)
        sphere.centre.copy_(transform(torch.zeros(transform.width)))
        sphere.to_unit.copy_(transform.difference(lengths.mean() * torch.eye(transform.width)).inverse())
        return sphere

    def forward(self, vectors: Tensor) -> Tensor:
        offsets = vectors - self.centre
        projected: Tensor = self.centre + offsets / (offsets @ self.to_unit).norm(dim=-1, keepdim=True)
        return projected
