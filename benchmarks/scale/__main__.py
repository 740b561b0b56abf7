"""Runs a generated corpus at two sizes as jobs, and times the loader. Exits with 1 if a target is missed.

It needs Linux, an idle machine with two cores, and 12 GB of disk.
"""

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch

from benchmarks.scale.corpus import write_corpus
from benchmarks.scale.job import SETTINGS, Job, Timed, private_cluster
from benchmarks.scale.loader import feed
from benchmarks.speed.timing import HEADER, TIMES, Row, report
from benchmarks.speed.workload import Workload
from nlo_core.events import ignore
from nlo_core.storage.memo import FOLDER_VARIABLE

_STAGES = {
    "survey": "first reading",
    "corpus": "split",
    "tokens": "tokenise",
    "encoder": "train the encoder",
    "vectors": "encode",
    "decoder": "train the decoder",
    "gan": "train the GAN",
    "evaluation": "evaluate",
}
_ROLES, _SECONDS = ("driver", "worker"), "{:.0f} s"


def measure(folder: Path, sentences: int) -> tuple[Job, Timed, dict[str, float]]:
    job = Job(write_corpus(folder / f"corpus-{sentences}", sentences), folder / f"run-{sentences}")
    reading, whole = job.submit("--dry-run"), job.submit()
    peaks = whole.peaks | {("survey", "driver"): reading.peaks["survey", "driver"], ("survey", "worker"): 0}
    return job, Timed(reading.seconds + whole.seconds, peaks), job.stage_seconds() | {"survey": reading.seconds}


def preparing(folder: Path, sentences: int) -> Row:
    """The first reading, splitting and tokenising. For one worker, the cluster's other CPUs are reserved."""
    from ray.util.placement_group import placement_group

    from ray_jobs.capacity import Capacity, total
    from ray_jobs.runner import RayRunner

    corpus = write_corpus(folder / "corpus", sentences)

    def seconds(name: str, corpus: Path = corpus) -> float:
        os.environ[FOLDER_VARIABLE], began = str(folder / name), time.monotonic()
        local = Workload([str(corpus)], folder / name, torch.device("cpu"))
        plan = local.plan_for(SETTINGS)
        builder = replace(local.builder, runner=RayRunner(Capacity(plan.settings.compute, can_grow=False), ignore))
        builder.build([plan.corpus, plan.tokens])
        return time.monotonic() - began

    seconds("warm-up", write_corpus(folder / "small", sentences // 40))  # so that neither pays for starting processes
    two = seconds("two")
    placement_group([{"CPU": total("CPU") - 1}]).wait()
    one = seconds("one")
    return Row(
        f"preparing {sentences:,}, two workers against one", f"{two:.0f} against {one:.0f} s", one / two, TIMES, 1.5
    )


def jobs(folder: Path, size: int) -> Iterator[Row]:
    """Prints the table of stages, and then yields the rows."""
    (_, small, before), (job, large, after) = (measure(folder, each) for each in (size // 10, size))
    print(f"| {size // 10:,} → {size:,} sentences | seconds | the driver, MB | the largest worker, MB |")
    print("|---|--:|--:|--:|")
    for stage, title in _STAGES.items():
        peaks = [(small.peaks.get((stage, role), 0), large.peaks.get((stage, role), 0)) for role in _ROLES]
        cells = (f"{low:,.0f} → {high:,.0f}" if high else "" for low, high in [(before[stage], after[stage]), *peaks])
        print(f"| {title} | {' | '.join(cells)} |")
    print(f"\n{HEADER}")
    measured = f"{large.seconds:,.0f} against {small.seconds:,.0f} s"
    yield Row("time, at ten times the sentences", measured, large.seconds / small.seconds, TIMES, 11, at_most=True)
    for role in _ROLES:
        low, high = (max(peak for (_, own), peak in run.peaks.items() if own == role) for run in (small, large))
        measured = f"{high:,.0f} against {low:,.0f} MB"
        yield Row(f"a {role}'s peak memory", measured, high / low, TIMES, 1.25, at_most=True)
    for name, more in (("`--dry-run`", ["--dry-run"]), ("resuming", [])):
        yield Row(f"{name}, as a job", "", job.submit(*more).seconds, _SECONDS, 30, at_most=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.scale", description=__doc__)
    parser.add_argument("--sentences", type=int, default=12_000_000, help="the larger size; default: 12 million")
    parser.add_argument("--preparing", action="store_true", help="only compare two workers with one, at preparing")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="nlo-scale-") as scratch:
        folder, os.environ[FOLDER_VARIABLE] = Path(scratch), f"{scratch}/cache"
        if options.preparing:
            with private_cluster(folder / "home"):
                print(HEADER)
                report([preparing(folder, options.sentences // 3)])
        feeding = list(feed(folder / "vectors", options.sentences // 12, torch.device("cpu")))
        with private_cluster(folder / "home"):
            report(itertools.chain(jobs(folder, options.sentences), feeding))


if __name__ == "__main__":
    main()
