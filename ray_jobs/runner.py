"""The `Runner` that hands a stage's work to the connected cluster: a map to Ray Data, and a network to Ray Train."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import ray.train
import torch

from nlo_core.errors import RunFailedError, last_line
from nlo_core.events import Advanced, Listener
from nlo_core.pipeline.runner import Item, Result, Stream, TrainingNeeds, TrainingWork
from ray_jobs import data, train
from ray_jobs.capacity import Capacity, Layout, total


@dataclass(frozen=True)
class RayRunner:
    capacity: Capacity
    listener: Listener
    layout: Layout | None = None
    """The layout of training workers, in place of the one that `capacity` would choose."""
    name: str = "nlo"
    """What Ray's dashboard calls its work."""

    @property
    def uses_gpus(self) -> bool:
        return self.capacity.uses_gpus()

    def for_stage(self, name: str) -> Self:
        return replace(self, name=name)

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if not items:
            return []
        self.capacity.require(Layout(1, 1, 0))
        return self._in_order(data.on_tasks(self.name, work, items, total("CPU")), len(items))

    def map_with(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item], memory: int = 0
    ) -> list[Result]:
        return self._on_actors(partial(data.on_actors, self.name, set_up), items, memory)

    def as_finished(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item]
    ) -> Generator[tuple[int, Result], None, None]:
        """`map_with`, but it yields each item's position and result as soon as that item is done."""
        if items:
            layout = self.capacity.for_actors(len(items), 0)
            self.capacity.require(replace(layout, workers=1))
            most = len(items) if self.capacity.pool_grows else layout.workers
            with self._explaining_failure():
                yield from data.on_actors(self.name, set_up, items, layout, most)

    def stream(self, stream: Stream, items: Sequence[Any], memory: int = 0) -> None:
        self._on_actors(partial(data.streamed, self.name, stream), items, memory)

    def train(self, work: TrainingWork, needs: TrainingNeeds) -> None:
        layout = self.layout or self.capacity.for_training(needs)
        self.capacity.require(layout)
        with self._explaining_failure():
            train.fit(self.name, work, layout, self.capacity.compute.wait_seconds, self.listener)

    def _on_actors(self, run: Callable[..., data.Results], items: Sequence[Any], memory: int) -> list[Any]:
        if not items:
            return []
        layout = self.capacity.for_actors(len(items), memory)
        self.capacity.require(replace(layout, workers=1))  # a pool works with whichever actors have started
        return self._in_order(
            run(items, layout, len(items) if self.capacity.pool_grows else layout.workers), len(items)
        )

    def _in_order(self, finishing: data.Results, count: int) -> list[Any]:
        results: dict[int, Any] = {}
        self.listener(Advanced(0, count))
        with self._explaining_failure():
            for position, result in finishing:
                results[position] = result
                self.listener(Advanced(len(results), count))
        return [results[position] for position in range(count)]

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        """Ray raises only once its own retries are used up."""
        try:
            yield
        except (ray.exceptions.RayError, ray.train.TrainingFailedError) as error:
            raise RunFailedError(
                f"The workers of {self.name} kept failing, the last time with: {last_line(error)} Ray's logs are in "
                "/tmp/ray. Repeat the command to resume."
            ) from error
