"""Running the training loop on a team of Ray Train workers."""

import signal
import tempfile
import threading
import uuid
from collections.abc import Callable

import ray
import ray.train
import ray.train.torch
import torch
from ray.train.torch import TorchConfig, TorchTrainer

from nlo_core.errors import NloError, RunFailedError
from nlo_core.events import Listener, Notice, ignore
from nlo_core.training.team import Team
from ray_jobs.capacity import Capacity, Layout
from ray_jobs.private import LOOPBACK
from ray_jobs.relay import relayed
from ray_jobs.rendezvous import FileRendezvous

Work = Callable[[Team, Listener], None]

_RESTARTS = 3


def on_workers(stage: str, work: Work, capacity: Capacity, listener: Listener) -> None:
    """After a lost worker or node, a new team goes on from the last checkpoint.

    Ray Train's own retries would also repeat a run that diverged or filled the disk, so they are off.
    """
    layout = capacity.for_training(stage)
    with relayed(listener) as send:
        for restart in range(_RESTARTS + 1):
            capacity.require(layout)
            try:
                return _fit(stage, work, layout, send)
            except ray.train.TrainingFailedError as error:
                causes = list(getattr(error, "worker_failures", {}).values())
                for cause in causes:
                    if isinstance(cause, NloError | OSError):
                        raise cause from None
                    if isinstance(cause, torch.OutOfMemoryError):
                        raise RunFailedError(
                            f"The GPU ran out of memory. Lower {stage}.batch_size."
                        ) from error
                reason = str(error).strip().rpartition("\n")[2]
                if restart == _RESTARTS:
                    raise RunFailedError(
                        f"Training the {stage} failed {restart + 1} times: {reason}"
                    ) from error
                listener(
                    Notice(
                        f"A worker of the {stage} was lost; starting again from the checkpoint.", warning=True
                    )
                )


def _fit(stage: str, work: Work, layout: Layout, send: Listener) -> None:
    def on_each_worker() -> None:
        context = ray.train.get_context()
        torch.set_num_threads(layout.threads)
        device = ray.train.torch.get_device() if layout.gpus else torch.device("cpu")
        team = Team(context.get_world_rank(), context.get_world_size(), device)
        work(team, send if team.leads else ignore)

    # The loop writes its own checkpoints, so Ray Train's storage holds only its bookkeeping.
    with tempfile.TemporaryDirectory(prefix="nlo-train-") as scratch:
        on_loopback = ray.util.get_node_ip_address() == LOOPBACK
        trainer = TorchTrainer(
            on_each_worker,
            torch_config=FileRendezvous(file=f"{scratch}/rendezvous") if on_loopback else TorchConfig(),
            scaling_config=ray.train.ScalingConfig(
                num_workers=layout.workers, use_gpu=bool(layout.gpus), resources_per_worker=layout.bundle
            ),
            run_config=ray.train.RunConfig(
                name=f"nlo-{stage}-{uuid.uuid4().hex[:8]}",
                storage_path=scratch,
                failure_config=ray.train.FailureConfig(max_failures=0, controller_failure_limit=0),
            ),
        )
        # `fit` takes over Ctrl-C for good, and answers it by ending its workers and exiting with 0.
        handler = signal.getsignal(signal.SIGINT)
        try:
            trainer.fit()
        except SystemExit as stop:
            if stop.code:
                raise
            raise KeyboardInterrupt from None
        finally:
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGINT, handler)
