"""`nlo train` and `nlo evaluate`."""

import re
from contextlib import nullcontext
from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from nlo_core.errors import NloError, RunFailedError
from nlo_core.settings.flat import parse_assignments
from ray_jobs.cli import options


def train(
    training: options.Training,
    reading: options.Reading,
    no_ray: Annotated[bool, Option("--no-ray", help="Train in this process. A small run starts sooner.")] = False,
    seeds: Annotated[
        str | None, Option(metavar="A,B", help="Train a replicate under each seed, and report means and intervals.")
    ] = None,
    sentences: Annotated[
        int | None, Option(metavar="N", help="With --dry-run: plan for N sentences, like those of any CORPUS.")
    ] = None,
    hardware: Annotated[
        str | None, Option(metavar="NAME", help="With --dry-run: plan for 4xA10G, say, or 2x8xH100 for two nodes.")
    ] = None,
) -> None:
    """Train, score and log a sentence generator.

    The same command again resumes a stopped run, and a changed setting recomputes only what depends on it.
    """
    from nlo_core.corpus.reading.source import DEMO
    from nlo_core.terminal import Terminal
    from ray_jobs.cli.plan import dry_run, imagined
    from ray_jobs.cli.request import read_options

    if (sentences is not None or hardware) and not training.dry_run:
        raise NloError("--sentences and --hardware describe a run that is only planned. Add --dry-run.")
    if no_ray:
        if training.address or (training.workers or 1) > 1:
            raise NloError("--no-ray trains in this one process. Leave out --address and --workers, or --no-ray.")
        training = replace(training, address="local")  # whatever RAY_ADDRESS says
    terminal = Terminal()
    has_text = bool(training.corpus or training.vectors or sentences is None)
    request, destination = read_options(training if has_text else replace(training, corpus=[DEMO]), reading)
    request = replace(request, seeds=_parse_seeds(seeds))
    for key, count in request.assignments.items():
        if no_ray and key.startswith("compute.") and key.endswith("workers") and count not in (None, 1):
            raise NloError(f"--no-ray trains in this one process. Leave out {key}, or --no-ray.")
    if training.dry_run or training.print_settings:
        request = imagined(replace(request, has_text=has_text), sentences, hardware)
        dry_run(request, destination, training, not no_ray, terminal)
        return
    job = request.job(terminal)
    from ray_jobs.cli.summary import print_json, print_results
    from ray_jobs.tracking.job import require_registered
    from ray_jobs.training import run_training

    metrics, logged = run_training(job, destination, terminal, training.register, use_ray=not no_ray)
    (print_json if training.as_json else print_results)(metrics, job, logged)
    require_registered(training.register, logged)


def _parse_seeds(text: str | None) -> list[int]:
    if text is not None and not re.fullmatch(r"\s*[0-9]{1,10}([\s,]+[0-9]{1,10})*[\s,]*", text):
        raise NloError(f"--seeds takes whole numbers with commas between them, such as 0,1,2; got {text!r}.")
    return [int(seed) for seed in re.findall("[0-9]+", text or "")]


def evaluate(
    run: Annotated[str, Argument(metavar="RUN", help="A run folder.", callback=options.model_folder)],
    reading: options.Reading,
    reference: Annotated[
        str | None, Option(metavar="FILE", help="Score on this text, and leave the run's own report as it is.")
    ] = None,
    assignments: options.Assignments = None,
    tracking_uri: options.TrackingUri = None,
    as_json: options.Json = False,
) -> None:
    """Score a trained run, rewrite its report, and log it to MLflow.

    Starts no Ray. Scores are reused unless --set changes an evaluation setting, or --reference names other text.
    """
    from nlo_core.events import Notice
    from nlo_core.kernels.devices import gpu_count, pick_device
    from nlo_core.pipeline.driver import drive
    from nlo_core.pipeline.reference_job import ReferenceJob
    from nlo_core.pipeline.replicated_job import job_for
    from nlo_core.pipeline.run_folder import RunFolder
    from nlo_core.pipeline.runner import LocalRunner
    from nlo_core.pipeline.unused import refuse_unused
    from nlo_core.storage.location import Location
    from nlo_core.terminal import Terminal
    from ray_jobs.tracking.store import store_uri

    if reference is None and reading != options.Reading():
        raise NloError("The options for reading a file go with --reference FILE.")
    folder, overrides = RunFolder(Location.parse(run)), parse_assignments(assignments or [])
    plan, tracking = folder.plan(overrides), folder.tracking()
    for key in overrides:
        if not key.startswith(("evaluation.", "compute.")):
            raise NloError(f"{key} is a training setting. Change it with `nlo train`.")
    refuse_unused(overrides, plan, plan.used_settings(), folder)
    job = job_for(plan, folder, None, False, [] if reference else folder.stored_seeds())
    if folder.replaced_parts(plan) or not all(stage.finished() for stage in job.stages()):
        raise NloError(f"{folder.root} lacks finished stages for its settings. Repeat its `nlo train` command.")
    uri = store_uri(tracking_uri, tracking.uri if tracking else None)
    job = ReferenceJob(plan, folder, reading.source(reference)) if reference else job
    from ray_jobs.cli.summary import print_json, print_results
    from ray_jobs.tracking.replicates import tracker_for

    with Terminal() as terminal:
        if plan.settings.compute.device == "cuda" and not gpu_count() and not job.finished():
            advice = "To score on a cluster's GPUs, repeat the run's `nlo train` command with the new settings."
            terminal(Notice(f"compute.device is cuda, but this machine has no GPU, so its CPU scores. {advice}", True))
        device = pick_device("cpu" if plan.settings.compute.device == "cpu" else "auto")
        tracker = tracker_for(uri, job, terminal)
        metrics = drive(job, lambda _, listener: nullcontext(LocalRunner(device, listener)), terminal, tracker)
    (print_json if as_json else print_results)(metrics, job, tracker.logged_run())
    if tracker.logged_run() is None:
        raise RunFailedError("The report is written, but the results were not logged to MLflow.")
