"""The `Runner` that spreads stages over the connected Ray cluster."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import ray.train
import torch

from nlo_core.errors import RunFailedError, last_line
from nlo_core.events import Advanced, Listener, Notice
from nlo_core.pipeline.runner import Item, Result, Stream, torch_threads
from nlo_core.pipeline.stage import Stage
from ray_jobs import data
from ray_jobs.capacity import Capacity, Layout, total
from ray_jobs.train import TrainerPool, Work

ATTEMPTS = 4
_FEW_ITEMS = 2
"""So little light work is done sooner by the driver than Ray could start a task for it."""
_START_SECONDS = 10
"""About what it costs a private Ray to start Ray Data's processes."""

_SetUp = Callable[[torch.device], Callable[[Any], Any]]


@dataclass
class RayRunner:
    capacity: Capacity
    listener: Listener
    layout: Layout | None = None
    """For training, in place of the layout that `capacity` would choose."""
    starts_here: bool = False
    """Whether this process begins each piece of work itself, and gives Ray Data the rest only if that would pay."""
    _pool: TrainerPool | None = field(default=None, init=False)
    _keeps_workers: bool = field(default=False, init=False)

    @contextmanager
    def keeping_workers(self, networks: Iterable[Stage]) -> Iterator[None]:
        """Inside, these networks share their training workers where they can."""
        self._keeps_workers = True
        try:
            first = next((stage for stage in networks if not stage.finished()), None)
            if first and not self._must_reserve(layout := self.capacity.for_training(first.name)):
                self._start_workers(layout)  # they start while the corpus is prepared
            yield
            if self._pool and self._pool.reserves:  # otherwise nothing needs to wait for its end
                self._stop_workers()
        finally:
            self._keeps_workers = False
            self._kill_workers()

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if len(items) <= _FEW_ITEMS:
            return [work(item) for item in items]

        def spread(remaining: Sequence[Item]) -> Iterable[tuple[int, Result]]:
            self.capacity.require(Layout(1, 1, 0))
            return data.on_tasks(work, remaining, total("CPU"))

        return self._in_order(spread, items, lambda _: work)

    @property
    def uses_gpus(self) -> bool:
        return self.capacity.uses_gpus()

    def map_with(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item], memory: int = 0
    ) -> list[Result]:
        return self._on_pool(partial(data.on_actors, set_up), items, memory, set_up)

    def stream(self, stream: Stream, items: Sequence[Any], memory: int = 0) -> None:
        self._on_pool(partial(data.streamed, stream), items, memory, stream.joined)

    def _on_pool(
        self, run: Callable[..., data.Results], items: Sequence[Any], memory: int, set_up: _SetUp
    ) -> list[Any]:
        def spread(remaining: Sequence[Any]) -> data.Results:
            layout = self.capacity.for_actors(len(remaining), memory)
            self.capacity.require(replace(layout, workers=1))  # a pool works with whichever actors have started
            return run(remaining, layout, len(remaining) if self.capacity.pool_grows else layout.workers)

        return self._in_order(spread, items, set_up)

    def train(self, stage: str, work: Work) -> None:
        layout = self.layout or self.capacity.for_training(stage)

        def attempt() -> None:
            try:
                self._start_workers(layout).train(stage, work, layout, self.listener)
            except BaseException:
                self._kill_workers()
                raise

        self._retrying(attempt)
        if not self._keeps_workers:
            self._stop_workers()

    def _must_reserve(self, layout: Layout) -> bool:
        """A private Ray runs one stage at a time, so there a waiting pool can leave its CPUs to Ray Data."""
        return self.capacity.can_grow or bool(layout.gpus) or not self._keeps_workers

    def _start_workers(self, layout: Layout) -> TrainerPool:
        if self._pool is None or not self._pool.suits(layout):
            self._stop_workers()
            self.capacity.require(layout)
            self._pool = TrainerPool(layout, self._must_reserve(layout))
        return self._pool

    def _stop_workers(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            with suppress(ray.exceptions.RayError):  # it is gone already
                pool.stop()

    def _kill_workers(self) -> None:
        pool, self._pool = self._pool, None
        if pool:
            pool.kill()

    def _in_order(
        self, spread: Callable[[Sequence[Item]], Iterable[tuple[int, Result]]], items: Sequence[Item], set_up: _SetUp
    ) -> list[Result]:
        results: dict[int, Result] = dict(enumerate(self._while_short(set_up, items)))
        if self._pool and self._pool.reserves:
            self._stop_workers()

        def attempt() -> None:
            remaining = [position for position in range(len(items)) if position not in results]
            self.listener(Advanced(len(results), len(items)))
            for index, result in spread([items[position] for position in remaining]) if remaining else ():
                results[remaining[index]] = result
                self.listener(Advanced(len(results), len(items)))

        self._retrying(attempt)
        return [results[position] for position in range(len(items))]

    def _while_short(self, set_up: _SetUp, items: Sequence[Any]) -> Iterator[Any]:
        """The first results, made here on one thread as an actor would make them."""
        if not (self.starts_here and items):
            return
        with torch_threads(1):
            work, saved_share, seconds = set_up(torch.device("cpu")), 1 - 1 / max(1, total("CPU")), []
            for done, item in enumerate(items, 1):
                began = time.monotonic()
                yield work(item)
                seconds.append(time.monotonic() - began)
                self.listener(Advanced(done, len(items)))
                # The first item also pays for imports and for what the others reuse, so alone it says little.
                can_tell = done > 1 or seconds[0] > _START_SECONDS
                if can_tell and statistics.median_low(seconds) * (len(items) - done) * saved_share > _START_SECONDS:
                    return

    def _retrying(self, attempt: Callable[[], None]) -> None:
        """Ray's own retries would also repeat work that diverged or filled the disk, so these stand in for them."""
        for failures in itertools.count(1):
            try:
                attempt()
                break
            except (ray.exceptions.RayError, ray.train.TrainingFailedError) as error:
                reason = last_line(error)
                if failures == ATTEMPTS:
                    raise RunFailedError(
                        f"Workers failed {failures} times, the last with: {reason} Ray's logs are in /tmp/ray."
                    ) from error
                self.listener(
                    Notice(f"A worker failed ({reason}). Going on from the last finished work.", warning=True)
                )
