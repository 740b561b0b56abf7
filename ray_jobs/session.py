"""Starting Ray for a job, and making sure before any work that the job will fit on it."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager

from nlo_core.events import Connected, Listener, Notice, Started
from nlo_core.kernels.devices import pick_device
from nlo_core.pipeline.driver import Job
from nlo_core.pipeline.memory import check_memory
from nlo_core.pipeline.runner import Runner
from ray_jobs.destination import Destination
from ray_jobs.system_metrics import sampling_other_nodes


def check_local_memory(destination: Destination, job: Job) -> None:
    """If the job is to train on this machine's CPUs, refuse a network that its memory could not hold."""
    if destination.address is None and pick_device(job.plan.settings.compute.device).type == "cpu":
        check_memory(job.networks())


@contextmanager
def on_ray(destination: Destination, job: Job, listener: Listener) -> Iterator[Runner]:
    """Start or join Ray, and yield a runner on it. With `destination` bound, this is the driver's `OpenRunner`."""
    address, compute = destination.address, job.plan.settings.compute
    check_local_memory(destination, job)
    listener(Started("Start Ray"))
    with destination.connected():
        from ray_jobs.capacity import Capacity  # these import Ray, which reads its environment then
        from ray_jobs.runner import RayRunner

        listener(Connected(_job_id()))
        capacity = Capacity(compute, can_grow=address is not None, listener=listener)
        layouts = {
            stage.name: capacity.for_training(needs)
            for stage in job.networks()
            if not stage.finished() and (needs := stage.kind.training_needs(stage.settings))
        }
        for layout in set(layouts.values()):
            capacity.require(layout)
        where = f"the Ray cluster at {address}" if address else "a private Ray on this machine"
        listener(Notice(f"Running on {where}" + "".join(f"\n  {name}: {how}" for name, how in layouts.items())))
        destination.check_shared(job.plan)
        with sampling_other_nodes(listener):
            yield RayRunner(capacity, listener)


def _job_id() -> str:
    """The id that `ray job` commands take: the submission's under `ray job submit`, and else the driver's."""
    import ray

    metadata = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("metadata") or {}
    return str(metadata.get("job_submission_id") or ray.get_runtime_context().get_job_id())
