"""Flow matching along straight paths (Lipman et al. 2023; Liu et al. 2023). `training/matching.py` trains it.

The flow starts from a Gaussian that is fitted to the vectors. For Gaussian data the velocity is then known, and the
network learns only what differs from it. So an untrained flow is that Gaussian, however narrow its layers.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Self

import torch
from torch import Tensor, nn

from nlo_core.interpolation import line
from nlo_core.parts import Part, save_part
from nlo_core.priors.gaussian import Gaussian
from nlo_core.priors.labels import draw_labels
from nlo_core.steering import UNCONDITIONAL, Condition, Controls
from nlo_core.storage import Location

_FREQUENCIES = 8


@dataclass(frozen=True)
class FlowShape:
    width: int
    hidden: int
    blocks: int
    solver_steps: int
    labels: Sequence[str] = ()
    given: bool = False


class Flow(nn.Module):
    kind = "flow"

    def __init__(self, shape: FlowShape) -> None:
        super().__init__()
        self.shape, self.controls, hidden = shape, Controls(tuple(shape.labels), shape.given), shape.hidden
        self.base = Gaussian(shape.width)
        self.scale = nn.Buffer(torch.ones(()))
        """The vectors' deviation. The network works in those units."""
        self.label_counts = nn.Buffer(torch.ones(max(1, len(shape.labels))))
        self.embedding = nn.Embedding(len(self.label_counts), hidden)
        self.givens = Gaussian(shape.width) if shape.given else None
        self.enter = nn.Linear(shape.width * (1 + shape.given) + 2 * _FREQUENCIES, hidden)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(hidden), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, hidden))
            for _ in range(shape.blocks)
        )
        self.leave = nn.Linear(hidden, shape.width)
        for weights in (self.embedding.weight, *self.leave.parameters()):
            nn.init.zeros_(weights)

    def forward(self, vectors: Tensor, time: Tensor, condition: Condition) -> Tensor:
        """The velocity at `time` [B, 1], which runs from 0 at the Gaussian to 1 at the data."""
        centred = vectors - self.base.mean
        angles = time * math.pi * torch.arange(1, _FREQUENCIES + 1, device=time.device) / 2
        parts = [centred / self.scale, angles.sin(), angles.cos()]
        parts += [] if condition.given is None else [(condition.given - self.base.mean) / self.scale]
        states = self.enter(torch.cat(parts, 1)) + self.embedding(condition.label)
        for block in self.blocks:
            states = states + block(states)
        learned: Tensor = self.scale * self.leave(states)
        return learned + centred * (2 * time - 1) / (time.square() + (1 - time).square())

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        return self._carry(self.base.sample(count, generator), self._whole(count, generator, condition))

    def path(self, points: int, generator: torch.Generator, condition: Condition) -> Tensor:
        ends, whole = self.base.sample(2, generator), self._whole(1, generator, condition.rows(0, 1))
        return self._carry(line(ends[:1], ends[1:], points)[0], whole.rows(0, points))

    def _whole(self, count: int, generator: torch.Generator, asked: Condition) -> Condition:
        label = draw_labels(self.label_counts, count, generator, asked.label)
        if self.givens is None:
            return Condition(label)
        drawn = self.givens.sample(count, generator)
        return Condition(label, drawn if asked.given is None else asked.given.to(drawn))

    def _carry(self, vectors: Tensor, condition: Condition) -> Tensor:
        """By the midpoint rule. Euler's would shrink the spread."""
        stride = 1 / self.shape.solver_steps
        for number in range(self.shape.solver_steps):
            time = vectors.new_full((len(vectors), 1), number * stride)
            halfway = vectors + stride / 2 * self(vectors, time, condition)
            vectors = vectors + stride * self(halfway, time + stride / 2, condition)
        return vectors

    def save(self, folder: Location) -> None:
        save_part(folder, self.kind, asdict(self.shape), self)

    @classmethod
    def load(cls, part: Part, device: torch.device) -> Self:
        return part.restore(cls(FlowShape(**part.config))).to(device)
