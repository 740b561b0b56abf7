"""Work that is no table of rows, on plain Ray: tasks for what is light, and a pool of actors for what needs a model.

Splitting a shard and scoring a system are such work. This module imports no torch, so its tasks start quickly.
"""

import copy
import itertools
from collections import deque
from collections.abc import Callable, Generator, Sequence
from typing import Any

import ray

from nlo_core.pipeline.schedule import Layout
from nlo_core.settings.outside import AllowedComponents
from nlo_core.storage.lease import Lease, guarded_by, held_leases
from ray_jobs.capacity import RETRIES, total
from ray_jobs.relay import USERS_ERRORS

Results = Generator[tuple[int, Any], None, None]
"""Each item's position and result, as they finish."""
_TASKS_A_CPU = 4
"""How many tasks are submitted at once. Thousands would make an autoscaler start every node that it may."""


def on_tasks(name: str, work: Callable[[Any], Any], items: Sequence[Any]) -> Results:
    """Call `work` on each item, in a task that Ray's dashboard shows under `name`."""
    task = ray.remote(_call).options(name=name, num_cpus=1, max_retries=RETRIES)
    shared_work, leases = ray.put(work), ray.put(held_leases())
    calls = (task.remote(shared_work, item, leases) for item in items)
    pending = deque(itertools.islice(calls, _TASKS_A_CPU * max(1, total("CPU"))))
    try:
        for position in range(len(items)):
            result = _result(pending.popleft())
            pending.extend(itertools.islice(calls, 1))
            yield position, result
    finally:
        for unfinished in pending:
            ray.cancel(unfinished)


def on_actors(name: str, set_up: Callable[..., Any], items: Sequence[Any], layout: Layout, actors: int) -> Results:
    """Give each item to whichever actor is free. An actor that the cluster has no room for yet holds nothing up.

    Ray's `ActorPool` would give items to such an actor, and to one that has died.
    """
    actor_class: Any = ray.remote(type(name, (ModelActor,), {}))  # the dashboard shows the class's name
    resources = {"num_cpus": layout.threads, "num_gpus": layout.gpus, "memory": layout.memory or None}
    waiting, losses = deque(range(len(items))), 0
    calls: dict[ray.ObjectRef[Any], tuple[Any, int | None]] = {}

    def start_actor() -> None:
        actor = actor_class.options(**resources).remote(set_up, layout, held_leases(), AllowedComponents())
        calls[actor.ready.remote()] = actor, None

    try:
        for _ in range(actors):
            start_actor()
        while waiting or any(position is not None for _, position in calls.values()):
            (finished,), _ = ray.wait(list(calls))
            actor, position = calls[finished]
            try:
                result = _result(finished)
            except (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError):
                if (losses := losses + 1) > RETRIES:
                    raise
                waiting += [] if position is None else [position]
                del calls[finished]
                start_actor()
                continue
            del calls[finished]
            if waiting:
                following = waiting.popleft()
                calls[actor.work.remote(items[following])] = actor, following
            else:
                ray.kill(actor)  # which frees its GPU
            if position is not None:
                yield position, result
    finally:
        for actor, _ in calls.values():
            ray.kill(actor)


class ModelActor:
    """Loads a model once, and works on items with it."""

    def __init__(self, set_up: Callable[..., Any], layout: Layout, leases: list[Lease], _: AllowedComponents) -> None:
        """The last argument does its work as it is unpickled: `set_up` may then load a part that needs outside code."""
        self._set_up, self._layout, self._leases = set_up, layout, leases
        self._work: Callable[[Any], Any] | None = None

    def ready(self) -> None:
        """Return as soon as the actor is running."""

    def work(self, item: Any) -> Any:
        if self._work is None:  # not in the constructor, whose errors Ray reports as a dead actor
            import torch

            from nlo_core.kernels.devices import assigned_device

            torch.set_num_threads(self._layout.threads)
            device = assigned_device(self._layout.gpus)
            if 0 < self._layout.gpus < 1:
                torch.cuda.set_per_process_memory_fraction(self._layout.gpus)
            self._work = self._set_up(device)
        return _call(self._work, item, self._leases)


def _call(work: Callable[[Any], Any], item: Any, leases: list[Lease]) -> Any:
    with guarded_by(leases):
        return work(item)


def _result(call: "ray.ObjectRef[Any]") -> Any:
    """The call's result, or the user's error that it raised. An array is copied out of Ray's read-only memory."""
    try:
        return copy.deepcopy(ray.get(call))
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, USERS_ERRORS):
            raise error.cause from None
        raise
