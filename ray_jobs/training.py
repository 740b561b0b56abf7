"""The program `train`: every stage of a run, from the corpus to the report, on Ray.

`nlo_core/pipeline/graph.py` lists the stages, and the driver beside it builds those that are not finished. Each stage
hands its work to a `RayRunner`: rows go through Ray Data (`data.py`), and each network is a Ray Train run
(`trainer.py`).
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Unpack

from nlo_core.evaluation.report.figures import Metrics
from nlo_core.pipeline.driver import Job, drive, in_this_process
from nlo_core.terminal import Terminal
from ray_jobs.arguments import CorpusLike, Path, RunOptions, read_arguments
from ray_jobs.destination import Destination
from ray_jobs.session import on_ray
from ray_jobs.tracking.job import Logged, require_registered
from ray_jobs.tracking.replicates import tracker_for

if TYPE_CHECKING:
    from nlo_core import OutlineModel


def train(corpus: CorpusLike, *, out: Path, seeds: Sequence[int] = (), **options: Unpack[RunOptions]) -> "OutlineModel":
    """Train, score and log a sentence generator, as `nlo train` does, and return it.

    `corpus` is a Ray `Dataset`, or one or more paths. `out` is the run's folder, and `RunOptions` lists the other
    arguments. The same call again resumes a stopped run, and a changed setting recomputes only what depends on it.
    With several `seeds`, it trains a replicate under each, and returns the first.
    """
    from nlo_core import OutlineModel

    terminal = Terminal()
    with read_arguments(corpus, out, options, terminal) as (request, destination):
        job = replace(request, seeds=seeds).job(terminal)
        _, logged = run_training(job, destination, terminal, options.get("register"))
    require_registered(options.get("register"), logged)
    return OutlineModel.load(out)


def run_training(
    job: Job, destination: Destination, terminal: Terminal, register: str | None, use_ray: bool = True
) -> tuple[Metrics, Logged | None]:
    """Bring the job's folder up to date, and return its scores and its MLflow run. A finished job starts no Ray."""
    tracker = tracker_for(destination.uri, job, terminal, register)
    with terminal:
        metrics = drive(job, partial(on_ray, destination) if use_ray else in_this_process, terminal, tracker)
    return metrics, tracker.logged_run()
