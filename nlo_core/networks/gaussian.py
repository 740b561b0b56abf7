"""A full-covariance Gaussian: the control that a learned prior has to beat, and a part of some priors."""

from typing import Self

import torch
from torch import Tensor, nn

from nlo_core.metrics.moments import Moments
from nlo_core.networks.conditions import UNCONDITIONAL, Condition, Controls
from nlo_core.networks.prior import line
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part


class Gaussian(nn.Module):
    kind = "gaussian"
    controls = Controls()

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean = nn.Buffer(torch.zeros(width))
        self.root = nn.Buffer(torch.eye(width))

    @classmethod
    def fit(cls, moments: Moments) -> Self:
        gaussian = cls(len(moments.mean))
        gaussian.mean.copy_(moments.mean)
        gaussian.root.copy_(moments.root())
        return gaussian

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        noise = torch.randn(count, len(self.mean), generator=generator).to(self.mean.device)
        return self.mean + noise @ self.root

    def path(self, points: int, generator: torch.Generator, condition: Condition) -> Tensor:
        return line(self.sample(2, generator), points)

    def save(self, folder: Location) -> None:
        save_part(folder, self.kind, {"width": len(self.mean)}, self)

    @classmethod
    def load(cls, part: Part, device: torch.device) -> Self:
        return part.restore(cls(part.config["width"])).to(device)
