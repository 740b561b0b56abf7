"""A pool of Ray Train workers that trains one network after another.

A `fit` starts five processes that import Ray, two of them torch as well, which takes as long as a small network's
training. On a cluster it also waits for its nodes anew. So one `fit` serves all of a run's networks.

Ray Train has no means for that. It gives a worker its configuration once, at the start, and a later network's inputs
do not exist then. Nor does `ray.train.report` suit progress: it makes every worker wait for the controller's next
poll, and its results reach the driver only when the `fit` ends. So the workers await their tasks from a dispatcher
actor, which also carries their events to the driver. Neither it nor Ray Train's controller imports torch.
"""

import asyncio
import itertools
import threading
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from ray import cloudpickle
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nlo_core.errors import NloError
from nlo_core.events import Event, Listener, Notice, ignore
from nlo_core.kernels.memory import collect_garbage_less_often
from nlo_core.storage.scratch import scratch_folder
from ray_jobs.capacity import Layout
from ray_jobs.private import LOOPBACK
from ray_jobs.rendezvous import Rendezvous

if TYPE_CHECKING:
    from nlo_core.training.workers import WorkerGroup

Work = Callable[["WorkerGroup", Listener], None]


@dataclass(frozen=True)
class _Task:
    stage: str
    work: bytes
    layout: Layout


@dataclass(frozen=True)
class _Done:
    """One worker has finished the task."""


@dataclass(frozen=True)
class _Ended:
    """The `fit` has returned, or failed."""

    error: Exception | None


_STOP = _Task("", b"", Layout(0, 1, 0))


class TrainerPool:
    def __init__(self, layout: Layout, reserves: bool) -> None:
        """Returns while the workers are starting. Unless it `reserves`, Ray may give their CPUs to other work."""
        self.layout, self.reserves = layout, reserves
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        dispatcher: Any = ray.remote(Dispatcher)
        self._dispatcher = dispatcher.options(num_cpus=0, scheduling_strategy=here).remote()
        # The loop writes its own checkpoints, so Ray Train's storage holds only its bookkeeping.
        self._cleanup = ExitStack()
        scratch = self._cleanup.enter_context(scratch_folder())
        self._dispatcher.start.remote(layout, layout.bundle if reserves else {"CPU": 0, "memory": 2**20}, scratch)

    def suits(self, layout: Layout) -> bool:
        """The whole pool can train, or its leader alone, unless that would hold idle workers' resources."""
        return layout == self.layout or (not self.reserves and layout.workers in (1, self.layout.workers))

    def train(self, stage: str, work: Work, layout: Layout, listener: Listener) -> None:
        """An error ends the pool. One with a message for the user is raised as it is, and any other is Ray's."""
        self._dispatcher.submit.remote(_Task(stage, cloudpickle.dumps(work), layout))
        busy = layout.workers
        while busy:
            for message in self._collect():
                if isinstance(message, _Ended):
                    assert message.error is not None
                    raise message.error
                if isinstance(message, _Done):
                    busy -= 1
                else:
                    listener(message)

    def stop(self) -> None:
        """Returns once Ray Train has given the workers' resources back."""
        try:
            self._dispatcher.submit.remote(_STOP)
            while not any(isinstance(message, _Ended) for message in self._collect()):
                pass
        finally:
            self.kill()

    def kill(self) -> None:
        """The dispatcher owns the `fit`, so any workers end with it."""
        ray.kill(self._dispatcher)
        self._cleanup.close()

    def _collect(self) -> list[Event | _Done | _Ended]:
        messages: list[Event | _Done | _Ended] = ray.get(self._dispatcher.take.remote())
        return messages


class Dispatcher:
    """An asynchronous actor: a call that waits for something holds up no other."""

    def __init__(self) -> None:
        self._tasks: list[_Task] = []
        self._submitted = asyncio.Condition()
        self._messages = asyncio.Queue[Event | _Done | _Ended]()

    async def start(self, layout: Layout, resources: dict[str, float], scratch: str) -> None:
        dispatcher = ray.get_runtime_context().current_actor
        threading.Thread(target=self._fit, args=(dispatcher, layout, resources, scratch), daemon=True).start()

    async def submit(self, task: _Task) -> None:
        async with self._submitted:
            self._tasks.append(task)
            self._submitted.notify_all()

    async def task(self, number: int) -> _Task:
        async with self._submitted:
            await self._submitted.wait_for(lambda: number < len(self._tasks))
        return self._tasks[number]

    async def put(self, message: Event | _Done | _Ended) -> None:
        self._messages.put_nowait(message)

    async def take(self) -> list[Event | _Done | _Ended]:
        first = await self._messages.get()
        return [first, *(self._messages.get_nowait() for _ in range(self._messages.qsize()))]

    def _fit(self, dispatcher: Any, layout: Layout, resources: dict[str, float], scratch: str) -> None:
        failure, on_loopback = None, ray.util.get_node_ip_address() == LOOPBACK
        try:
            DataParallelTrainer(
                lambda: _run_tasks(dispatcher),
                backend_config=Rendezvous(f"{scratch}/rendezvous" if on_loopback else None),
                scaling_config=ray.train.ScalingConfig(
                    num_workers=layout.workers, use_gpu=bool(layout.gpus), resources_per_worker=resources
                ),
                run_config=ray.train.RunConfig(
                    name=f"nlo-{uuid.uuid4().hex[:8]}",
                    storage_path=scratch,
                    failure_config=ray.train.FailureConfig(max_failures=0, controller_failure_limit=0),  # type: ignore[call-arg]
                ),
            ).fit()
        except Exception as error:
            failure = error
        dispatcher.put.remote(_Ended(failure))


def _run_tasks(dispatcher: Any) -> None:
    """What each worker runs: every task in turn, until it is told to stop."""
    collect_garbage_less_often()
    import ray.train.torch
    import torch

    from nlo_core.kernels.devices import gpu_count
    from nlo_core.training.workers import WorkerGroup

    def send(event: Event) -> None:
        dispatcher.put.remote(event)

    rank = ray.train.get_context().get_world_rank()
    for number in itertools.count():
        if (task := ray.get(dispatcher.task.remote(number))) == _STOP:
            return
        if rank >= task.layout.workers:
            continue
        torch.set_num_threads(task.layout.threads)
        device = ray.train.torch.get_device() if task.layout.gpus and gpu_count() else torch.device("cpu")
        if device.type == "cuda":
            torch.cuda.set_device(device)
        elif task.layout.gpus:
            text = f"PyTorch cannot use the GPU that Ray gave it, so the {task.stage} trains on a CPU."
            send(Notice(text, warning=True))
        workers = WorkerGroup(rank, task.layout.workers, device)
        try:
            cloudpickle.loads(task.work)(workers, send if workers.is_leader else ignore)
        except (NloError, OSError) as error:  # each version of Ray Train wraps a worker's error in its own way
            ray.get(dispatcher.put.remote(_Ended(error)))
            raise
        dispatcher.put.remote(_Done())
