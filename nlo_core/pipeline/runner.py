"""Where a stage's work runs. `ray_jobs` has the runner that spreads it over a cluster."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

import torch

from nlo_core.events import Advanced, Listener, ignore
from nlo_core.training.workers import WorkerGroup

Item = TypeVar("Item")
Result = TypeVar("Result")


class Runner(Protocol):
    """Work must be picklable, and safe to do twice. Results come in the items' order."""

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """For light work on a CPU."""

    def map_with(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item]
    ) -> list[Result]:
        """For work that needs a model: each process calls `set_up` once, with its device."""

    def train(self, stage: str, work: Callable[[WorkerGroup, Listener], None]) -> None:
        """Call `work` on every worker of a group."""


class LocalRunner:
    """Everything in this process, one item after another."""

    def __init__(self, device: torch.device, listener: Listener = ignore) -> None:
        self._device, self._listener = device, listener

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results: list[Result] = []
        for item in items:
            self._listener(Advanced(len(results), len(items)))
            results.append(work(item))
        return results

    def map_with(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item]
    ) -> list[Result]:
        return self.map(set_up(self._device), items) if items else []

    def train(self, stage: str, work: Callable[[WorkerGroup, Listener], None]) -> None:
        work(WorkerGroup(device=self._device), self._listener)
