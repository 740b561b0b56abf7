"""Where a stage's work runs. `ray_jobs` has the runner that spreads it over a cluster."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import pyarrow as pa
import torch

from nlo_core.events import Advanced, Listener, ignore
from nlo_core.kernels.devices import cpu_count, pick_device
from nlo_core.kernels.products import use_fastest_cpu_products
from nlo_core.pipeline.schedule import Schedule
from nlo_core.settings.run import ComputeSettings
from nlo_core.storage.location import Location
from nlo_core.training.checkpoints import CheckpointWriter
from nlo_core.training.workers import WorkerGroup

Item = TypeVar("Item")
Result = TypeVar("Result")
TrainingWork = Callable[[WorkerGroup, CheckpointWriter, Listener], None]
"""What each worker of a group runs. Only the leader's listener is heard."""

_MOST_LOCAL_ACTORS = 4  # threads share the interpreter's lock, and each holds a copy of the model


class TrainingNeeds(NamedTuple):
    """What a network asks of its training workers. `None` leaves a number to the runner."""

    workers: int | None
    prefers_one_worker: bool
    threads: int | None
    useful_threads: int
    """The most CPU threads that one worker gains from."""
    replicas: int = 1
    """With more than 1, that is the number of workers, and the result depends on it."""


class Stream(NamedTuple):
    """A map in three steps.

    Each item is read as a table that is not empty, which a model turns into another, which is written.
    """

    read: Callable[[Any], pa.Table]
    set_up: Callable[[torch.device], Callable[[pa.Table], pa.Table]]
    write: Callable[[Any, pa.Table], None]

    def joined(self, device: torch.device) -> Callable[[Any], None]:
        """A function that reads an item, runs the model on it and writes the result, all in the calling process."""
        model = self.set_up(device)
        return lambda item: self.write(item, model(self.read(item)))


class Runner(Protocol):
    """Work must be picklable, and safe to do twice. Results come in the items' order.

    `memory` is what one process needs, in bytes, where that is known to be more than a small model's.
    """

    @property
    def uses_gpus(self) -> bool: ...

    @property
    def schedule(self) -> Schedule: ...

    def named(self, name: str) -> "Runner":
        """This runner, with a name for the work that it is given."""

    def for_stage(self, name: str, key: str, devices: int, listener: Listener) -> "Runner":
        """This runner for one stage, which keeps to so many of the schedule's devices, and reports to `listener`."""

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Call `work` on each item. This is for light work on a CPU."""

    def map_with(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item], memory: int = 0
    ) -> list[Result]:
        """Map work that needs a model. Each process calls `set_up` once with its device, and gets the function."""

    def stream(self, stream: Stream, items: Sequence[Any], memory: int = 0) -> None:
        """Map a model over items as `map_with` does, but let other processes read and write while the models work."""

    def train(self, work: TrainingWork, needs: TrainingNeeds, checkpoints: Location) -> None:
        """Call `work` on every worker of a group, with a writer to the folder `checkpoints`."""


@dataclass(frozen=True)
class LocalRunner:
    """Runs everything in this process."""

    device: torch.device
    listener: Listener = ignore
    actors: int | None = None
    """With a number, that many threads stand in for Ray's actors, and training gets the threads of one Ray worker, so
    the results are those that Ray gives. With `None`, all work is done in the calling thread, as it is set up."""

    def __post_init__(self) -> None:
        use_fastest_cpu_products()

    @classmethod
    def like_ray(cls, compute: ComputeSettings, listener: Listener) -> Self:
        """The runner of `--no-ray`, which gives the same weights as one worker on Ray."""
        device = pick_device(compute.device)
        return cls(
            device, listener, 1 if device.type == "cuda" else compute.actors or min(cpu_count(), _MOST_LOCAL_ACTORS)
        )

    @property
    def uses_gpus(self) -> bool:
        return self.device.type == "cuda"

    @property
    def schedule(self) -> Schedule:
        return Schedule()

    def named(self, name: str) -> Self:
        return self

    def for_stage(self, name: str, key: str, devices: int, listener: Listener) -> Self:
        return self

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        return self._gather(map(work, items), len(items))

    def map_with(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item], memory: int = 0
    ) -> list[Result]:
        if self.actors is None:
            return self.map(set_up(self.device), items) if items else []
        own = threading.local()

        def work(item: Item) -> Result:
            if not hasattr(own, "work"):
                torch.set_num_threads(1)
                own.work = set_up(self.device)
            result: Result = own.work(item)
            return result

        with torch_threads(1), ThreadPoolExecutor(self.actors) as pool:
            try:
                return self._gather(pool.map(work, items), len(items))
            finally:
                pool.shutdown(cancel_futures=True)  # after an error or Ctrl-C, no further item begins

    def stream(self, stream: Stream, items: Sequence[Any], memory: int = 0) -> None:
        self.map_with(stream.joined, items)

    def train(self, work: TrainingWork, needs: TrainingNeeds, checkpoints: Location) -> None:
        like_ray = needs.threads or min(cpu_count(), needs.useful_threads)
        with torch_threads(torch.get_num_threads() if self.actors is None else like_ray):
            work(WorkerGroup(device=self.device), CheckpointWriter(checkpoints), self.listener)

    def _gather(self, results: Iterator[Result], count: int) -> list[Result]:
        gathered: list[Result] = []
        self.listener(Advanced(0, count))
        for result in results:
            gathered.append(result)
            self.listener(Advanced(len(gathered), count))
        return gathered


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
