"""Running a sweep's trials on Ray Tune: by default with its Optuna search and its ASHA.

Tune's own state is pickles that only the same version of Ray reads, so a sweep is never restored from it. Each command
makes a new `Tuner` instead, whose first trials are those of the journal. They report their recorded scores at once,
which tells the searcher and the scheduler all that they knew before, and gives Tune's results every trial.
"""

import itertools
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

import optuna
from ray import tune
from ray.tune.schedulers import ASHAScheduler, TrialScheduler
from ray.tune.search import ConcurrencyLimiter, SearchAlgorithm, Searcher
from ray.tune.search.optuna import OptunaSearch

from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.settings.flat import Flat
from ray_jobs.capacity import RETRIES
from ray_jobs.trials.recorder import Recorder
from ray_jobs.trials.spaces import param_space
from ray_jobs.trials.state import SweepState
from ray_jobs.trials.trial import FINAL_LOSS, LOSS, TrialActor, TrialConfig
from tune_spaces.search import DistinctTpe

_ENVIRONMENT = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would swallow Ctrl-C, and the sweep would pass for finished
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a diverged trial has no score
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # or a trial would train on before it is scored
}
_TUNES_FILES = re.compile(
    r"trial_([0-9a-f]{8}|[0-9a-f]{5}_\d+)|(experiment_state|searcher-state|search_gen_state|basic-variant-state)-20.*"
)
"""The names of what a `Tuner` leaves in the run's folder, and the next one would not replace."""


def run_trials(recorder: Recorder, shared: TrialConfig, concurrent: int) -> None:
    """Run the trials that the sweep lacks, and leave all of its trials as a Tune experiment in the run's folder."""
    sweep = recorder.sweep
    searcher, scheduler = sweep.request.search_alg, sweep.request.scheduler
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Choices for a categorical distribution")  # a setting may be a list
        if searcher is not None and (missing := sweep.wanted - len(sweep.journal.trials)) > 0:
            # Another searcher cannot be made to propose the journal's trials, so those need a `Tuner` of their own.
            is_new = not sweep.journal.trials
            _fit(recorder, shared, searcher, scheduler, missing, concurrent)
            if is_new and not recorder.interrupted:
                return
            scheduler = None
        for _ in range(1 + RETRIES):
            trials = max(len(sweep.journal.trials), sweep.wanted if searcher is None else 0)
            _fit(recorder, shared, None, scheduler, trials, concurrent)
            if not recorder.interrupted:
                return
            scheduler = None  # it has state from the `Tuner` that has just ended


@contextmanager
def tune_environment() -> Iterator[None]:
    """Surrounds a `Tuner.fit`, which then prints nothing. A script's own Tuners keep Tune's defaults."""
    before = {name: os.environ[name] for name in _ENVIRONMENT if name in os.environ}
    os.environ.update(_ENVIRONMENT)
    try:
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            yield
    finally:
        for name in _ENVIRONMENT:
            del os.environ[name]
        os.environ.update(before)


def results(folder: RunFolder) -> tune.ResultGrid:
    """The experiment that `run_trials` has left. Its best result is the search's best trial."""
    root = folder.root
    return tune.ResultGrid(
        tune.ExperimentAnalysis(
            root.path, storage_filesystem=root.filesystem, default_metric=FINAL_LOSS, default_mode="min"
        )
    )


def _fit(
    recorder: Recorder,
    shared: TrialConfig,
    searcher: Searcher | SearchAlgorithm | None,
    scheduler: TrialScheduler | None,
    trials: int,
    concurrent: int,
) -> None:
    sweep, root = recorder.sweep, recorder.sweep.folder.root
    for earlier in root.children():
        if _TUNES_FILES.fullmatch(earlier.name):
            earlier.delete()
    domains = param_space(sweep.space)
    if searcher is None:
        searcher = _UntilDeadline(optuna_search(sweep), concurrent, recorder, replays=len(sweep.ended()))
    elif isinstance(searcher, Searcher):
        searcher = _UntilDeadline(_told_of_journal(searcher, sweep), concurrent, recorder, replays=0)
    scheduler = scheduler or asha(sweep)
    scheduler.set_search_properties(LOSS, "min")  # which a scheduler that has a metric of its own declines
    trainable = tune.with_parameters(TrialActor, shared=shared)
    tuner = tune.Tuner(
        tune.with_resources(trainable, tune.PlacementGroupFactory([shared.resources])),
        param_space={} if isinstance(searcher, Searcher) else domains,  # a `Searcher` has been given them
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=scheduler,
            num_samples=trials,
            max_concurrent_trials=None if isinstance(searcher, ConcurrencyLimiter) else concurrent,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: f"trial_{trial.trial_id}",
        ),
        run_config=tune.RunConfig(
            name=".",  # the experiment is the run's folder itself
            storage_path=root.path,
            storage_filesystem=root.filesystem,
            verbose=0,
            stop=_Deadline(recorder, ends_all=not isinstance(searcher, Searcher)),
            callbacks=[recorder],
            failure_config=tune.FailureConfig(max_failures=RETRIES),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    )
    try:
        with tune_environment():
            tuner.fit()
    except tune.TuneError as error:  # which wraps whatever the recorder raised
        raise error.__context__ or error from None


def optuna_search(sweep: SweepState) -> OptunaSearch:
    """It proposes the journal's trials, the ended ones first. Then come the grid, or the start and TPE's choices."""
    space = sweep.space
    points = [trial.settings for trial in sorted(sweep.journal.trials, key=lambda trial: trial.state == "unfinished")]
    if sweep.is_grid:
        points += [point for point in itertools.islice(space.grid(), sweep.wanted) if point not in points]
    elif not points and space.holds(sweep.start):
        points = [sweep.start]
    distributions = OptunaSearch.convert_search_space(param_space(space))
    sampler = DistinctTpe(space, distributions, sweep.plan.settings.seed)
    return OptunaSearch(distributions, LOSS, "min", points_to_evaluate=points, sampler=sampler)


def asha(sweep: SweepState) -> ASHAScheduler:
    first, full = sweep.rungs[0], sweep.rungs[-1]
    return _SparingAsha(sweep.start, max_t=full, grace_period=first, reduction_factor=sweep.space.halving.factor)


class _SparingAsha(ASHAScheduler):
    """Tune's ASHA, which does not stop the settings that a winner has to beat, nor a trial that is only replayed."""

    def __init__(self, start: Flat, **options: Any) -> None:
        super().__init__("steps", LOSS, "min", **options)
        self._start = start

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if trial.config == self._start or result["replayed"] else decision


def _told_of_journal(searcher: Searcher, sweep: SweepState) -> Searcher:
    """Give a user's searcher the space, and the scores of the complete trials if it can take them."""
    metric, mode = searcher.metric or LOSS, searcher.mode or "min"
    searcher.set_search_properties(metric, mode, param_space(sweep.space))
    with suppress(NotImplementedError):
        for trial in sweep.journal.trials:
            if trial.state == "complete":
                searcher.add_evaluated_point(trial.settings, getattr(trial.rungs[-1], metric))
    return searcher


class _UntilDeadline(ConcurrencyLimiter):
    """Proposes no trial once the time budget is spent, apart from the first `replays`, which cost nothing."""

    def __init__(self, searcher: Searcher, concurrent: int, recorder: Recorder, replays: int) -> None:
        super().__init__(searcher, concurrent)
        self._recorder, self._replays = recorder, replays

    def suggest(self, trial_id: str) -> Any:
        if self._replays <= 0 and self._recorder.sweep.out_of_time():
            return Searcher.FINISHED
        config = super().suggest(trial_id)
        self._replays -= config is not None
        return config


class _Deadline(tune.Stopper):
    """Stops each trial at its next rung once the time budget is spent.

    Tune's own `time_budget_s` may end a sweep that has no model yet, and leaves a killed trial's Ray Train workers
    reserved. `ends_all` does as Tune would, for a search algorithm that cannot be told to propose no more.
    """

    def __init__(self, recorder: Recorder, ends_all: bool) -> None:
        self._recorder, self._ends_all = recorder, ends_all

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return not result.get("replayed") and self._recorder.sweep.out_of_time()

    def stop_all(self) -> bool:
        return self._ends_all and self._recorder.sweep.out_of_time()
