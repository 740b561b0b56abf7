"""The `Runner` that spreads stages over the connected Ray cluster."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import ray.train
import torch

from nlo_core.errors import RunFailedError, last_line
from nlo_core.events import Advanced, Listener, Notice
from nlo_core.pipeline.runner import Item, Result
from nlo_core.pipeline.stage import Stage
from ray_jobs import data
from ray_jobs.capacity import Capacity, Layout
from ray_jobs.train import TrainerPool, Work

ATTEMPTS = 4
_FEW_ITEMS = 2
"""So little light work is done sooner by the driver than Ray could start a task for it."""


@dataclass
class RayRunner:
    capacity: Capacity
    listener: Listener
    layout: Layout | None = None
    """For training, in place of the layout that `capacity` would choose."""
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
            self._stop_workers()
        finally:
            self._keeps_workers = False
            self._kill_workers()

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if len(items) <= _FEW_ITEMS:
            return [work(item) for item in items]

        def spread(remaining: Sequence[Item]) -> Iterable[tuple[int, Result]]:
            self.capacity.require(Layout(1, 1, 0))
            return data.on_tasks(work, remaining)

        return self._in_order(spread, items)

    def map_with(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item]
    ) -> list[Result]:
        def spread(remaining: Sequence[Item]) -> Iterable[tuple[int, Result]]:
            layout = self.capacity.for_actors(len(remaining))
            self.capacity.require(replace(layout, workers=1))  # a pool works with whichever actors have started
            return data.on_actors(set_up, remaining, layout, self.capacity.most_actors(len(remaining)))

        return self._in_order(spread, items)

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
        self, spread: Callable[[Sequence[Item]], Iterable[tuple[int, Result]]], items: Sequence[Item]
    ) -> list[Result]:
        results: dict[int, Result] = {}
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
