"""A team of Ray Train workers that trains one network after another.

A `fit` starts five processes that import Ray, two of them torch as well, which takes as long as a small network's
training. So the workers of one `fit` stay on and take orders from a desk, which also carries their events back.
Neither the desk nor Ray Train's controller imports torch.
"""

import itertools
import tempfile
import threading
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import ray
import ray.train
from ray import cloudpickle
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nlo_core.errors import NloError
from nlo_core.events import Event, Listener, Notice, ignore
from ray_jobs.capacity import Layout
from ray_jobs.private import LOOPBACK
from ray_jobs.rendezvous import FileRendezvous

if TYPE_CHECKING:
    from nlo_core.training.team import Team

Work = Callable[["Team", Listener], None]

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class _Order:
    stage: str
    work: bytes
    layout: Layout


@dataclass(frozen=True)
class _Done:
    """One worker's part of an order."""


@dataclass(frozen=True)
class _Ended:
    """The `fit`."""

    error: Exception | None


_DISMISSAL = _Order("", b"", Layout(0, 1, 0))


class Crew:
    def __init__(self, layout: Layout, reserves: bool) -> None:
        """Returns while the workers are starting. Unless it `reserves`, Ray may give their CPUs to other work."""
        self.layout, self.reserves = layout, reserves
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        desk: Any = ray.remote(Desk)
        self._desk = desk.options(num_cpus=0, scheduling_strategy=here).remote()
        # The loop writes its own checkpoints, so Ray Train's storage holds only its bookkeeping.
        self._scratch = tempfile.TemporaryDirectory(prefix="nlo-train-", ignore_cleanup_errors=True)
        self._desk.start.remote(layout, layout.bundle if reserves else {"CPU": 0, "memory": 2**20}, self._scratch.name)

    def suits(self, layout: Layout) -> bool:
        """The whole crew can train, or its leader alone, unless that would hold idle workers' resources."""
        return layout == self.layout or (not self.reserves and layout.workers in (1, self.layout.workers))

    def train(self, stage: str, work: Work, layout: Layout, listener: Listener) -> None:
        """An error ends the crew. One with a message for the user is raised as it is, and any other is Ray's."""
        self._desk.post.remote(_Order(stage, cloudpickle.dumps(work), layout))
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

    def dismiss(self) -> None:
        """Returns once Ray Train has given the workers' resources back."""
        try:
            self._desk.post.remote(_DISMISSAL)
            while not any(isinstance(message, _Ended) for message in self._collect()):
                pass
        finally:
            self.abandon()

    def abandon(self) -> None:
        """The desk owns the `fit`, so any workers end with it."""
        ray.kill(self._desk)
        self._scratch.cleanup()

    def _collect(self) -> list[Event | _Done | _Ended]:
        time.sleep(_POLL_SECONDS)
        messages: list[Event | _Done | _Ended] = ray.get(self._desk.take.remote())
        return messages


class Desk:
    """An actor. Sending it an event never makes training wait, as `ray.train.report` would."""

    def __init__(self) -> None:
        self._orders: list[_Order] = []
        self._messages: list[Event | _Done | _Ended] = []

    def start(self, layout: Layout, resources: dict[str, float], scratch: str) -> None:
        desk = ray.get_runtime_context().current_actor
        threading.Thread(target=self._fit, args=(desk, layout, resources, scratch), daemon=True).start()

    def post(self, order: _Order) -> None:
        self._orders.append(order)

    def order(self, number: int) -> _Order | None:
        return self._orders[number] if number < len(self._orders) else None

    def put(self, message: Event | _Done | _Ended) -> None:
        self._messages.append(message)

    def take(self) -> list[Event | _Done | _Ended]:
        messages, self._messages = self._messages, []
        return messages

    def _fit(self, desk: Any, layout: Layout, resources: dict[str, float], scratch: str) -> None:
        failure = None
        try:
            DataParallelTrainer(
                lambda: _serve(desk),
                backend_config=_rendezvous(scratch),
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
            causes = error.worker_failures.values() if isinstance(error, ray.train.WorkerGroupError) else ()
            failure = next((cause for cause in causes if isinstance(cause, NloError | OSError)), error)
        desk.put.remote(_Ended(failure))


def _rendezvous(scratch: str) -> Any:
    if ray.util.get_node_ip_address() == LOOPBACK:
        return FileRendezvous(f"{scratch}/rendezvous")
    from ray.train.torch import TorchConfig

    return TorchConfig()


def _serve(desk: Any) -> None:
    """A worker's life."""
    import ray.train.torch
    import torch

    from nlo_core.devices import gpu_count
    from nlo_core.training.team import Team

    def send(event: Event) -> None:
        desk.put.remote(event)

    rank = ray.train.get_context().get_world_rank()
    for number in itertools.count():
        while (order := ray.get(desk.order.remote(number))) is None:
            time.sleep(_POLL_SECONDS)
        if order == _DISMISSAL:
            return
        if rank >= order.layout.workers:
            continue
        torch.set_num_threads(order.layout.threads)
        device = ray.train.torch.get_device() if order.layout.gpus and gpu_count() else torch.device("cpu")
        if device.type == "cuda":
            torch.cuda.set_device(device)
        elif order.layout.gpus:
            text = f"PyTorch cannot use the GPU that Ray gave it, so the {order.stage} trains on a CPU."
            send(Notice(text, warning=True))
        team = Team(rank, order.layout.workers, device)
        cloudpickle.loads(order.work)(team, send if team.leads else ignore)
        desk.put.remote(_Done())
