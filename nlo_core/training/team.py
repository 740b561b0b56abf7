"""Data parallelism in which the number of workers changes the speed and not the result.

Every worker builds the same global batch and the same random draws, and keeps its own rows of them. Losses
are sums divided by a global count, so the workers' gradients add up to those of the whole batch.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
import torch.distributed as dist
from torch import Tensor, nn

from nlo_core.seeds import derive_seed


@dataclass(frozen=True)
class Team:
    """One worker's place among those that train a network. Several need a default process group."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def alone(self) -> "Team":
        return Team(device=self.device)

    def own(self, rows: Tensor) -> Tensor:
        """This worker's rows, left where they are."""
        return rows[self.rank :: self.size]

    def share(self, rows: Tensor) -> Tensor:
        """This worker's rows, on its device. All are copied, since a strided slice of pinned memory would block."""
        return self.own(rows.to(self.device, non_blocking=True))

    def add_up(self, parameters: Iterable[nn.Parameter], values: Tensor) -> Tensor:
        """Sum the parameters' gradients over the workers. Returns the sum of `values` [N]."""
        if self.size == 1:
            return values.detach()
        learning = [(parameter, parameter.grad) for parameter in parameters if parameter.grad is not None]
        flat = torch.cat([*(gradient.flatten() for _, gradient in learning), values.detach()])
        dist.all_reduce(flat)
        *pieces, total = flat.split([*(gradient.numel() for _, gradient in learning), len(values)])
        for (parameter, _), piece in zip(learning, pieces, strict=True):
            parameter.grad = piece.view_as(parameter)
        return total.clone()

    def join(self, shared: Tensor, rows: int) -> Tensor:
        """The inverse of `share`: every worker gets all the rows, with no gradient."""
        whole = shared.new_zeros(rows, *shared.shape[1:])
        whole[self.rank :: self.size] = shared.detach()
        if self.size > 1:
            dist.all_reduce(whole)
        return whole

    def wait(self) -> None:
        if self.size > 1:
            dist.barrier()


class Draws:
    """This worker's rows of a global batch's random numbers: a pure function of the seed and the names."""

    def __init__(self, team: Team, rows: int, seed: int, *names: str | int) -> None:
        self._team, self._rows = team, rows
        self._generator = torch.Generator(team.device).manual_seed(derive_seed(seed, *names))

    def normal(self, *shape: int) -> Tensor:
        return self._team.share(torch.randn(self._rows, *shape, generator=self._generator, device=self._team.device))

    def uniform(self, *shape: int) -> Tensor:
        return self._team.share(torch.rand(self._rows, *shape, generator=self._generator, device=self._team.device))

    def dropout(self, rate: float, *shape: int) -> Tensor:
        """A mask with a mean of 1."""
        return (self.uniform(*shape) >= rate) / (1 - rate)

    def common_dropout(self, rate: float, *shape: int) -> Tensor:
        """One mask for the whole batch, as for a weight."""
        return (torch.rand(shape, generator=self._generator, device=self._team.device) >= rate) / (1 - rate)


@contextmanager
def seeded_weights(seed: int, name: str) -> Iterator[None]:
    """Networks built inside start the same on every worker. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, name, "weights"))
        yield
