"""Training any network that writes sentences by maximum likelihood."""

import copy
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nlo_core.config import Optimisation, Settings
from nlo_core.events import Point
from nlo_core.seeds import derive_seed
from nlo_core.training.batching import Batch, Shards
from nlo_core.training.loop import LOG_STEPS
from nlo_core.training.team import Draws, Team

_VALID_ROWS = 2048


class Likelihood(ABC):
    """Remembers the weights of the lowest validation loss."""

    name: str

    def __init__(self, trained: nn.ModuleDict, settings: Settings, train: Shards, valid: Shards, team: Team) -> None:
        self._settings, self._train, self._valid, self._team = settings, train, valid, team
        self._plan: Optimisation = getattr(settings, self.name)
        self._seed = derive_seed(settings.seed, self.name)
        self._batch_size = self._plan.batch_for(train.rows)
        self.steps = self._plan.steps_for(train.rows)
        self.steady_steps = round(self.steps * (1 - self._plan.decay_share))
        epoch = train.rows // self._batch_size
        self.validate_steps = LOG_STEPS * min(40, max(2, epoch // LOG_STEPS))

        self._trained = trained.to(team.device)
        self._best = copy.deepcopy(trained).requires_grad_(False)
        self._best_loss = torch.tensor(torch.inf, device=team.device)
        self.networks: nn.Module = nn.ModuleDict({"trained": self._trained, "best": self._best})
        self.networks.register_buffer("best_loss", self._best_loss)
        adam = torch.optim.AdamW(
            trained.parameters(), betas=self._plan.betas, weight_decay=self._plan.weight_decay, fused=True
        )
        self.optimisers: Sequence[Optimizer] = [adam]

    @abstractmethod
    def loss(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        """Summed over this worker's rows."""

    @abstractmethod
    def measure(self, batch: Batch, team: Team, draws: Draws) -> Point:
        """`valid_loss` and any other measure, summed over a held-out batch."""

    def batches(self, start: int) -> Iterator[Batch]:
        return self._train.batches(self._batch_size, self._seed, start)

    def learning_rate(self, step: int) -> float:
        """A linear warm-up, a plateau, then a linear decay."""
        warm = min(1, step / max(1, self._plan.warmup_steps))
        decay = min(1, (self.steps + 1 - step) / (self.steps + 1 - self.steady_steps))
        return self._plan.learning_rate * warm * decay

    def step(self, step: int, batch: Batch) -> dict[str, Tensor]:
        team, optimiser = self._team, self.optimisers[0]
        loss = self.loss(batch, team, Draws(team, len(batch.tokens), self._seed, step)) / int(batch.lengths.sum())
        optimiser.zero_grad()
        loss.backward()
        (total,) = team.add_up(self._trained.parameters(), loss.unsqueeze(0))
        if self._plan.clip:
            nn.utils.clip_grad_norm_(self._trained.parameters(), self._plan.clip)
        optimiser.param_groups[0]["lr"] = self.learning_rate(step)
        optimiser.step()
        return {"loss": total}

    @cached_property
    def _valid_batches(self) -> list[Batch]:
        return self._valid.sample(_VALID_ROWS, self._plan.batch_size)

    @torch.no_grad()
    def validate(self) -> Point:
        """Each measure, per token."""
        team, point = self._team.alone(), defaultdict[str, float](float)
        tokens = sum(int(batch.lengths.sum()) for batch in self._valid_batches)
        for number, batch in enumerate(self._valid_batches):
            draws = Draws(team, len(batch.tokens), self._seed, "valid", number)
            for name, value in self.measure(batch, team, draws).items():
                point[name] += value / tokens
        if point["valid_loss"] < self._best_loss:
            self._best_loss.fill_(point["valid_loss"])
            self._best.load_state_dict(self._trained.state_dict())
        return dict(point)

    def restore_best(self) -> None:
        """Put those weights back into the networks that were given."""
        self._trained.load_state_dict(self._best.state_dict())

    def warning(self, point: Point) -> str | None:
        return None
