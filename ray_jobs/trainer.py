"""Training one network on Ray Train.

Each `fit` is a Ray Train run in the stage's folder of checkpoints, where `ray.train.Result.from_path` reads it. It has
a new name every time, because Ray's record of a run opens only under the version of Ray that wrote it. The loop finds
the latest checkpoint of any earlier run by itself.
"""

import os
import sys
import time
from concurrent.futures import Future
from typing import Any

import ray
import ray.train
import ray.train.torch
import torch
from ray.train import Checkpoint, CheckpointUploadMode

from nlo_core.events import Listener, Point, ignore
from nlo_core.kernels.devices import assigned_device
from nlo_core.kernels.memory import collect_garbage_less_often
from nlo_core.pipeline.runner import TrainingWork
from nlo_core.pipeline.schedule import Layout
from nlo_core.storage.location import Location
from nlo_core.storage.scratch import scratch_folder
from nlo_core.training.checkpoints import CheckpointWriter, Snapshot
from nlo_core.training.workers import WorkerGroup
from ray_jobs.capacity import RETRIES
from ray_jobs.private import LOOPBACK
from ray_jobs.relay import Relay, relayed_to
from ray_jobs.rendezvous import Rendezvous
from ray_jobs.worker_failures import ReportFailures

_RETENTION = "retention"
"""The metric by which Ray keeps checkpoints: the step, or more for the one that a longer run would carry on from."""
_ENVIRONMENT = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",  # the controller takes one report at each check, by default in 2 s
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "1",  # or Ray's dashboard would list no training runs
}


def fit(stage: str, work: TrainingWork, layout: Layout, checkpoints: Location, listener: Listener) -> None:
    """Run `work` on a group of workers. An error with a message for the user is raised as it is, and not retried."""
    for variable, value in _ENVIRONMENT.items():
        os.environ.setdefault(variable, value)
    name = f"{stage}-{time.strftime('%Y-%m-%d_%H-%M-%S')}"
    with scratch_folder() as scratch, relayed_to(listener) as relay:
        rendezvous = Rendezvous(folder=scratch if ray.util.get_node_ip_address() == LOOPBACK else None)
        _Trainer(
            lambda: _on_worker(work, layout, checkpoints, relay),
            torch_config=rendezvous,  # type: ignore[arg-type]
            scaling_config=ray.train.ScalingConfig(
                num_workers=layout.workers, use_gpu=bool(layout.gpus), resources_per_worker=layout.bundle
            ),
            run_config=ray.train.RunConfig(
                name=name,
                storage_path=checkpoints.path,
                storage_filesystem=checkpoints.filesystem,
                checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2, checkpoint_score_attribute=_RETENTION),
                failure_config=ray.train.FailureConfig(  # type: ignore[call-arg]
                    max_failures=RETRIES, controller_failure_limit=0
                ),
                callbacks=[ReportFailures(relay)],  # type: ignore[list-item]
            ),
        ).fit()


def found_no_room(error: Exception) -> bool:
    """Whether a run ended because its workers could not be started, and not because they failed at their work."""
    return isinstance(error, ray.train.ControllerError)


def _on_worker(work: TrainingWork, layout: Layout, checkpoints: Location, relay: Relay) -> None:
    collect_garbage_less_often()
    torch.set_num_threads(layout.threads)
    with relay.working():
        if (device := assigned_device(layout.gpus)).type == "cuda":
            device = ray.train.torch.get_device()  # workers on one node see one another's GPUs
            torch.cuda.set_device(device)
        workers = WorkerGroup(ray.train.get_context().get_world_rank(), layout.workers, device)
        work(workers, _ReportingWriter(checkpoints, relay), relay if workers.is_leader else ignore)


class _ReportingWriter(CheckpointWriter):
    """Reports each checkpoint and its metrics to Ray Train, which has it uploaded while training goes on."""

    def __init__(self, folder: Location, relay: Relay) -> None:
        super().__init__(folder)
        self._run, self._relay = folder / ray.train.get_context().get_experiment_name(), relay

    def start(self, snapshot: Snapshot | None, metrics: Point, lasting: bool) -> None:
        written = Future[None]()

        def upload(_: Checkpoint, name: str) -> Checkpoint:
            """Write from memory. Ray's own upload needs a local copy, and would neither heed the lock nor retry."""
            assert snapshot is not None
            try:
                with self._relay.working():
                    snapshot(self._run / name)
            finally:
                written.set_result(None)  # Ray Train raises an error of this thread by itself
            return _checkpoint(self._run / name)

        ray.train.report(
            metrics | {_RETENTION: sys.maxsize if lasting else metrics["step"]},
            checkpoint=snapshot and _checkpoint(self._run),
            checkpoint_upload_mode=CheckpointUploadMode.ASYNC,
            checkpoint_upload_fn=upload,
            delete_local_checkpoint_after_upload=False,
        )
        self._writing = written if snapshot else None

    def finish(self, part: Location | None, metrics: Point) -> None:
        """The run's last checkpoint is the trained network, so that `Result.checkpoint` is what a user expects."""

        def upload(_: Checkpoint, name: str) -> Checkpoint:
            assert part is not None
            part.copy_folder_to(self._run / name)
            return _checkpoint(self._run / name)

        ray.train.report(
            metrics | {_RETENTION: metrics["step"] + 1},
            checkpoint=part and _checkpoint(part),
            checkpoint_dir_name="trained",
            checkpoint_upload_fn=upload,
        )


def _checkpoint(folder: Location) -> Checkpoint:
    return Checkpoint(folder.path, folder.filesystem)


class _Trainer(ray.train.torch.TorchTrainer):
    """Leaves Ctrl-C to raise `KeyboardInterrupt`. The workers then end, as their relay has stopped listening."""

    def _register_sigint_handler(self, controller: Any) -> None:
        """Ray's handler ends the process on the spot, so the run's lock and its state in MLflow would be left."""
