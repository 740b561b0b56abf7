"""Drawing what a condition leaves open."""

import torch
from torch import Tensor


def draw_labels(counts: Tensor, count: int, generator: torch.Generator, asked: Tensor | None) -> Tensor:
    """Those asked for, or else by their shares. They are drawn either way, so that a seed keeps its noise."""
    drawn = torch.multinomial(counts.cpu(), count, True, generator=generator)
    return (drawn if asked is None else asked).to(counts.device)
