"""`flow`: flow matching along straight paths (Lipman et al. 2023; Liu et al. 2023).

The flow starts from a Gaussian that is fitted to the vectors. For Gaussian data the velocity is then known, and the
network learns only what differs from it. So an untrained flow is that Gaussian, however narrow its layers.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from nlo_core.metrics.moments import Moments
from nlo_core.networks.conditions import UNCONDITIONAL, Condition, Controls, draw_labels
from nlo_core.networks.gaussian import Gaussian
from nlo_core.networks.prior import Prior, line
from nlo_core.priors.kind import PriorKind, PriorObjective
from nlo_core.settings.fields import LENGTH_SETTINGS, Count, Number, Positive, Section, Share
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.batching import WINDOW_ROWS, Batch
from nlo_core.training.component import Panel
from nlo_core.training.cost import Cost, Sizes, linear
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import Draws, WorkerGroup

_FREQUENCIES, _WARMUP_STEPS = 8, 100


class FlowSettings(Section):
    section = "flow"

    hidden: Count = 256
    blocks: Count = 2
    steps: Count = 3000
    batch_size: Count = 256
    learning_rate: Positive = 0.002
    average: Share = 0.995
    solver_steps: Annotated[int, Field(ge=1, le=1000), Number] = 8


@dataclass(frozen=True)
class FlowShape:
    width: int
    hidden: int
    blocks: int
    solver_steps: int
    labels: Sequence[str] = ()
    given: bool = False


class FlowNetwork(nn.Module):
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
        return self._integrate(self.base.sample(count, generator), self._complete(count, generator, condition))

    def path(self, points: int, generator: torch.Generator, condition: Condition) -> Tensor:
        ends, whole = self.base.sample(2, generator), self._complete(1, generator, condition.rows(0, 1))
        return self._integrate(line(ends, points), whole.rows(0, points))

    def _complete(self, count: int, generator: torch.Generator, asked: Condition) -> Condition:
        label = draw_labels(self.label_counts, count, generator, asked.label)
        if self.givens is None:
            return Condition(label)
        drawn = self.givens.sample(count, generator)
        return Condition(label, drawn if asked.given is None else asked.given.to(drawn))

    def _integrate(self, vectors: Tensor, condition: Condition) -> Tensor:
        """Follow the velocity from time 0 to 1, by the midpoint rule. Euler's would shrink the spread."""
        step_size = 1 / self.shape.solver_steps
        for number in range(self.shape.solver_steps):
            time = vectors.new_full((len(vectors), 1), number * step_size)
            halfway = vectors + step_size / 2 * self(vectors, time, condition)
            vectors = vectors + step_size * self(halfway, time + step_size / 2, condition)
        return vectors

    def save(self, folder: Location) -> None:
        save_part(folder, "flow", asdict(self.shape), self)


class FlowMatching(PriorObjective):
    """Regress the flow's velocity on the line from a Gaussian draw to a real vector."""

    validate_steps = 1000

    def __init__(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> None:
        own = self._settings = settings.of(FlowSettings)
        super().__init__(own.section, own.steps, settings.seed, data, workers)
        sizes = self._transform.width, own.hidden, own.blocks, own.solver_steps
        flow = FlowNetwork(FlowShape(*sizes, list(self._labels), bool(self._train.pairs)))
        moments = Moments.of(self._host_transform(rows.vectors) for rows in self._train.scan(2 * WINDOW_ROWS))
        flow.base = Gaussian.fit(moments)
        flow.scale.copy_(moments.covariance.diagonal().mean().sqrt())
        self._fit_conditions(flow)
        self._flow = flow.to(workers.device)
        self.average = copy.deepcopy(flow).requires_grad_(False)
        self.networks = nn.ModuleDict({"flow": flow, "average": self.average})
        self.optimisers = [torch.optim.Adam(flow.parameters(), fused=True)]

    def batches(self, start: int) -> Iterator[Batch]:
        return self._train.batches(self._settings.batch_size, self._seed, start, self._workers.local_rows)

    def step(self, step: int, batch: Batch) -> dict[str, Tensor]:
        settings, workers, flow, optimiser = self._settings, self._workers, self._flow, self.optimisers[0]
        draws, real = (
            Draws(workers, settings.batch_size, self._seed, step),
            self._transform(workers.to_device(batch.vectors)),
        )
        start, time = flow.base.mean + draws.normal(real.shape[1]) @ flow.base.root, draws.uniform(1)
        condition = Condition(
            workers.scatter(batch.labels) if self._train.labels else real.new_zeros(len(real), dtype=torch.long),
            self._transform(workers.to_device(batch.given.vectors)) if batch.given else None,
        )
        errors = (flow(start.lerp(real, time), time, condition) - (real - start)) / flow.scale
        loss = errors.square().mean(1).sum() / settings.batch_size
        optimiser.zero_grad()
        total = workers.backward(loss, flow.parameters())
        optimiser.param_groups[0]["lr"] = settings.learning_rate * min(1, step / _WARMUP_STEPS)
        optimiser.step()
        decay = min(settings.average, step / (step + 9))  # lower at first, to forget the untrained weights
        for kept, current in zip(self.average.parameters(), flow.parameters(), strict=True):
            kept.lerp_(current.detach(), 1 - decay)
        return {"loss": total}


class Flow(PriorKind):
    title, settings, takes_labels, takes_given = "flow", FlowSettings, True, True
    late_settings = LENGTH_SETTINGS | {"solver_steps"}
    panels = (Panel("Flow: its velocity", "squared error", ("loss",)),)

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(FlowSettings)
        network = linear(sizes.width, *[own.hidden] * (1 + 2 * own.blocks), sizes.width)
        return Cost(network, network, own.steps, own.batch_size)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        return FlowMatching(settings, data, workers)

    def load(self, part: Part, device: torch.device) -> Prior:
        return part.restore(FlowNetwork(FlowShape(**part.config))).to(device)
