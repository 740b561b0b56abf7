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

from nlo_core.settings.seeds import derive_seed


@dataclass(frozen=True)
class WorkerGroup:
    """The workers that train one network, as one of them sees it. More than one need a default process group."""

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def single(self) -> "WorkerGroup":
        """A group of this worker alone, which gets every row."""
        return WorkerGroup(device=self.device)

    def local_rows(self, rows: Tensor) -> Tensor:
        """This worker's rows of a global batch, not moved to its device."""
        return rows[self.rank :: self.size]

    def scatter(self, rows: Tensor) -> Tensor:
        """This worker's rows, on its device. Slicing first would make the copy from pinned memory block."""
        return self.local_rows(rows.to(self.device, non_blocking=True))

    def all_reduce(self, parameters: Iterable[nn.Parameter], values: Tensor) -> Tensor:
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

    def all_gather(self, local: Tensor, rows: int) -> Tensor:
        """The inverse of `scatter`: every worker gets all the rows, with no gradient."""
        whole = local.new_zeros(rows, *local.shape[1:])
        whole[self.rank :: self.size] = local.detach()
        if self.size > 1:
            dist.all_reduce(whole)
        return whole

    def barrier(self) -> None:
        if self.size > 1:
            dist.barrier()


class Draws:
    """This worker's rows of a global batch's random numbers: a pure function of the seed and the names."""

    def __init__(self, workers: WorkerGroup, rows: int, seed: int, *names: str | int) -> None:
        self._workers, self._rows = workers, rows
        self._generator = torch.Generator(workers.device).manual_seed(derive_seed(seed, *names))

    def normal(self, *shape: int) -> Tensor:
        return self._workers.scatter(
            torch.randn(self._rows, *shape, generator=self._generator, device=self._workers.device)
        )

    def uniform(self, *shape: int) -> Tensor:
        return self._workers.scatter(
            torch.rand(self._rows, *shape, generator=self._generator, device=self._workers.device)
        )

    def dropout(self, rate: float, *shape: int) -> Tensor:
        """A mask with a mean of 1."""
        return (self.uniform(*shape) >= rate) / (1 - rate)

    def common_dropout(self, rate: float | Tensor, *shape: int) -> Tensor:
        """One mask for the whole batch, as for a weight."""
        return (torch.rand(shape, generator=self._generator, device=self._workers.device) >= rate) / (1 - rate)


@contextmanager
def seeded_weights(seed: int, name: str) -> Iterator[None]:
    """Networks built inside start the same on every worker. The caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(derive_seed(seed, name, "weights"))
        yield
