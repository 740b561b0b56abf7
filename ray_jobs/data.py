"""Spreading a stage's work over Ray Data: tasks for light work, and a pool of actors for work with a model.

A dataset starts as the positions of the work's items. In a `Stream`, each then gains its sentences as Arrow data, which
flows through the actors to tasks that write the vectors.

An item's table travels as one row of lists. Ray would otherwise batch plain rows as they happen to arrive, and a
vector's rounding would depend on that. Nor does `write_parquet` suit: a shard must keep its name and its row groups,
and a repeated task must write the same file again.
"""

import pickle
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import ray.data

from nlo_core.errors import NloError
from nlo_core.settings.outside import AllowedComponents
from nlo_core.storage.lease import Lease, guarded_by, held_leases
from ray_jobs.capacity import RETRIES, Layout, total

if TYPE_CHECKING:  # which imports torch
    from nlo_core.pipeline.runner import Stream

_POSITION, _RESULT, _ERROR = "id", "result", "error"
_MOST_ITEMS, _TASKS_A_CPU = 32, 8
Results = Iterator[tuple[int, Any]]
"""Each item's position and result, as they finish."""


def on_tasks(name: str, work: Callable[[Any], Any], items: Sequence[Any], cpus: int) -> Results:
    """A task takes several items where there are many: Ray Data needs as long to start one as a shard's work takes."""
    size = max(1, min(_MOST_ITEMS, len(items) // (_TASKS_A_CPU * max(1, cpus))))
    groups = [items[start : start + size] for start in range(0, len(items), size)]

    task = _task(name, lambda group, _: _result([work(item) for item in groups[group]]))
    for group, results in _results(name, _map(_positions(groups), task, num_cpus=1, max_retries=RETRIES)):
        yield from enumerate(results, group * size)


def on_actors(name: str, set_up: Callable[..., Any], items: Sequence[Any], layout: Layout, most: int) -> Results:
    """The pool starts with the layout's workers, and grows to `most` as the cluster finds room."""

    def step(work: Callable[[Any], Any], position: int, _: pa.Table) -> pa.Table:
        return _result(work(items[position]))

    return _results(name, _through_actors(name, _positions(items), set_up, step, layout, most, in_flight=1))


def streamed(name: str, stream: "Stream", items: Sequence[Any], layout: Layout, most: int) -> Results:
    """The tasks that read and write reserve no CPU, as the actors may hold every one. So their number is capped."""
    read, set_up, write = stream
    read_sentences = _task(f"{name}_read", lambda position, _: read(items[position]))
    write_vectors = _task(f"{name}_write", lambda position, rows: _result(write(items[position], rows)))

    def on_some_tasks(dataset: ray.data.Dataset, task: Callable[[pa.Table], pa.Table]) -> ray.data.Dataset:
        pool = ray.data.TaskPoolStrategy(max(1, layout.workers // 2, (total("CPU") - layout.workers) // 2))
        return _map(dataset, task, num_cpus=0, compute=pool, max_retries=RETRIES)

    sentences = on_some_tasks(_positions(items), read_sentences)
    vectors = _through_actors(name, sentences, set_up, lambda model, _, rows: model(rows), layout, most, in_flight=2)
    return _results(name, on_some_tasks(vectors, write_vectors))


def _task(name: str, step: Callable[[int, pa.Table], pa.Table]) -> Callable[[pa.Table], pa.Table]:
    """A function for Ray Data to call on each block. Its dashboard shows the function's name."""
    leases = held_leases()

    def task(block: pa.Table) -> pa.Table:
        return _attempt(step, block, leases)

    task.__name__ = task.__qualname__ = name
    return task


class ModelActor:
    """Loads a model once, and takes a step with it on each block."""

    def __init__(
        self,
        set_up: Callable[..., Any],
        step: Callable[..., pa.Table],
        layout: Layout,
        leases: list[Lease],
        allowed: AllowedComponents,
    ) -> None:
        """`allowed` does its work when it is unpickled: `set_up` may then load a part that needs outside code."""
        self._set_up, self._step, self._layout, self._leases = set_up, step, layout, leases
        self._model: Any = None

    def __call__(self, block: pa.Table) -> pa.Table:
        return _attempt(self._do, block, self._leases)

    def _do(self, position: int, rows: pa.Table) -> pa.Table:
        if self._model is None:  # not in the constructor, whose errors Ray Data reports as a dead actor
            import torch

            from nlo_core.kernels.devices import assigned_device

            torch.set_num_threads(self._layout.threads)
            self._model = self._set_up(assigned_device(self._layout.gpus))
        return self._step(self._model, position, rows)


def _through_actors(
    name: str,
    dataset: ray.data.Dataset,
    set_up: Callable[..., Any],
    step: Callable[..., pa.Table],
    layout: Layout,
    most: int,
    in_flight: int,
) -> ray.data.Dataset:
    pool = ray.data.ActorPoolStrategy(min_size=layout.workers, max_size=most, max_tasks_in_flight_per_actor=in_flight)
    return _map(
        dataset,
        type(name, (ModelActor,), {}),  # the dashboard shows the class's name
        fn_constructor_args=(set_up, step, layout, held_leases(), AllowedComponents()),
        compute=pool,
        num_cpus=layout.threads,
        num_gpus=layout.gpus,
        memory=layout.memory,
        max_restarts=RETRIES,  # by default, Ray Data would restart for ever an actor that always dies
        max_task_retries=RETRIES,
    )


def _map(dataset: ray.data.Dataset, work: Callable[..., Any], **options: Any) -> ray.data.Dataset:
    """Calls `work` on one item's block at a time."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*ray_remote_args")  # the limits on retries have no other spelling yet
        return dataset.map_batches(work, batch_size=1, batch_format="pyarrow", **options)


def _positions(items: Sequence[Any]) -> ray.data.Dataset:
    """A block for each item, which Ray is told never to cut up."""
    dataset = ray.data.from_arrow([pa.table({_POSITION: [position]}) for position in range(len(items))])
    dataset.context.target_max_block_size = None
    return dataset


def _result(value: object, column: str = _RESULT) -> pa.Table:
    return pa.table({column: [pickle.dumps(value)]})


def _attempt(step: Callable[[int, pa.Table], pa.Table], block: pa.Table, leases: list[Lease]) -> pa.Table:
    """Take a step on one item's block. An error with a message for the user travels on as a value, unwrapped."""
    if _ERROR in block.column_names:
        return block
    try:
        with guarded_by(leases):
            table = step(block[_POSITION][0].as_py(), _unpacked(block))
    except (NloError, OSError) as error:
        table = _result(error, _ERROR)
    lists = {
        name: pa.ListArray.from_arrays([0, len(table)], table[name].combine_chunks()) for name in table.column_names
    }
    return pa.table({_POSITION: block[_POSITION]} | lists)


def _unpacked(block: pa.Table) -> pa.Table:
    return pa.table({name: block[name][0].values for name in block.column_names if name != _POSITION})


def _results(name: str, dataset: ray.data.Dataset) -> Results:
    dataset.set_name(name)
    for block in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for row in block.to_pylist():  # type: ignore[union-attr]
            if _ERROR in row:
                raise pickle.loads(row[_ERROR][0])
            yield row[_POSITION], pickle.loads(row[_RESULT][0])
