"""Data parallelism in which the number of workers changes the speed and not the result.

Every worker builds the same global batch and the same random draws, and keeps its own rows of them. Losses
are sums divided by a global count, so the workers' gradients add up to those of the whole batch.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from nlo_core.settings.seeds import derive_seed

Rows = TypeVar("Rows", Tensor, np.ndarray)
BUCKET_BYTES = 2**24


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

    def local_rows(self, rows: Rows) -> Rows:
        """This worker's rows of a global batch, not moved to its device."""
        return rows[self.rank :: self.size]

    def to_device(self, rows: Tensor) -> Tensor:
        return rows.to(self.device, non_blocking=True)

    def scatter(self, rows: Tensor) -> Tensor:
        """This worker's rows, on its device. Slicing first would make the copy from pinned memory block."""
        return self.local_rows(self.to_device(rows))

    def all_reduce(self, parameters: Iterable[nn.Parameter], values: Tensor) -> Tensor:
        """Sum the parameters' gradients over the workers. Returns the sum of `values` [N]."""
        if self.size == 1:
            return values.detach()
        return _Exchange(parameters, values.detach()).finish().clone()

    def backward(self, loss: Tensor, parameters: Iterable[nn.Parameter]) -> Tensor:
        """`loss.backward()` and `all_reduce` at once: a bucket of gradients travels while the next is computed.

        The parameters must have no gradients yet. PyTorch's `DistributedDataParallel` is a little slower at the `cpu`
        preset's size: 64.8 against 63.4 ms for a step of its decoder, on two workers with one core of a Zen 5 each.
        """
        if self.size == 1:
            loss.backward()
            return loss.detach()
        *waiting, last = _buckets([each for each in parameters if each.requires_grad][::-1])
        started, ready = [], set[Tensor]()

        def arrived(parameter: Tensor) -> None:
            ready.add(parameter)
            while waiting and ready.issuperset(waiting[0]):  # in order, as every worker must start them alike
                started.append(_Exchange(waiting.pop(0), loss.new_empty(0)))

        with ExitStack() as hooks:
            for parameter in (each for bucket in waiting for each in bucket):
                hooks.enter_context(parameter.register_post_accumulate_grad_hook(arrived))
            loss.backward()
        started += [_Exchange(bucket, loss.new_empty(0)) for bucket in waiting]
        total = self.all_reduce(last, loss.unsqueeze(0))[0]
        for exchange in started:
            exchange.finish()
        return total

    def summed(self, values: Tensor) -> Tensor:
        """`values`, summed over the workers in place."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def summed_rows(self, rows: Tensor, values: Tensor, table_rows: int) -> tuple[Tensor, Tensor]:
        """The sum of the workers' sparse matrices, each given as `rows` [N] of a table and their `values` [N, width].

        It returns the same two for the sum. Only the rows that some worker has are sent.
        """
        is_used = torch.zeros(table_rows, dtype=torch.uint8, device=values.device).index_fill_(0, rows, 1)
        if self.size > 1:
            dist.all_reduce(is_used, dist.ReduceOp.MAX)
        used = is_used.nonzero().squeeze(1)
        sums = values.new_zeros(len(used), values.shape[1]).index_add_(0, torch.searchsorted(used, rows), values)
        return used, self.summed(sums)

    def all_reduce_sparse(self, tables: Iterable[nn.Parameter]) -> None:
        """Sum the sparse gradients of embedding tables over the workers."""
        for table in tables if self.size > 1 else ():
            assert table.grad is not None
            gradient = table.grad.coalesce()
            rows, sums = self.summed_rows(gradient.indices()[0], gradient.values(), len(table))
            table.grad = torch.sparse_coo_tensor(
                rows[None], sums, table.shape, is_coalesced=True, check_invariants=False
            )

    def all_gather(self, local: Tensor, rows: int) -> Tensor:
        """The inverse of `scatter`: every worker gets all the rows, with no gradient."""
        whole = local.new_zeros(rows, *local.shape[1:])
        whole[self.rank :: self.size] = local.detach()
        return self.summed(whole)

    def leader_decides(self, decision: bool) -> bool:
        """The leader's `decision`, on every worker. It is for what depends on a clock, as each has its own."""
        flag = torch.tensor(int(decision))
        if self.size > 1:
            dist.broadcast(flag, src=0)
        return bool(flag)

    def agree(self, number: int) -> bool:
        """Whether every worker has given the same number."""
        bounds = torch.tensor([number, -number])
        if self.size > 1:
            dist.all_reduce(bounds, dist.ReduceOp.MAX)
        return not bounds.sum()

    def barrier(self) -> None:
        if self.size > 1:
            dist.barrier()


class _Exchange:
    """An all-reduce under way, of some parameters' gradients and of `values` [N]."""

    def __init__(self, parameters: Iterable[nn.Parameter], values: Tensor) -> None:
        self._learning = [parameter for parameter in parameters if parameter.grad is not None]
        pieces = [*(each.grad.flatten() for each in self._learning if each.grad is not None), values]
        self._flat, self._sizes = torch.cat(pieces), [len(piece) for piece in pieces]
        self._work: Any = dist.all_reduce(self._flat, async_op=True)

    def finish(self) -> Tensor:
        """Sets the gradients to their sums, and returns that of the values."""
        self._work.wait()
        *gradients, values = self._flat.split(self._sizes)
        for parameter, gradient in zip(self._learning, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)
        return values


def _buckets(parameters: list[nn.Parameter]) -> list[list[nn.Parameter]]:
    buckets: list[list[nn.Parameter]] = [[]]
    size = 0
    for parameter in parameters:
        if size >= BUCKET_BYTES:
            buckets.append([])
            size = 0
        buckets[-1].append(parameter)
        size += parameter.nbytes
    return buckets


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
