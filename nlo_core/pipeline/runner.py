"""Where a stage's work runs. `ray_jobs` has the runner that spreads it over a cluster."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol, TypeVar

import pyarrow as pa
import torch

from nlo_core.events import Advanced, Listener, ignore
from nlo_core.training.workers import WorkerGroup

Item = TypeVar("Item")
Result = TypeVar("Result")


class Stream(NamedTuple):
    """Each item is read as a table that is not empty, which a model turns into another, which is written."""

    read: Callable[[Any], pa.Table]
    set_up: Callable[[torch.device], Callable[[pa.Table], pa.Table]]
    write: Callable[[Any, pa.Table], None]

    def joined(self, device: torch.device) -> Callable[[Any], None]:
        """All three, for one process to do."""
        model = self.set_up(device)
        return lambda item: self.write(item, model(self.read(item)))


class Runner(Protocol):
    """Work must be picklable, and safe to do twice. Results come in the items' order.

    `memory` is what one process needs, in bytes, where that is known to be more than a small model's.
    """

    @property
    def uses_gpus(self) -> bool: ...

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """For light work on a CPU."""

    def map_with(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item], memory: int = 0
    ) -> list[Result]:
        """For work that needs a model: each process calls `set_up` once, with its device."""

    def stream(self, stream: Stream, items: Sequence[Any], memory: int = 0) -> None:
        """As `map_with`, but other processes may read and write while the models work."""

    def train(self, stage: str, work: Callable[[WorkerGroup, Listener], None]) -> None:
        """Call `work` on every worker of a group."""


class LocalRunner:
    """Everything in this process, one item after another."""

    def __init__(self, device: torch.device, listener: Listener = ignore) -> None:
        self._device, self._listener, self.uses_gpus = device, listener, device.type == "cuda"

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        results: list[Result] = []
        for item in items:
            self._listener(Advanced(len(results), len(items)))
            results.append(work(item))
        return results

    def map_with(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item], memory: int = 0
    ) -> list[Result]:
        return self.map(set_up(self._device), items) if items else []

    def stream(self, stream: Stream, items: Sequence[Any], memory: int = 0) -> None:
        self.map_with(stream.joined, items)

    def train(self, stage: str, work: Callable[[WorkerGroup, Listener], None]) -> None:
        work(WorkerGroup(device=self._device), self._listener)


class ThreadedRunner(LocalRunner):
    """In this process too, but it does what Ray's actors would on as many threads, each with one core and one model."""

    def __init__(self, device: torch.device, listener: Listener, threads: Mapping[str, int], actors: int) -> None:
        """`threads` has each stage's, for training."""
        super().__init__(device, listener)
        self._threads, self._actors = threads, actors

    def map_with(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item], memory: int = 0
    ) -> list[Result]:
        own = threading.local()

        def work(item: Item) -> Result:
            if not hasattr(own, "work"):
                torch.set_num_threads(1)
                own.work = set_up(self._device)
            result: Result = own.work(item)
            return result

        results: list[Result] = []
        with torch_threads(1), ThreadPoolExecutor(self._actors) as pool:
            self._listener(Advanced(0, len(items)))
            for result in pool.map(work, items):  # after an error or Ctrl-C, it cancels those that have not begun
                results.append(result)
                self._listener(Advanced(len(results), len(items)))
        return results

    def train(self, stage: str, work: Callable[[WorkerGroup, Listener], None]) -> None:
        with torch_threads(self._threads[stage]):
            super().train(stage, work)


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
