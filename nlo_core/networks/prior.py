"""The prior protocol, and how a prior's vectors are compared with real ones during training."""

from typing import Protocol

import torch
from torch import Tensor

from nlo_core.events import Point
from nlo_core.metrics.moments import Moments, frechet_distance, neighbour_distance
from nlo_core.networks.conditions import UNCONDITIONAL, Condition, Controls

_COLLAPSED_BELOW = 0.3
_WARN_FROM_STEP = 500


class VectorSource(Protocol):
    @property
    def controls(self) -> Controls:
        """The conditions that it takes."""

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        """[count, width] in the decoder's units. `generator` is on the CPU, wherever the network is."""


class Prior(VectorSource, Protocol):
    def path(self, points: int, generator: torch.Generator, condition: Condition) -> Tensor:
        """[points, width] along a line between two draws of its noise, under one condition."""


def line(ends: Tensor, points: int) -> Tensor:
    """[..., points, width], evenly spaced from the first to the second of `ends` [2, ..., width]."""
    return torch.lerp(
        ends[0].unsqueeze(-2), ends[1].unsqueeze(-2), torch.linspace(0, 1, points, device=ends.device).unsqueeze(1)
    )


def compare_vectors(real: Tensor, generator: VectorSource, seed: int) -> Point:
    """`spread` is near 1 when generated vectors lie as far from each other as real ones do."""
    fake = generator.sample(len(real), torch.Generator().manual_seed(seed))
    if not fake.isfinite().all():
        return {"output": torch.nan}
    point = {"frechet": frechet_distance(Moments.of([real]), Moments.of([fake]))}
    if len(real) > 1 and (spacing := neighbour_distance(real)) > 0:
        point["spread"] = neighbour_distance(fake) / spacing
    return point


def collapse_evidence(point: Point) -> str | None:
    """A phrase for the user, if this point of a training curve shows mode collapse."""
    if point["step"] < _WARN_FROM_STEP or point.get("spread", 1) >= _COLLAPSED_BELOW:
        return None
    return f"at step {point['step']:,.0f} its vectors lie only {point['spread']:.0%} as far apart as real ones"
