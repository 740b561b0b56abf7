"""Noise to vector. A new prior is a file here and a line in `PRIORS`."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from nlo_core.parts import Part
from nlo_core.priors.gaussian import Gaussian
from nlo_core.priors.wgan import Generator
from nlo_core.steering import UNCONDITIONAL, Condition, Controls
from nlo_core.storage import Location


class Prior(Protocol):
    @property
    def controls(self) -> Controls:
        """The conditions that it takes."""

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        """[count, width] in the decoder's units. `generator` is on the CPU, wherever the prior is."""


PRIORS: dict[str, Callable[[Part, torch.device], Prior]] = {
    Generator.kind: Generator.load,
    Gaussian.kind: Gaussian.load,
}


def load_prior(folder: Location, device: torch.device) -> Prior:
    part = Part.open(folder)
    return part.choose(PRIORS)(part, device)
