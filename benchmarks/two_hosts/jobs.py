"""What the benchmark runs on a host. Each job takes its arguments as JSON, and prints its result as JSON."""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from benchmarks.speed.workload import Workload
from benchmarks.two_hosts.hosts import ADDRESSES
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.survey import Corpus
from nlo_core.events import Event, Finished, Notice, Started, ignore
from nlo_core.kernels.products import use_fastest_cpu_products
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.driver import Job
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.stages.components import new_objective
from nlo_core.settings.flat import Flat
from nlo_core.storage.location import Location
from nlo_core.training.checkpoints import CheckpointWriter
from nlo_core.training.loop import train
from nlo_core.training.workers import WorkerGroup
from ray_jobs.destination import Destination
from ray_jobs.session import on_ray


def decoder(workload: Workload, changes: Flat, rank: int, size: int, scratch: str) -> dict[str, float]:
    """Train the `cpu` preset's decoder in the product's loop, with no Ray. Returns its seconds and its lowest loss."""
    if size > 1:
        dist.init_process_group("gloo", store=dist.FileStore(f"{scratch}/meet", size), rank=rank, world_size=size)
    workers, stage = WorkerGroup(rank, size), workload.plan_for(changes).decoder
    objective = new_objective(stage, workers)
    workers.barrier()
    began = time.monotonic()
    curve = train(stage.name, objective, workers, CheckpointWriter(Location.parse(scratch)), ignore)
    losses = [point["valid_loss"] for point in curve if "valid_loss" in point]
    return {"seconds": time.monotonic() - began, "loss": min(losses, default=0)}


def whole_run(workload: Workload, changes: Flat) -> dict[str, float]:
    """The seconds from the first network's start to the last one's end, on the Ray cluster."""
    moments: list[float] = []

    def listener(event: Event) -> None:
        if isinstance(event, Notice):
            print(event.text, file=sys.stderr)
        elif isinstance(event, Started | Finished) and event.stage in networks:
            moments.append(time.monotonic())

    with tempfile.TemporaryDirectory() as scratch:
        folder, corpus = RunFolder(Location.parse(scratch) / "run"), Corpus(Source(*workload.files))
        job = Job(workload.plan_for(changes, "demo", Path(folder.stages.path)), folder, corpus)
        networks, destination = (
            {stage.name for stage in job.networks()},
            Destination(folder, "", f"{ADDRESSES[0]}:6379"),
        )
        with folder.locked(), on_ray(destination, job, listener) as runner:
            Builder(runner, listener, corpus).build(job.stages())
    return {"seconds": moments[-1] - moments[0]}


if __name__ == "__main__":
    name, files, cache, *arguments = json.loads(sys.argv[1])
    jobs: dict[str, Any] = {"decoder": decoder, "whole_run": whole_run}
    workload = Workload(files, Path(cache), torch.device("cpu"))
    use_fastest_cpu_products()
    print(json.dumps(jobs[name](workload, *arguments)))
