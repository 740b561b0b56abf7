"""The `Runner` that hands a stage's work to the connected cluster: rows to Ray Data, and a network to Ray Train."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import pyarrow as pa
import ray.train
import torch

from nlo_core.errors import RunFailedError, last_line
from nlo_core.events import Advanced, Event, Listener, ignore
from nlo_core.pipeline.runner import Item, Result, Stream, TrainingNeeds, TrainingWork
from nlo_core.storage.location import Location
from ray_jobs import pool, trainer
from ray_jobs.capacity import Capacity, Layout
from ray_jobs.data import ShardPipeline
from ray_jobs.relay import relayed_to

_MOST_ACTORS = 256
"""The most actors that a pool asks an autoscaler for."""


@dataclass(frozen=True)
class RayRunner:
    """See `Runner` for what each method does."""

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
        return self._in_order(pool.on_tasks(self.name, work, items), len(items))

    def map_with(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item], memory: int = 0
    ) -> list[Result]:
        if not items:
            return []
        return self._in_order(pool.on_actors(self.name, set_up, items, *self._pool(len(items), memory)), len(items))

    def stream(self, stream: Stream, items: Sequence[Any], memory: int = 0) -> None:
        if not items:
            return
        written = 0

        def count(event: Event) -> None:
            nonlocal written
            written = min(written + 1, len(items))  # a task that is repeated tells of its shard again
            self.listener(Advanced(written, len(items)))

        layout, most_actors = self._pool(len(items), memory)
        self.listener(Advanced(0, len(items)))
        with self._explaining_failure(), relayed_to(count) as relay:
            pipeline = ShardPipeline(self.name, items, layout, most_actors, relay)
            pipeline.write(pipeline.map(pipeline.read(stream.read), stream.set_up), stream.write)

    def as_finished(
        self, set_up: Callable[[torch.device], Callable[[pa.Table], pa.Table]], tables: Sequence[pa.Table]
    ) -> Generator[tuple[int, pa.Table], None, None]:
        """Run a model over tables of one size on Ray Data, and yield each one's position and result when it is done."""
        if tables:
            layout, most_actors = self._pool(len(tables), 0)
            with self._explaining_failure(), relayed_to(ignore) as relay:
                pipeline = ShardPipeline(self.name, tables, layout, most_actors, relay)
                yield from pipeline.collect(pipeline.map(pipeline.read(pa.table), set_up, len(tables[0])))

    def train(self, work: TrainingWork, needs: TrainingNeeds, checkpoints: Location) -> None:
        layout = self.layout or self.capacity.for_training(needs)
        self.capacity.require(layout)
        with self._explaining_failure():
            trainer.fit(self.name, work, layout, checkpoints, self.capacity.compute.wait_seconds, self.listener)

    def _pool(self, items: int, memory: int) -> tuple[Layout, int]:
        """The actors that a pool starts with, and the most that it may grow to."""
        layout = self.capacity.for_actors(items, memory)
        self.capacity.require(replace(layout, workers=1))  # a pool works with whichever actors have started
        return layout, max(layout.workers, min(items, _MOST_ACTORS) if self.capacity.pool_grows else 0)

    def _in_order(self, finishing: pool.Results, count: int) -> list[Any]:
        results: dict[int, Any] = {}
        self.listener(Advanced(0, count))
        with self._explaining_failure(), closing(finishing):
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
