"""The `Runner` that spreads stages over the connected Ray cluster."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import ray.train
import torch

from nlo_core.errors import RunFailedError, last_line
from nlo_core.events import Advanced, Listener, Notice
from nlo_core.stages.runner import Item, Result
from ray_jobs import data, train
from ray_jobs.capacity import Capacity, Layout

ATTEMPTS = 4


@dataclass(frozen=True)
class RayRunner:
    capacity: Capacity
    listener: Listener
    team: Layout | None = None
    """For training, in place of the layout that `capacity` would choose."""

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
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
            return data.on_actors(set_up, remaining, layout)

        return self._in_order(spread, items)

    def train(self, stage: str, work: train.Work) -> None:
        layout = self.team or self.capacity.for_training(stage)

        def attempt() -> None:
            self.capacity.require(layout)
            train.on_workers(stage, work, layout, self.listener)

        self._surviving_losses(attempt)

    def _in_order(
        self, spread: Callable[[Sequence[Item]], Iterable[tuple[int, Result]]], items: Sequence[Item]
    ) -> list[Result]:
        results: dict[int, Result] = {}

        def attempt() -> None:
            remaining = [position for position in range(len(items)) if position not in results]
            self.listener(Advanced(len(results), len(items)))
            for index, result in spread([items[position] for position in remaining]) if remaining else ():
                results[remaining[index]] = result
                self.listener(Advanced(len(results), len(items)))

        self._surviving_losses(attempt)
        return [results[position] for position in range(len(items))]

    def _surviving_losses(self, attempt: Callable[[], None]) -> None:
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
