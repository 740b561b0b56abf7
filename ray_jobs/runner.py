"""The `Runner` that spreads stages over the connected Ray cluster."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import torch

from nlo_core.events import Listener
from nlo_core.stages.runner import Item, Result, counted
from ray_jobs import data, train
from ray_jobs.capacity import Capacity, Layout


@dataclass(frozen=True)
class RayRunner:
    capacity: Capacity
    listener: Listener

    def map(self, work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        self.capacity.require(Layout(1, 1, 0))
        return self._in_order(data.on_tasks(work, items), len(items))

    def map_with(
        self, set_up: Callable[[torch.device], Callable[[Item], Result]], items: Sequence[Item]
    ) -> list[Result]:
        if not items:
            return []
        layout = self.capacity.for_actors(len(items))
        self.capacity.require(replace(layout, workers=1))  # the pool works with whichever actors have started
        return self._in_order(data.on_actors(set_up, items, layout), len(items))

    def train(self, stage: str, work: train.Work) -> None:
        train.on_workers(stage, work, self.capacity, self.listener)

    def _in_order(self, results: Iterable[tuple[int, Result]], count: int) -> list[Result]:
        by_position = dict(counted(results, count, self.listener))
        return [by_position[position] for position in range(count)]
