"""`--dry-run`: what a run would do, and the time, memory and disk that it would take."""

import json
from dataclasses import replace
from typing import Any

from nlo_core.corpus.survey import MIN_SENTENCES
from nlo_core.errors import NloError
from nlo_core.events import Listener, Notice, describe_seconds
from nlo_core.pipeline.driver import Job
from nlo_core.pipeline.planning.estimates import Estimator
from nlo_core.pipeline.planning.hardware import Hardware, named_hardware
from nlo_core.pipeline.planning.layouts import Planner
from nlo_core.pipeline.planning.sizes import ASSUMED_WORDS, SizeEstimator
from nlo_core.pipeline.request import TrainingRequest
from ray_jobs.cli.options import Training
from ray_jobs.cli.tables import print_table
from ray_jobs.destination import Destination
from ray_jobs.session import check_local_memory

_MOST_SENTENCES = 10**12


def imagined(request: TrainingRequest, sentences: int | None, hardware: str | None) -> TrainingRequest:
    """The request, for a corpus of another size and for hardware that the user does not have."""
    if sentences is not None and not MIN_SENTENCES <= sentences <= _MOST_SENTENCES:
        raise NloError(f"--sentences must be from {MIN_SENTENCES} to {_MOST_SENTENCES:,}; got {sentences:,}.")
    if hardware is None:
        return replace(request, sentences=sentences)
    named = named_hardware(hardware)
    gpus = named.devices if named.device.is_gpu else 0
    return replace(request, sentences=sentences, count_gpus=lambda: (hardware, gpus), hardware=lambda compute: named)


def dry_run(
    request: TrainingRequest, destination: Destination, training: Training, on_ray: bool, show: Listener
) -> None:
    """Print the plan, or else the settings. Nothing is written."""
    job = request.job(show)
    job.plan.check_needs()
    compute = job.plan.settings.compute
    if compute.device != "cuda" and request.hardware == destination.hardware:  # other hardware may be larger
        check_local_memory(destination, job)
    if training.print_settings and not training.as_json:
        print(job.plan.settings.to_yaml())
    else:
        print_plan(job, forecast(job, request.hardware(compute), on_ray, request.has_text, show), training.as_json)


def forecast(job: Job, hardware: Hardware, on_ray: bool, has_text: bool, listener: Listener) -> dict[str, Any]:
    """The plan of a job's unfinished stages, as JSON. Without `has_text`, its corpus only stands in for another."""
    plan = job.plan
    sizes = SizeEstimator(job.corpus if has_text else None)(plan)
    estimator = Estimator(sizes, hardware, on_ray)
    planner = Planner([stage for stage in job.named_stages().values() if not stage.finished()], estimator)
    names = {stage.key: name for name, stage in job.named_stages().items()}
    as_the_run = Planner(planner.stages, Estimator(sizes, hardware.at_nominal_speed(), on_ray))
    schedule = as_the_run.schedule() if on_ray else planner.in_one_process()
    for warning in planner.warnings(schedule):
        listener(Notice(warning, warning=True))
    slots, stages = planner.play(schedule), list[dict[str, Any]]()
    for stage in planner.stages:
        slot = slots[stage.key]
        estimate, layout = slot.estimate, schedule.layouts.get(stage.key)
        pool = f"a pool on {slot.devices} {'GPU' if hardware.device.is_gpu else 'CPU'}{'s' * (slot.devices > 1)}"
        on_cpus = hardware.device.is_gpu and stage.name in ("corpus", "tokens")
        stages.append(
            {
                "stage": names[stage.key],
                "steps": estimate.steps or None,
                "workers": str(layout) if layout else "the driver" if not slot.devices else "CPUs" if on_cpus else pool,
                "memory": round(estimate.memory),
                "disk": round(estimate.disk),
                "start": round(slot.start),
                "seconds": round(estimate.seconds) if estimate.is_known else None,
            }
        )
    return {
        "hardware": str(hardware),
        "sentences": sizes.sentences,
        "stages": stages,
        "memory": max((stage["memory"] for stage in stages), default=0),
        "disk": sum(stage["disk"] for stage in stages),
        "seconds": round(planner.seconds(schedule) + estimator.overhead_seconds) if stages else 0,
        **_sources(job, hardware, has_text, sizes.tokens),
    }


def print_plan(job: Job, plan: dict[str, Any], as_json: bool) -> None:
    states = {name: "finished" if stage.finished() else "would run" for name, stage in job.named_stages().items()}
    replaced = job.folder.replaced_parts(job.plan)
    if as_json:
        answer = {"settings": job.plan.settings.flat(), "stages": states, "replaces": replaced, "plan": plan}
        print(json.dumps(answer, indent=2))
        return
    print(f"The {job.plan.settings.preset} preset, on {plan['sentences']:,} training sentences and {plan['hardware']}:")
    planned = {stage["stage"]: stage for stage in plan["stages"]}
    table = [["stage", "state", "workers", "steps", "memory", "disk", "starts at", "takes"]]
    for name in states:
        if stage := planned.get(name):
            steps = f"{stage['steps']:,}" if stage["steps"] else ""
            times = describe_seconds(stage["start"]), describe_seconds(stage["seconds"]) or "not known"
            table.append(
                [name, states[name], stage["workers"], steps, _bytes(stage["memory"]), _bytes(stage["disk"]), *times]
            )
        else:
            table.append([name, states[name], *[""] * 6])
    table.append(
        ["in all", "", "", "", _bytes(plan["memory"]), _bytes(plan["disk"]), "", describe_seconds(plan["seconds"])]
    )
    print_table(table, text_columns=3)
    if planned:
        print("Memory is that of a stage's largest process, and disk includes checkpoints.")
        for title in ("measured", "assumed"):
            if plan[title]:
                print(f"{title.capitalize()}: {'; '.join(plan[title])}.")
    if replaced:
        print(f"This replaces the model's {', '.join(replaced)}, which needs --overwrite.")
    print("--settings prints every setting.")


def _sources(job: Job, hardware: Hardware, has_text: bool, tokens: float) -> dict[str, list[str]]:
    """Which of the plan's inputs were measured, and which were assumed."""
    measured: list[str] = []
    assumed: list[str] = []
    if has_text:
        measured.append(f"{tokens:.0f} tokens a sentence, in a sample of the corpus")
    else:
        assumed.append(f"English prose of {ASSUMED_WORDS} words a sentence")
    device = hardware.device
    if hardware.is_measured:
        measured.append(f"this machine's speed, at {device.float32 / 1e9:,.0f} GFLOP/s a core")
    elif device.is_gpu:
        assumed.append(f"the {device.name}'s data sheet, at the shares of it that one run on an H100 reached")
    else:
        assumed.append("cores as fast as an AMD Zen 5's")
    if len(hardware.nodes) > 1:
        (measured if hardware.is_link_measured else assumed).append("the link between nodes")
    assumed.append("no other work on the machines, and no wait for a download or a node")
    return {"measured": measured, "assumed": assumed}


def _bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.0f} MB" if count >= 5e5 else ""
