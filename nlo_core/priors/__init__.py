"""Noise to vector. A new prior is a file here and a line in `PRIORS`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from nlo_core.parts import Part
from nlo_core.priors.flow import Flow
from nlo_core.priors.gaussian import Gaussian
from nlo_core.priors.gmm import Mixture
from nlo_core.priors.wgan import Generator
from nlo_core.steering import UNCONDITIONAL, Condition, Controls
from nlo_core.storage import Location


class Prior(Protocol):
    @property
    def controls(self) -> Controls:
        """The conditions that it takes."""

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        """[count, width] in the decoder's units. `generator` is on the CPU, wherever the prior is."""

    def path(self, points: int, generator: torch.Generator, condition: Condition) -> Tensor:
        """[points, width] along a line between two draws of its noise, under one condition."""


@dataclass(frozen=True)
class Blurred:
    """A prior's vectors with noise added, as the decoder met real ones in training.

    A vector that was steered gets none, since noise would blur what was asked for.
    """

    prior: Prior
    radius: float

    @property
    def controls(self) -> Controls:
        return self.prior.controls

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        vectors = self.prior.sample(count, generator, condition)
        return self.blur(vectors, generator) if all(part is None for part in condition) else vectors

    def path(self, points: int, generator: torch.Generator, condition: Condition) -> Tensor:
        return self.prior.path(points, generator, condition)

    def blur(self, vectors: Tensor, generator: torch.Generator) -> Tensor:
        if not self.radius:
            return vectors
        return vectors + self.radius * torch.randn(vectors.shape, generator=generator).to(vectors)


PRIORS: dict[str, Callable[[Part, torch.device], Prior]] = {
    Generator.kind: Generator.load,
    Mixture.kind: Mixture.load,
    Flow.kind: Flow.load,
    Gaussian.kind: Gaussian.load,
}


def load_prior(folder: Location, device: torch.device) -> Prior:
    part = Part.open(folder)
    return part.choose(PRIORS)(part, device)
