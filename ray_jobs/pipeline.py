"""The main job: a corpus to a model, a report and an MLflow run."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from nlo_core.corpus.reading.source import describe_dropped
from nlo_core.corpus.survey import Corpus
from nlo_core.errors import NloError
from nlo_core.evaluation.report.run import Metrics
from nlo_core.events import Event, Listener, Notice, Started
from nlo_core.kernels.devices import gpu_count, pick_device
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.local import runner_without_ray
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder, Tracking
from nlo_core.pipeline.runner import LocalRunner, Runner
from nlo_core.pipeline.stage import Stage
from ray_jobs.cluster import connected
from ray_jobs.destination import Destination
from ray_jobs.tracking.training import Tracker

if TYPE_CHECKING:
    from ray_jobs.capacity import Capacity
    from ray_jobs.runner import RayRunner


@dataclass(frozen=True)
class Results:
    metrics: Metrics
    folder: RunFolder
    tracking: Tracking | None


def train(
    plan: Plan, corpus: Corpus, to: Destination, overwrite: bool, show: Listener, use_ray: bool = True
) -> Results:
    """Ray starts only if a stage is unfinished."""
    folder, tracker = to.folder, Tracker(to.uri, to.folder, plan, show)
    listener = both(show, tracker)
    with folder.locked(), ExitStack() as tracking:
        folder.check_overwrite(plan, overwrite)
        stages = fetch_pretrained(plan, show)
        with ExitStack() as cluster, ExitStack() as training:
            runner: Runner = LocalRunner(torch.device("cpu"))
            if not use_ray:
                runner = runner_without_ray(plan, listener)
            elif not plan.finished():
                networks = plan.networks()
                capacity = cluster.enter_context(on_cluster(plan, networks, to.address, show))
                to.check_shared(plan)
                runner = on_ray = ray_runner(capacity, listener)
                training.enter_context(on_ray.keeping_workers(networks))
            folder.begin(plan)
            tracking.enter_context(tracker.running())
            builder = Builder(plan, runner, listener, corpus)
            build(builder, stages)
            training.close()
            folder.publish_model(plan)
            builder.build(plan.evaluation)
        metrics = folder.publish_report(plan)
        return Results(metrics, folder, tracker.finish(metrics))


def evaluate(plan: Plan, folder: RunFolder, uri: str, show: Listener) -> Results:
    """Score a trained run in this process, and log it."""
    if folder.replaced_parts(plan) or not all(stage.finished() for stage in plan.training_stages()):
        raise NloError(f"{folder.root} lacks finished stages for its settings. Repeat its `nlo train` command.")
    runner = LocalRunner(pick_device("cpu" if plan.settings.compute.device == "cpu" else "auto"), show)
    if plan.settings.compute.device == "cuda" and not gpu_count() and not plan.evaluation.finished():
        advice = "To score on a cluster's GPUs, repeat the run's `nlo train` command with the new settings."
        show(Notice(f"compute.device is cuda, but this machine has no GPU, so its CPU scores. {advice}", warning=True))
    tracker = Tracker(uri, folder, plan, show)
    with folder.locked(), tracker.running():
        Builder(plan, runner, show).build(plan.evaluation)
        folder.publish_model(plan)
        metrics = folder.publish_report(plan)
        return Results(metrics, folder, tracker.finish(metrics))


def fetch_pretrained(plan: Plan, show: Listener) -> list[Stage]:
    """Copy pretrained models in before Ray starts, so that a wrong name fails early. Returns the other stages."""
    plan.check_installed()
    for stage in plan.downloads():
        Builder(plan, LocalRunner(torch.device("cpu")), show).build(stage)
    return plan.training_stages()[len(plan.downloads()) :]


@contextmanager
def on_cluster(plan: Plan, networks: Iterable[Stage], address: str | None, show: Listener) -> Iterator["Capacity"]:
    """Connect, and make sure before any work that every unfinished network's workers will fit."""
    show(Started("Start Ray"))
    with connected(address):
        from ray_jobs.capacity import Capacity

        capacity = Capacity(plan.settings, can_grow=address is not None, listener=show)
        layouts = {stage.name: capacity.for_training(stage.name) for stage in networks if not stage.finished()}
        for layout in set(layouts.values()):
            capacity.require(layout)
        where = f"the Ray cluster at {address}" if address else "a private Ray on this machine"
        show(Notice(f"Running on {where}" + "".join(f"\n  {name}: {how}" for name, how in layouts.items())))
        yield capacity


def ray_runner(capacity: "Capacity", listener: Listener) -> "RayRunner":
    from ray_jobs.runner import RayRunner

    on_this_machines_cpus = not (capacity.can_grow or capacity.uses_gpus() or capacity.compute.actors)
    return RayRunner(capacity, listener, starts_here=on_this_machines_cpus)


def build(builder: Builder, stages: Iterable[Stage]) -> None:
    for stage in stages:
        builder.build(stage)
        if stage is builder.plan.corpus:
            builder.listener(Notice(_describe_corpus(builder.plan)))


def both(first: Listener, second: Listener) -> Listener:
    def listener(event: Event) -> None:
        first(event)
        second(event)

    return listener


def _describe_corpus(plan: Plan) -> str:
    summary = plan.corpus.summary()
    kept, dropped = summary["sentences"], plan.survey.dropped | summary["dropped"]
    return (
        f"  {kept['train']:,} sentences for training, {kept['valid']:,} for validation, {kept['reference']:,} for "
        f"reference (duplicates kept: {'about ' * ('duplicates_estimated' in summary)}{summary['duplicates']:,})\n"
        f"  dropped {describe_dropped(dropped.items())}"
    )
