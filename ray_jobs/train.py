"""Running the training loop on a team of Ray Train workers."""

import tempfile
import uuid
from collections.abc import Callable
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray.train.torch import TorchConfig, TorchTrainer

from nlo_core.devices import gpu_count
from nlo_core.errors import NloError
from nlo_core.events import Listener, Notice, ignore
from nlo_core.training.team import Team
from ray_jobs.capacity import Layout
from ray_jobs.private import LOOPBACK
from ray_jobs.relay import relayed
from ray_jobs.rendezvous import FileRendezvous

Work = Callable[[Team, Listener], None]


class _Trainer(TorchTrainer):
    def _register_sigint_handler(self, controller: object) -> None:
        """Leave Ctrl-C alone. Ray Train's handler ends the process on the spot, with locks held and no clean-up."""


def on_workers(stage: str, work: Work, layout: Layout, listener: Listener) -> None:
    """An error that has a message for the user is raised as it is. Any other is Ray's `TrainingFailedError`."""
    with relayed(listener) as send:
        try:
            _fit(stage, work, layout, send)
        except ray.train.WorkerGroupError as error:
            for cause in error.worker_failures.values():
                if isinstance(cause, NloError | OSError):
                    raise cause from None
            raise


def _fit(stage: str, work: Work, layout: Layout, send: Listener) -> None:
    def on_each_worker() -> None:
        context = ray.train.get_context()
        torch.set_num_threads(layout.threads)
        device = ray.train.torch.get_device() if layout.gpus and gpu_count() else torch.device("cpu")
        if device.type == "cuda":
            torch.cuda.set_device(device)
        elif layout.gpus:
            send(Notice(f"PyTorch cannot use the GPU that Ray gave it, so the {stage} trains on a CPU.", warning=True))
        team = Team(context.get_world_rank(), context.get_world_size(), device)
        work(team, send if team.leads else ignore)

    # The loop writes its own checkpoints, so Ray Train's storage holds only its bookkeeping.
    with tempfile.TemporaryDirectory(prefix="nlo-train-") as scratch:
        on_loopback = ray.util.get_node_ip_address() == LOOPBACK
        meeting: Any = FileRendezvous(f"{scratch}/rendezvous") if on_loopback else TorchConfig()
        trainer = _Trainer(
            on_each_worker,
            torch_config=meeting,
            scaling_config=ray.train.ScalingConfig(
                num_workers=layout.workers, use_gpu=bool(layout.gpus), resources_per_worker=layout.bundle
            ),
            run_config=ray.train.RunConfig(
                name=f"nlo-{stage}-{uuid.uuid4().hex[:8]}",
                storage_path=scratch,
                failure_config=ray.train.FailureConfig(max_failures=0, controller_failure_limit=0),  # type: ignore[call-arg]
            ),
        )
        trainer.fit()
