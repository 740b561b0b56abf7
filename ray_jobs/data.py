"""Spreading a stage's shards over Ray Data: tasks for light work, and a pool of actors for work with a model.

A row of the dataset names one item of work. The work reads and writes its own Parquet shard, so a repeated
task writes the same file again, and no row is ever there twice.
"""

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import ray.data

from nlo_core.errors import NloError
from ray_jobs.capacity import Layout

_Row = dict[str, Any]


def on_tasks(work: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    """Each item's position and result, as they finish."""

    def task(row: _Row) -> _Row:
        return _attempt(work, row)

    return _results(_dataset(items).map(task, num_cpus=1))


def on_actors(set_up: Callable[..., Any], items: Sequence[Any], layout: Layout, most: int) -> Iterator[tuple[int, Any]]:
    """The pool starts with the layout's workers, and grows to `most` as the cluster finds room."""
    pool = ray.data.ActorPoolStrategy(min_size=layout.workers, max_size=most, max_tasks_in_flight_per_actor=1)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*ray_remote_args")  # `max_restarts` has no other spelling yet
        mapped = _dataset(items).map(
            ModelActor,
            fn_constructor_args=(set_up, layout),
            compute=pool,
            num_cpus=layout.threads,
            num_gpus=layout.gpus,
            max_restarts=0,  # or Ray Data would restart for ever an actor that always dies
        )
    return _results(mapped)


class ModelActor:
    def __init__(self, set_up: Callable[..., Any], layout: Layout) -> None:
        self._set_up, self._layout = set_up, layout
        self._work: Callable[[Any], Any] | None = None

    def __call__(self, row: _Row) -> _Row:
        return _attempt(self._do, row)

    def _do(self, item: Any) -> Any:
        if self._work is None:  # not in the constructor, whose errors Ray Data reports as a dead actor
            import torch

            from nlo_core.kernels.devices import pick_device

            torch.set_num_threads(self._layout.threads)
            self._work = self._set_up(pick_device("auto" if self._layout.gpus else "cpu"))
        return self._work(item)


def _dataset(items: Sequence[Any]) -> ray.data.Dataset:
    rows = [{"position": position, "item": pickle.dumps(item)} for position, item in enumerate(items)]
    return ray.data.from_items(rows, override_num_blocks=len(rows))


def _attempt(work: Callable[[Any], Any], row: _Row) -> _Row:
    try:
        outcome = work(pickle.loads(row["item"]))
    except (NloError, OSError) as error:  # carried as a value, so that its message reaches the user unwrapped
        outcome = error
    return {"position": row["position"], "outcome": pickle.dumps(outcome)}


def _results(dataset: ray.data.Dataset) -> Iterator[tuple[int, Any]]:
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in block.to_pylist():  # type: ignore[union-attr]
            outcome = pickle.loads(row["outcome"])
            if isinstance(outcome, Exception):
                raise outcome
            yield row["position"], outcome
