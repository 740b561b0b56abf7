"""Training any network that writes sentences by maximum likelihood."""

import copy
import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nlo_core.corpus.shards import GROUP_ROWS
from nlo_core.errors import NloError
from nlo_core.events import Point
from nlo_core.settings.fields import Optimisation
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.location import Location
from nlo_core.training.batching import Batch
from nlo_core.training.data import Splits
from nlo_core.training.loop import LOG_STEPS
from nlo_core.training.optimisers import optimisers_for, sparse_tables
from nlo_core.training.replicas import SharedWeights
from nlo_core.training.workers import Draws, WorkerGroup


class Likelihood(ABC):
    """An `Objective` that keeps the last weights whose validation loss was within `tolerance` of the lowest."""

    valid_rows = 2048
    tolerance = 0.0
    """A share of that lowest loss."""

    def __init__(
        self, trained: Mapping[str, nn.Module], own: Optimisation, seed: int, splits: Splits, workers: WorkerGroup
    ) -> None:
        self.name, self._optimisation, self._workers = own.section, own, workers
        self._train, self._valid = splits
        self._seed = derive_seed(seed, self.name)
        self._batch_size = self._optimisation.batch_for(self._train.rows)
        self.steps = self._optimisation.steps_for(self._train.rows)
        self.steady_steps = round(self.steps * (1 - self._optimisation.decay_share))
        epoch = self._train.rows // self._batch_size
        self.validate_steps = LOG_STEPS * min(40, max(2, epoch // LOG_STEPS))

        self._trained = nn.ModuleDict(trained).to(workers.device)
        self._best = copy.deepcopy(self._trained).requires_grad_(False)
        self._best_loss = torch.tensor(torch.inf, device=workers.device)
        self.networks: nn.Module = nn.ModuleDict({"trained": self._trained, "best": self._best})
        self.networks.register_buffer("best_loss", self._best_loss)
        self._of_the_loss = optimisers_for(self._trained, own)
        self.optimisers: Sequence[Optimizer] = self._of_the_loss
        """Those that a checkpoint holds. A subclass may add others, which it has to step itself."""
        self._sparse = sparse_tables(self._trained)
        self._dense = [weights for weights in self._trained.parameters() if weights not in set(self._sparse)]
        self.replicas, self._shared = own.replicas, None
        if own.replicas > 1:
            if workers.size != own.replicas:
                raise NloError(f"{self.name}.replicas is {own.replicas}, so it needs as many workers, on Ray.")
            self.networks.shared = self._shared = SharedWeights(self._trained, workers)

    @abstractmethod
    def loss(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        """Summed over this worker's rows."""

    @abstractmethod
    def measure(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Point:
        """`valid_loss` and any other measure, summed over a held-out batch."""

    @abstractmethod
    def write(self, folder: Location) -> None:
        """Store the networks, as they are now, as a part of the model."""

    def batches(self, start: int) -> Iterator[Batch]:
        return self._train.batches(self._batch_size, self._seed, start, self._workers.local_rows)

    def learning_rate(self, step: int) -> float:
        """A linear warm-up, a plateau, then a linear decay."""
        warm = min(1, step / max(1, self._optimisation.warmup_steps))
        decay = min(1, (self.steps + 1 - step) / (self.steps + 1 - self.steady_steps))
        return self._optimisation.learning_rate * warm * decay

    def step(self, step: int, batch: Batch) -> dict[str, Tensor]:
        workers = self._workers
        loss = self.loss(batch, workers, Draws(workers, len(batch.tokens), self._seed, step)) / int(batch.lengths.sum())
        for optimiser in self._of_the_loss:
            optimiser.zero_grad()
        if self._shared:  # this worker's rows stand for the whole batch
            total = workers.single().backward(loss * workers.size, self._dense)
        else:
            total = workers.backward(loss, self._dense)
            workers.all_reduce_sparse(self._sparse)
        if self._optimisation.clip:
            nn.utils.clip_grad_norm_(self._dense, self._optimisation.clip)
        for optimiser in self._of_the_loss:
            optimiser.param_groups[0]["lr"] = self.learning_rate(step)
            optimiser.step()
        if self._shared and (step % self._optimisation.local_steps == 0 or step == self.steps):
            self._shared.average()
        return {"loss": total}

    @cached_property
    def _valid_batches(self) -> list[Batch]:
        batches = self._valid.sample(self.valid_rows, self._optimisation.batch_size)
        if self.valid_rows >= GROUP_ROWS:
            return batches
        return batches[: math.ceil(self.valid_rows / self._optimisation.batch_size)]  # it reads whole row groups

    @torch.no_grad()
    def validate(self) -> Point:
        """Each measure of the validation split, per token."""
        workers, point = self._workers.single(), defaultdict[str, float](float)
        tokens = sum(int(batch.lengths.sum()) for batch in self._valid_batches)
        for number, batch in enumerate(self._valid_batches):
            draws = Draws(workers, len(batch.tokens), self._seed, "valid", number)
            for name, value in self.measure(batch, workers, draws).items():
                point[name] += value / tokens
        if point["valid_loss"] < self._best_loss * (1 + self.tolerance):
            self._best_loss.clamp_(max=point["valid_loss"])
            self._best.load_state_dict(self._trained.state_dict())
        return dict(point)

    def save(self, folder: Location) -> None:
        self._trained.load_state_dict(self._best.state_dict())
        self.write(folder)

    def warning(self, point: Point) -> str | None:
        return None
