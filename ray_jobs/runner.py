"""The `Runner` that hands a stage's work to the connected cluster: rows to Ray Data, and a network to Ray Train."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pyarrow as pa
import ray.train
import torch

from nlo_core.errors import RunFailedError, last_line
from nlo_core.events import Advanced, Event, Listener, Notice, ignore
from nlo_core.pipeline.runner import Item, Result, Stream, TrainingNeeds, TrainingWork
from nlo_core.pipeline.schedule import Layout, Schedule
from nlo_core.storage.location import Location
from nlo_core.training.checkpoints import latest_step
from ray_jobs import pool, trainer
from ray_jobs.capacity import RETRIES, Capacity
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
    """The layout of training workers. A stage that the schedule knows gets the one that it has there."""
    name: str = "nlo"
    """What Ray's dashboard calls its work."""
    schedule: Schedule = field(default_factory=Schedule)
    devices: int | None = None
    """The most GPUs, or else CPUs, that a pool may use while other stages have the rest."""
    check_nodes: Callable[[], None] = lambda: None
    """Raises if a node cannot see the run's files. It is called whenever workers have been found room."""

    @property
    def uses_gpus(self) -> bool:
        return self.capacity.uses_gpus()

    def named(self, name: str) -> Self:
        return replace(self, name=name)

    def for_stage(self, name: str, key: str, devices: int, listener: Listener) -> Self:
        return replace(
            self,
            capacity=replace(self.capacity, listener=listener),
            listener=listener,
            layout=self.schedule.layouts.get(key, self.layout),
            name=name,
            devices=devices if devices < self.schedule.devices else None,
        )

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
        """Ray Train counts its failures over a whole run, which a long one on spot nodes would use up.

        So a run that fails after it has made progress is followed by a new one, and each loss of a node gets the whole
        of `compute.wait_seconds`.
        """
        layout = self.layout or Layout(needs.workers or 1, needs.threads or 1, int(self.uses_gpus))
        reached, starts_in_vain = latest_step(checkpoints), 0
        with self._explaining_failure():
            while True:
                self._require(layout)
                try:
                    return trainer.fit(self.name, work, layout, checkpoints, self.listener)
                except ray.train.TrainingFailedError as error:
                    before, reached = reached, latest_step(checkpoints)
                    starts_in_vain = 0 if reached > before else starts_in_vain + 1
                    if starts_in_vain > (RETRIES if trainer.found_no_room(error) else 0):
                        raise
                    self.listener(Notice(f"{self.name}: starting its workers again, at step {reached:,}"))

    def _pool(self, items: int, memory: int) -> tuple[Layout, int]:
        """The actors that a pool starts with, and the most that it may grow to."""
        devices = self.devices or (self.capacity.compute.gpus if self.uses_gpus else None)
        layout = self.capacity.for_actors(items, memory, devices)
        self._require(replace(layout, workers=1))  # a pool works with whichever actors have started
        most = int(devices / (layout.gpus or 1) + 1e-6) if devices else _MOST_ACTORS
        return layout, max(layout.workers, min(items, most) if self.capacity.pool_grows else 0)

    def _require(self, layout: Layout) -> None:
        self.capacity.require(layout)
        self.check_nodes()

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
