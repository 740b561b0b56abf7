"""Scheduling a sweep's trials: which starts next, and whether one goes on after a rung.

Everything is decided from the journal, and Ray Tune's own pickled state is thrown away. So a sweep resumes on any
storage, on another cluster and under a later Ray.

That is also why Tune's `ASHAScheduler` is not used. It learns only from live trials, so after a resume it would have
forgotten the scores that a new trial must beat. Nor can it spare the starting settings, or ignore a trial that is under
the floor on BLEU. `survives` is its rule, and a test holds the two together.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nlo_core.errors import RunFailedError
from nlo_core.events import Advanced, Listener, Notice
from ray_jobs.capacity import RETRIES
from ray_jobs.sweep.state import SweepState, describe, trial_event
from tune_spaces import ranking
from tune_spaces.journal import Rung, State, Trial


def survives(loss: float, earlier: Sequence[float], factor: int) -> bool:
    """ASHA: a trial goes on if it is among the best one in `factor` of those that reached its rung before it."""
    return not earlier or loss <= float(np.quantile(earlier, 1 / factor))


class TrialScheduler:
    def __init__(self, sweep: SweepState, listener: Listener, log: Callable[[Trial], None]) -> None:
        self._sweep, self._journal, self._listener, self._log = sweep, sweep.journal, listener, log
        self._resumed = deque(sweep.to_resume())
        self._failures = Counter[int]()
        self._advance()

    def next_trial(self) -> Trial | None:
        """`None` when no more are to start."""
        while not self._out_of_time():
            trial = self._resumed.popleft() if self._resumed else self._sweep.add_trial()
            if trial is None:
                break
            variant = self._journal.variant_of(trial.settings)
            if variant and variant.failure:
                self._record(trial, "diverged", variant.failure)
            else:
                self._record(trial, "unfinished")
                return trial
        return None

    def goes_on(self, number: int, result: Mapping[str, Any]) -> bool:
        """Take what a `TrialActor` reports."""
        if "halt" in result:
            raise RunFailedError(result["halt"])
        trial = self._journal.trials[number]
        if "rppl" in result:
            rung = Rung.model_validate(result)
            trial.rungs = [*(earlier for earlier in trial.rungs if earlier.steps < rung.steps), rung]
        self._record(trial, result.get("state") or self._state_after(trial), result.get("reason"))
        return trial.state == "unfinished" and not self._out_of_time()

    def lost(self, number: int, reason: str) -> None:
        """The trial's process has died. It is the next to start, unless that was its last attempt."""
        trial = self._journal.trials[number]
        self._failures[number] += 1
        if self._failures[number] <= RETRIES:
            self._resumed.appendleft(trial)
        else:
            self._record(trial, "failed", reason)

    def _state_after(self, trial: Trial) -> State:
        rung = trial.rungs[-1]
        if not self._journal.reaches_floor(self._journal.bleu_of(trial) or 0):
            return "low BLEU"
        if rung.copies is not None and rung.copies > (self._journal.objective.max_copies or 0):
            return "copying"
        if rung.steps == self._sweep.rungs[-1] or not self._sweep.target.has_rungs:
            return "complete"
        # The starting settings are what the winner has to beat, so they always run in full.
        return "unfinished" if self._survives(trial, rung) or trial.settings == self._sweep.start else "stopped"

    def _survives(self, trial: Trial, rung: Rung) -> bool:
        earlier = [
            each.loss
            for other in self._journal.trials
            if other is not trial and other.state not in ("low BLEU", "copying")
            for each in other.rungs[: -1 if other.state == "collapsed" else None]
            if each.steps == rung.steps
        ]
        return survives(rung.loss, earlier, self._sweep.space.halving.factor)

    def _out_of_time(self) -> bool:
        """Never before there is a model to end with."""
        deadline = self._sweep.request.deadline
        return deadline is not None and time.monotonic() > deadline and ranking.best(self._journal) is not None

    def _record(self, trial: Trial, state: State, reason: str | None = None) -> None:
        trial.state, trial.reason, self._journal.conclusion = state, reason, None
        self._sweep.save()
        self._log(trial)
        self._listener(trial_event(trial))
        if state != "unfinished":
            last = f", RPPL {trial.rungs[-1].rppl:.2f} at step {trial.rungs[-1].steps:,}" if trial.rungs else ""
            why = f" ({reason})" if reason else ""
            self._listener(Notice(f"  trial {trial.number}: {state}{last}{why}, with {describe(trial.settings)}"))
            self._advance()

    def _advance(self) -> None:
        ended = len(self._journal.trials) - len(self._sweep.to_resume())
        self._listener(Advanced(ended, max(self._sweep.wanted, len(self._journal.trials))))
