"""Starting Ray for a job, and laying the job out on it before any work."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from nlo_core.events import Connected, Listener, Notice, Started
from nlo_core.kernels.devices import pick_device
from nlo_core.pipeline.driver import Job
from nlo_core.pipeline.memory import check_memory
from nlo_core.pipeline.planning.estimates import Estimator
from nlo_core.pipeline.planning.hardware import Hardware
from nlo_core.pipeline.planning.layouts import Planner
from nlo_core.pipeline.planning.sizes import SizeEstimator
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.schedule import Schedule
from nlo_core.pipeline.stage import Stage
from nlo_core.settings.key import digest
from ray_jobs.destination import Destination
from ray_jobs.system_metrics import sampling_other_nodes

if TYPE_CHECKING:
    from ray_jobs.runner import RayRunner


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
        schedule = _schedule(job, capacity.hardware(), listener)
        layouts = [(stage.name, schedule.layouts[stage.key]) for stage in job.networks() if not stage.finished()]
        for layout in {layout for _, layout in layouts}:
            if not (capacity.can_grow and layout.gpus):  # GPU nodes would idle while the corpus is being read
                capacity.require(layout)
        where = f"the Ray cluster at {address}" if address else "a private Ray on this machine"
        listener(Notice(f"Running on {where}" + "".join(f"\n  {name}: {how}" for name, how in dict.fromkeys(layouts))))
        (check_nodes := partial(destination.check_shared, job.plan))()
        with sampling_other_nodes(listener):
            yield RayRunner(capacity, listener, schedule=schedule, check_nodes=check_nodes)


def _schedule(job: Job, hardware: Hardware, listener: Listener) -> Schedule:
    """Plan the job's unfinished stages. A stopped run on the same hardware keeps its layouts, and so its rounding."""
    if all(stage.finished() for stage in job.networks()):
        return Schedule(hardware.devices)
    estimator = Estimator(SizeEstimator(job.corpus)(job.plan), hardware)
    planner = Planner([stage for stage in job.stages() if not stage.finished()], estimator)
    layout_settings = job.plan.settings.compute.in_effect(without={"wait_seconds", "checkpoint_seconds", "actors"})
    record, cluster = job.folder.record(), digest([hardware.device.name, hardware.nodes, layout_settings])
    schedule = planner.schedule(record.layouts if record.cluster == cluster else None)
    job.folder.update(cluster=cluster, layouts=dict(schedule.layouts))
    for warning in planner.warnings(schedule):
        listener(Notice(warning, warning=True))
    return schedule


def laying_out(job: Job, runner: Runner, stages: Sequence[Stage]) -> Runner:
    """The job's runner on Ray, with a schedule for stages that were not known when it was opened."""
    on_cluster = cast("RayRunner", runner)
    estimator = Estimator(SizeEstimator(job.corpus)(job.plan), on_cluster.capacity.hardware())
    return replace(on_cluster, schedule=Planner(stages, estimator).schedule())


def _job_id() -> str:
    """The id that `ray job` commands take: the submission's under `ray job submit`, and else the driver's."""
    import ray

    metadata = json.loads(os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")).get("metadata") or {}
    return str(metadata.get("job_submission_id") or ray.get_runtime_context().get_job_id())
