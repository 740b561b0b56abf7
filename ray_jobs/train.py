"""Training one network on Ray Train: one `TorchTrainer.fit`, which is named after the stage.

Ray Train starts the workers again when one is lost, and the training loop then goes on from its own last checkpoint.
`ray.train.report` does not suit a progress bar: it makes every worker wait for the controller's next poll, and reaches
the driver only when the `fit` ends. So the workers send their events through a small actor.
"""

import math
import sys
import threading
import time
import traceback
import uuid
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nlo_core.errors import NloError, last_line
from nlo_core.events import Event, Listener, Notice, ignore
from nlo_core.kernels.devices import assigned_device
from nlo_core.kernels.memory import collect_garbage_less_often
from nlo_core.pipeline.runner import TrainingWork
from nlo_core.storage.lease import Lease, guarded_by, held_leases
from nlo_core.storage.scratch import scratch_folder
from nlo_core.training.workers import WorkerGroup
from ray_jobs.capacity import RETRIES, Layout
from ray_jobs.inbox import Inbox
from ray_jobs.private import LOOPBACK
from ray_jobs.rendezvous import Rendezvous

_START_SECONDS = 60
"""How long Ray Train waits for room for its workers before it counts a failure and tries again."""
_ABORT_SECONDS = 10


def fit(stage: str, work: TrainingWork, layout: Layout, wait_seconds: float, listener: Listener) -> None:
    """Run `work` on a group of workers. An error with a message for the user is raised as it is, and not retried."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    actor: Any = ray.remote(Inbox)
    inbox, leases = actor.options(num_cpus=0, scheduling_strategy=here).remote(), held_leases()
    failures: list[Exception] = []
    # The loop writes its own checkpoints, so Ray Train's storage holds only its bookkeeping.
    with scratch_folder() as scratch:
        trainer = ray.train.torch.TorchTrainer(
            lambda: _on_worker(work, layout, inbox, leases),
            torch_config=Rendezvous(folder=scratch if ray.util.get_node_ip_address() == LOOPBACK else None),
            scaling_config=ray.train.ScalingConfig(
                num_workers=layout.workers, use_gpu=bool(layout.gpus), resources_per_worker=layout.bundle
            ),
            run_config=ray.train.RunConfig(
                name=f"{stage}-{uuid.uuid4().hex[:8]}",
                storage_path=scratch,
                callbacks=[_ReportFailures(inbox)],  # type: ignore[list-item]
                failure_config=ray.train.FailureConfig(  # type: ignore[call-arg]
                    max_failures=RETRIES, controller_failure_limit=math.ceil(wait_seconds / _START_SECONDS)
                ),
            ),
        )

        def run() -> None:
            try:
                trainer.fit()
            except Exception as error:
                failures.append(error)
            inbox.put.remote(None)  # the last message

        # On the main thread, `fit` would take Ctrl-C over and exit with 0.
        (fitting := threading.Thread(target=run, daemon=True)).start()
        try:
            while (message := ray.get(inbox.take.remote())) is not None:
                listener(message)
        except BaseException:
            _abort(fitting)
            raise
    if error := ray.get(inbox.error.remote()) or next(iter(failures), None):
        raise error


def _abort(fitting: threading.Thread) -> None:
    """End the thread that is in `fit`. If it still waited when Ray shuts down, Ray could exit with no clean-up.

    Killing Ray Train's controller makes `fit` raise. Ray Train gives out no handle to it, so that comes from the
    thread's stack, where it appears once `fit` has got so far.
    """
    deadline = time.monotonic() + _ABORT_SECONDS
    while (top := sys._current_frames().get(fitting.ident or 0)) and time.monotonic() < deadline:
        for frame, _ in traceback.walk_stack(top):
            if isinstance(controller := frame.f_locals.get("controller"), ray.actor.ActorHandle):
                ray.kill(controller)
        fitting.join(timeout=0.5)


class _ReportFailures(ray.train.UserCallback):
    """Tells the user when Ray Train starts the workers again. It runs in Ray Train's controller."""

    def __init__(self, inbox: Any) -> None:
        self._inbox = inbox

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        reason = last_line(next(iter(worker_exceptions.values())))
        self._inbox.put.remote(Notice(f"A worker failed ({reason}). Going on from the last checkpoint.", warning=True))


def _on_worker(work: TrainingWork, layout: Layout, inbox: Any, leases: list[Lease]) -> None:
    if ray.get(inbox.error.remote()):  # Ray Train has started the workers again after an error that would recur
        return
    collect_garbage_less_often()
    torch.set_num_threads(layout.threads)

    def send(event: Event) -> None:
        inbox.put.remote(event)

    try:
        if (device := assigned_device(layout.gpus)).type == "cuda":
            device = ray.train.torch.get_device()  # workers on one node see one another's GPUs
            torch.cuda.set_device(device)
        workers = WorkerGroup(ray.train.get_context().get_world_rank(), layout.workers, device)
        with guarded_by(leases):
            work(workers, send if workers.is_leader else ignore)
    except (NloError, OSError) as error:
        ray.get(inbox.fail.remote(error))
        if layout.workers > 1:  # the others are waiting for this one, and Ray Train ends them only if it raises
            raise
    ray.get(inbox.error.remote())  # an actor's calls run in order, so every event has arrived once this returns
