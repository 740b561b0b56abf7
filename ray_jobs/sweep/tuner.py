"""Running trials on Ray Tune, with a `TrialScheduler` as its searcher and its scheduler."""

import json
import os
import time
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from nlo_core.errors import RunFailedError, last_line
from nlo_core.storage.scratch import scratch_folder
from ray_jobs.sweep.scheduler import TrialScheduler
from ray_jobs.sweep.trial import TrialActor, TrialConfig

ENVIRONMENT = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # it would swallow Ctrl-C, and the sweep would pass for finished
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # a diverged trial has no score
    "TUNE_RESULT_BUFFER_LENGTH": "1",  # or a trial would train on before it is scored
}
_START_SECONDS = 120


def run_trials(scheduler: TrialScheduler, shared: TrialConfig, concurrent: int) -> None:
    os.environ.update(ENVIRONMENT)
    trainable = tune.with_resources(
        tune.with_parameters(TrialActor, shared=shared), tune.PlacementGroupFactory([shared.resources])
    )
    patience = shared.plan.settings.compute.wait_seconds + _START_SECONDS
    with scratch_folder() as scratch, open(os.devnull, "w") as nowhere:
        tuner = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(
                search_alg=_Proposals(scheduler),
                scheduler=_Decisions(scheduler),
                num_samples=-1,
                max_concurrent_trials=concurrent,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="nlo",
                storage_path=scratch,
                verbose=0,
                callbacks=[_Failures(scheduler, patience)],
                # The scheduler retries. Tune would not, when a process dies on its way from one trial to the next.
                failure_config=tune.FailureConfig(max_failures=0),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            with redirect_stdout(nowhere):
                tuner.fit()
        except tune.TuneError as error:  # which wraps whatever the scheduler raised
            raise error.__context__ or error from None


class _WithScheduler:
    def __init__(self, scheduler: TrialScheduler) -> None:
        super().__init__()
        self._scheduler = scheduler

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its helpers, for a restore that is never asked for."""
        return {}


class _Proposals(_WithScheduler, Searcher):
    def __init__(self, scheduler: TrialScheduler) -> None:
        super().__init__(scheduler)
        self._live: set[str] = set()

    def suggest(self, trial_id: str) -> Any:
        if (trial := self._scheduler.next_trial()) is None:
            return None if self._live else Searcher.FINISHED  # a live trial may yet be lost, and start again
        self._live.add(trial_id)
        return {"number": trial.number, "settings": json.dumps(trial.settings), "done": len(trial.rungs)}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        self._live.discard(trial_id)


class _Decisions(_WithScheduler, FIFOScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.CONTINUE if self._scheduler.goes_on(trial.config["number"], result) else self.STOP


class _Failures(_WithScheduler, tune.Callback):
    """Trials whose processes die, and a cluster that has lost the room for any."""

    def __init__(self, scheduler: TrialScheduler, patience: float) -> None:
        super().__init__(scheduler)
        self._patience, self._busy_at = patience, time.monotonic()

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        # `trial.get_error()` reads a copy of this file that Tune makes only later.
        self._scheduler.lost(trial.config["number"], last_line(Path(trial.error_file).read_text()))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if any(trial.status == "RUNNING" for trial in trials):
            self._busy_at = time.monotonic()
        elif time.monotonic() - self._busy_at > self._patience:
            raise RunFailedError(
                f"The cluster has had no room for a trial for {self._patience:g} s. Repeat the command to resume."
            )
