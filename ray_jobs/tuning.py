"""The program `sweep`: the stages that trials share, then the trials on Ray Tune, then the best of them as the model.

`trials/job.py` has those three steps, and `trials/tuner.py` has the `Tuner`.
"""

import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from nlo_core.evaluation.report.figures import Metrics
from nlo_core.pipeline.driver import drive
from nlo_core.pipeline.request import TrainingRequest
from nlo_core.terminal import Terminal
from ray_jobs.arguments import CorpusLike, Path, RunOptions, read_arguments
from ray_jobs.destination import Destination
from ray_jobs.session import on_ray
from ray_jobs.tracking.job import Logged, require_registered
from ray_jobs.trials.job import SweepJob
from ray_jobs.trials.logger import SweepTracker
from ray_jobs.trials.state import SweepRequest, SweepState

if TYPE_CHECKING:
    from ray.tune import ResultGrid
    from ray.tune.schedulers import TrialScheduler
    from ray.tune.search import SearchAlgorithm, Searcher


def sweep(
    corpus: CorpusLike,
    *,
    out: Path,
    space: Mapping[str, Any] | Path,
    trials: int | None = None,
    search_alg: "Searcher | SearchAlgorithm | None" = None,
    scheduler: "TrialScheduler | None" = None,
    objective: Mapping[str, Any] | None = None,
    halving: Mapping[str, Any] | None = None,
    concurrent: int | None = None,
    gpus_per_trial: float | None = None,
    time_budget: float | None = None,
    min_bleu: float | None = None,
    replicates: int | None = None,
    **options: Unpack[RunOptions],
) -> "ResultGrid":
    """Search for the settings with the best RPPL, as `nlo sweep` does, and return Tune's results for every trial.

    `space` maps settings to Tune's domains, such as `{"gan.penalty": tune.loguniform(0.1, 10)}`, or names a built-in
    space or a file. `objective` and `halving` are those sections of a space's file. `search_alg` and `scheduler` take
    the place of Optuna and ASHA. Unless they have a metric of their own, they minimise `loss`, which is the objective.

    The results are those of the search. The run's model is the trial that wins when the best ones are trained again
    under `replicates` new seeds, so it need not be their `get_best_result()`. The same call again resumes a stopped
    sweep, and more `trials` extend a finished one.
    """
    from ray_jobs.trials import spaces, tuner

    sections = {name: dict(section) for name, section in (("objective", objective), ("halving", halving)) if section}
    asked = SweepRequest(
        "python" if isinstance(space, Mapping) else os.path.basename(space),
        spaces.from_python(space, sections),
        trials,
        min_bleu,
        concurrent,
        gpus_per_trial,
        time_budget,
        replicates,
        search_alg,
        scheduler,
        needs_results=True,
    )
    terminal = Terminal()
    with read_arguments(corpus, out, options, terminal) as (request, destination):
        state = SweepState.of(request, asked, terminal)
        _, _, logged = run_sweep(state, request, destination, terminal, options.get("register"))
    require_registered(options.get("register"), logged)
    return tuner.results(destination.folder)


def run_sweep(
    state: SweepState, request: TrainingRequest, destination: Destination, terminal: Terminal, register: str | None
) -> tuple[SweepJob, Metrics, Logged | None]:
    """Bring the sweep's folder up to date. Returns its job, the winner's scores, and their place in MLflow."""
    job = request.adapted(SweepJob(state, request.corpus, request.overwrite, destination))
    tracker = SweepTracker(destination.uri, job, state, terminal, register)
    with terminal:
        metrics = drive(job, partial(on_ray, destination), terminal, tracker)
    return job, metrics, tracker.logged_run()
