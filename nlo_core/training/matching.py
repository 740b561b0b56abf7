"""Training a flow: regress its velocity on the line from a Gaussian draw to a real vector."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nlo_core.config import FlowSettings
from nlo_core.events import Point
from nlo_core.metrics.moments import Moments
from nlo_core.priors.flow import Flow, FlowShape
from nlo_core.priors.gaussian import Gaussian
from nlo_core.seeds import derive_seed
from nlo_core.steering import Condition
from nlo_core.training.adversarial import compare, fit_givens, held_out_vectors
from nlo_core.training.batching import WINDOW_ROWS, Batch, Shards
from nlo_core.training.team import Draws, Team, seeded_weights
from nlo_core.transform import Transform

_WARMUP_STEPS = 100


class Matching:
    """`average` is the moving average of the flow's weights: the network that is kept."""

    name = "flow"
    validate_steps = 1000

    def __init__(
        self, settings: FlowSettings, seed: int, transform: Transform, train: Shards, valid: Shards, team: Team
    ) -> None:
        self._settings, self._train, self._valid, self._team = settings, train, valid, team
        self._seed = derive_seed(seed, self.name)
        self.steps = self.steady_steps = settings.steps
        with seeded_weights(seed, self.name):
            self._flow = self._new_flow(transform).to(team.device)
        self.average = copy.deepcopy(self._flow).requires_grad_(False)
        self._transform = transform.to(team.device)
        self.networks: nn.Module = nn.ModuleDict({"flow": self._flow, "average": self.average})
        self.optimisers: Sequence[Optimizer] = [torch.optim.Adam(self._flow.parameters(), fused=True)]

    def _new_flow(self, transform: Transform) -> Flow:
        settings, train = self._settings, self._train
        counts = train.labels.counts if train.labels else {}
        sizes = transform.width, settings.hidden, settings.blocks, settings.solver_steps
        flow = Flow(FlowShape(*sizes, list(counts), bool(train.given)))
        moments = Moments.of(transform(rows.vectors) for rows in train.scan(2 * WINDOW_ROWS))
        flow.base = Gaussian.fit(moments)
        flow.scale.copy_(moments.covariance.diagonal().mean().sqrt())
        if counts:
            flow.label_counts.copy_(torch.tensor(list(counts.values())))
        if train.given:
            flow.givens = fit_givens(train, transform)
        return flow

    def batches(self, start: int) -> Iterator[Batch]:
        return self._train.batches(self._settings.batch_size, self._seed, start)

    def step(self, step: int, batch: Batch) -> dict[str, Tensor]:
        settings, team, flow, optimiser = self._settings, self._team, self._flow, self.optimisers[0]
        draws, real = Draws(team, settings.batch_size, self._seed, step), self._transform(team.share(batch.vectors))
        start, time = flow.base.mean + draws.normal(real.shape[1]) @ flow.base.root, draws.uniform(1)
        condition = Condition(
            team.share(batch.labels) if self._train.labels else real.new_zeros(len(real), dtype=torch.long),
            self._transform(team.share(batch.given.vectors)) if batch.given else None,
        )
        errors = (flow(start.lerp(real, time), time, condition) - (real - start)) / flow.scale
        loss = errors.square().mean(1).sum() / settings.batch_size
        optimiser.zero_grad()
        loss.backward()
        (total,) = team.add_up(flow.parameters(), loss.unsqueeze(0))
        optimiser.param_groups[0]["lr"] = settings.learning_rate * min(1, step / _WARMUP_STEPS)
        optimiser.step()
        decay = min(settings.average, step / (step + 9))  # a young average forgets its start
        for kept, current in zip(self.average.parameters(), flow.parameters(), strict=True):
            kept.lerp_(current.detach(), 1 - decay)
        return {"loss": total}

    @cached_property
    def _real(self) -> Tensor:
        return held_out_vectors(self._valid, self._transform)

    @torch.no_grad()
    def validate(self) -> Point:
        return compare(self._real, self.average, self._seed)

    def warning(self, point: Point) -> str | None:
        return None
