"""The WGAN-GP's networks (Gulrajani et al. 2017). `training/adversarial.py` trains them."""

from dataclasses import asdict, dataclass
from typing import Self

import torch
from torch import Tensor, nn

from nlo_core.parts import Part, save_part
from nlo_core.storage import Location

LEAK = 0.2


@dataclass(frozen=True)
class GanShape:
    width: int
    noise_size: int
    hidden: int
    layers: int
    """Linear layers, the output layer among them."""


def mlp(inputs: int, outputs: int, shape: GanShape) -> nn.Sequential:
    # No batch norm: it would tie a sample's penalty, and a worker's gradient, to the rest of the batch.
    layers: list[nn.Module] = []
    for size in [inputs] + [shape.hidden] * (shape.layers - 2):
        layers += [nn.Linear(size, shape.hidden), nn.LeakyReLU(LEAK)]
    return nn.Sequential(*layers, nn.Linear(shape.hidden, outputs))


class Generator(nn.Module):
    kind = "wgan"

    def __init__(self, shape: GanShape) -> None:
        super().__init__()
        self.shape = shape
        self.layers = mlp(shape.noise_size, shape.width, shape)

    def forward(self, noise: Tensor) -> Tensor:
        vectors: Tensor = self.layers(noise)
        return vectors

    def sample(self, count: int, generator: torch.Generator) -> Tensor:
        noise = torch.randn(count, self.shape.noise_size, generator=generator)
        return self.forward(noise.to(next(self.parameters())))

    def save(self, folder: Location) -> None:
        save_part(folder, self.kind, asdict(self.shape), self)

    @classmethod
    def load(cls, part: Part, device: torch.device) -> Self:
        return part.restore(cls(GanShape(**part.config))).to(device)
