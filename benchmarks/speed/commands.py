"""Whole commands: how long they take to start, and what Ray and MLflow add to a run."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed import on_ray
from benchmarks.speed.timing import SECONDS, Row, Work, race, rate
from benchmarks.speed.workload import Workload
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location

_NLO = ("-m", "ray_jobs")
# Every stage on the whole corpus, with so little training that its noise does not hide the difference.
_SHORT = {
    "encoder.steps": 25,
    "decoder.steps": 25,
    "gan.steps": 25,
    "evaluation.samples": 200,
    "evaluation.reconstructions": 200,
    "evaluation.interpolations": 0,
    "evaluation.neighbours": 0,
}


def start_up(workload: Workload) -> Iterator[Row]:
    folder = RunFolder(Location.parse(workload.folder))
    with folder.locked():
        folder.begin(workload.plan)
        folder.publish_model(workload.plan)
    programs = _python(*_NLO, "--help"), _python(*_NLO, "sample", str(folder.root)), _python("-c", "import torch")
    helping, sampling, importing = (1 / runs for runs in race(*programs, rounds=5))
    yield Row("`nlo --help`", "", helping, SECONDS, 0.4, at_most=True)
    measured = f"{sampling:.2f} s, and {importing:.2f} s to import torch"
    yield Row("`nlo sample -n 10`, beyond torch", measured, sampling - importing, SECONDS, 1, at_most=True)


def overhead(workload: Workload) -> Iterator[Row]:
    """`nlo train`, less the same stages in this process, where nothing is imported, started or logged."""
    with tempfile.TemporaryDirectory(prefix="nlo-speed-") as scratch:
        options = ["--preset", "cpu", "--address", "local", "--tracking-uri", f"sqlite:///{scratch}/mlflow.db"]
        options += [f"--set={key}={value}" for key, value in _SHORT.items()]
        whole = 1 / rate(_python(*_NLO, "train", *workload.files, "--out", f"{scratch}/run", *options))
        began = time.perf_counter()
        builder = workload.builder(_SHORT, cache=Path(scratch) / "stages")
        for stage in [*builder.plan.training_stages(), builder.plan.evaluation]:
            builder.build(stage)
        RunFolder(Location.parse(scratch)).publish_report(builder.plan)
        work = time.perf_counter() - began
    starting, runner, began = on_ray.start(), on_ray.runner(builder.plan), time.perf_counter()
    runner.train("decoder", lambda workers, listener: None)
    measured = f"{whole:.0f} s less {work:.0f} s; Ray's start is {starting:.0f} s, an empty `fit` "
    measured += f"{time.perf_counter() - began:.0f} s"
    yield Row("Ray, hand-overs and logging in a run", measured, whole - work, "{:.0f} s", 75, at_most=True)


def _python(*arguments: str) -> Work:
    def work() -> float:
        done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return 1

    return work
