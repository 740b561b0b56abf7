"""Keeping the journal, which is a sweep's lasting record, up to date with what Tune's trials report."""

import time
from pathlib import Path
from typing import Any

from ray import tune

from nlo_core.errors import RunFailedError, last_line
from nlo_core.events import Advanced, Listener, Notice
from ray_jobs.capacity import RETRIES
from ray_jobs.trials.state import SweepState, describe, trial_event
from tune_spaces.journal import Rung, State, Trial

_START_SECONDS = 120
"""What a trial is allowed for starting its process, beyond `compute.wait_seconds`."""


class Recorder(tune.Callback):
    """Tune's callback. A trial is known by its settings, and what the journal has as ended is never changed."""

    def __init__(self, sweep: SweepState, listener: Listener) -> None:
        self.sweep, self._listener = sweep, listener
        self.interrupted: set[int] = set()
        """The trials of the latest `Tuner` whose process died before they began, which Tune does not try again."""
        self._begun: dict[int, Trial] = {}
        self._created = 0
        self._busy_at = time.monotonic()
        for trial in sweep.to_resume():
            trial.state, trial.reason = "unfinished", None
        self._advance()

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its callbacks, for a restore that is never asked for."""
        return {}

    def setup(self, *arguments: Any, **info: Any) -> None:
        self.interrupted, self._begun, self._created, self._busy_at = set(), {}, 0, time.monotonic()

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        for created in trials[self._created :]:  # numbered as they were proposed, whichever starts first
            self.sweep.trial_for(created.config)
        self._created = len(trials)
        if (entry := self.sweep.trial_for(trial.config)).state == "unfinished":
            self._record(entry, "unfinished")

    def on_trial_result(self, iteration: int, trials: list[Any], trial: Any, result: dict[str, Any], **_: Any) -> None:
        if "halt" in result:
            raise RunFailedError(result["halt"])
        entry = self.sweep.trial_for(trial.config)
        result["trial"] = entry.number
        if entry.state != "unfinished":
            return
        if "rppl" in result:
            rung = Rung.model_validate(result)
            entry.rungs = sorted({each.steps: each for each in [*entry.rungs, rung]}.values(), key=lambda r: r.steps)
        if result["state"] == "unfinished" and result.get("done") and not self.sweep.out_of_time():
            result["state"] = "stopped"
        self._record(entry, result["state"], result.get("reason"))

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        if (entry := self.sweep.trial_for(trial.config)).state != "unfinished":
            return
        if trial.num_failures <= RETRIES:
            self.interrupted.add(entry.number)
        else:  # `trial.get_error()` reads a copy of this file that Tune makes only later
            self._record(entry, "failed", last_line(Path(trial.error_file).read_text()))

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        """End the sweep if the cluster has lost the room for any trial. Tune would wait for ever."""
        patience = self.sweep.plan.settings.compute.wait_seconds + _START_SECONDS
        if any(trial.status == "RUNNING" for trial in trials):
            self._busy_at = time.monotonic()
        elif time.monotonic() - self._busy_at > patience:
            raise RunFailedError(
                f"The cluster has had no room for a trial for {patience:g} s. Repeat the command to resume."
            )

    def on_experiment_end(self, trials: list[Any], **info: Any) -> None:
        """Some schedulers end a trial while it is paused, or give it other settings, and so with no last result."""
        for entry in [] if self.sweep.out_of_time() else list(self._begun.values()):
            if entry.state == "unfinished" and entry.number not in self.interrupted:
                self._record(entry, "stopped")

    def _record(self, trial: Trial, state: State, reason: str | None = None) -> None:
        trial.state, trial.reason = state, reason
        self._begun[trial.number] = trial
        self.sweep.journal.conclusion = None
        self.sweep.save()
        self._listener(trial_event(trial))
        if state != "unfinished":
            last = f", RPPL {trial.rungs[-1].rppl:.2f}" if trial.rungs else ""
            last += f" at step {trial.rungs[-1].steps:,}" if trial.rungs and trial.rungs[-1].steps else ""
            why = f" ({reason})" if reason else ""
            self._listener(Notice(f"  trial {trial.number}: {state}{last}{why}, with {describe(trial.settings)}"))
            self._advance()

    def _advance(self) -> None:
        trials = len(self.sweep.journal.trials)
        self._listener(Advanced(trials - len(self.sweep.to_resume()), max(self.sweep.wanted, trials)))
