"""A trial on Ray Tune. One step trains its prior or baseline to the next rung and scores it.

A rung is an ordinary stage with fewer steps, which the next rung carries on from. So a trial is stopped only
between stages, when it has no Ray Train workers to leave behind, and trials with the same prior train it once.
"""

import time
from dataclasses import dataclass
from typing import Any

import ray
import torch
from ray import tune

from nlo_core.errors import DivergedError, NloError, explain
from nlo_core.events import ignore
from nlo_core.kernels.devices import assigned_device
from nlo_core.networks.prior import collapse_evidence
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.runner import LocalRunner
from nlo_core.pipeline.schedule import Layout
from nlo_core.pipeline.stage import Stage
from nlo_core.settings.flat import Flat
from ray_jobs.capacity import Capacity
from ray_jobs.runner import RayRunner
from ray_jobs.trials.scorer import TrialScorer
from tune_spaces.journal import Journal, Objective, Rung, Score, State, Trial
from tune_spaces.space import Space, changes_for
from tune_spaces.target import Target

LOSS, FINAL_LOSS = "loss", "final_loss"
"""The metrics that hold the objective: at each rung of a trial that can still win, and at the end of a complete one."""


@dataclass(frozen=True)
class TrialConfig:
    """What all trials have in common."""

    plan: Plan
    space: Space
    target: Target
    journal: Journal
    """The sweep's journal as it was when the `Tuner` was made."""
    rungs: list[int]
    capacity: Capacity
    layout: Layout

    @property
    def resources(self) -> dict[str, float]:
        """Ray Train reserves its workers' resources by itself. Its driver holds none, or two CPUs could not fit two."""
        return self.layout.bundle if self.layout.workers == 1 else {"memory": 2**20}


class TrialActor(tune.Trainable):
    """One trial, as Tune runs it. Its `config` has the values of the searched settings."""

    def setup(self, config: dict[str, Any], shared: TrialConfig) -> None:  # type: ignore[override]
        self._shared = shared
        self._scorer: TrialScorer | None = None
        torch.set_num_threads(shared.layout.threads)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """The process serves the next trial too, which saves importing torch and fitting the scorer."""
        return True

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        """A scheduler may pause a trial. Its rungs are stored as stages, and Tune keeps their count by itself."""

    def load_checkpoint(self, checkpoint: Any) -> None:
        """There is nothing to load; see `save_checkpoint`."""

    def step(self) -> dict[str, Any]:
        try:
            settings = self._shared.space.point(self.config, self._shared.plan.settings)
            recorded = self._shared.journal.trial_of(settings)
            return (recorded and replay(recorded, self.iteration)) or self._next_rung(settings)
        except DivergedError as error:
            return report("diverged", reason=str(error).partition(". ")[0])
        except NloError as error:
            return {"halt": str(error), "done": True}
        except OSError as error:
            return {"halt": explain(error), "done": True}

    def _next_rung(self, settings: Flat) -> dict[str, Any]:
        shared, layout = self._shared, self._shared.layout
        if (variant := shared.journal.variant_of(settings)) and variant.failure:
            return report("diverged", reason=variant.failure)
        plan = shared.plan.with_changes(changes_for(settings, shared.plan.settings))
        plan = shared.target.after(plan, shared.rungs[self.iteration])
        stage, began = shared.target.stage(plan), time.monotonic()
        alone = layout.workers == 1
        runner = LocalRunner(assigned_device(layout.gpus)) if alone else RayRunner(shared.capacity, ignore, layout)
        Builder(runner).build([stage])
        last = stage.summary().get("last", {"step": 0})
        rung = Rung(steps=last["step"], **self._score(plan, stage).model_dump(), seconds=time.monotonic() - began)
        if evidence := collapse_evidence(last):
            return report("collapsed", rung, evidence)
        is_last = self.iteration == len(shared.rungs) - 1
        progress: State = "complete" if is_last else "unfinished"
        return report(shared.journal.disqualification(settings, rung, is_last) or progress, rung)

    def _score(self, plan: Plan, stage: Stage) -> Score:
        objective, layout = self._shared.journal.scored_by, self._shared.layout
        if layout.workers > 1 and layout.gpus:  # this process has no GPU, and the workers have just released theirs
            task = ray.remote(_score_in_task).options(num_gpus=layout.gpus, scheduling_strategy="DEFAULT")
            try:
                score: Score = ray.get(task.remote(plan, stage, objective, layout))
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            return score
        self._scorer = self._scorer or TrialScorer(plan, objective, assigned_device(layout.gpus))
        return self._scorer.score(plan, stage)


def report(state: State, rung: Rung | None = None, reason: str | None = None, replayed: bool = False) -> dict[str, Any]:
    """A result for Tune. A trial that cannot win has no `loss`, so it sets no bar for others and draws no search."""
    result: dict[str, Any] = {"state": state, "reason": reason, "replayed": replayed, "done": state != "unfinished"}
    if rung:
        result |= rung.model_dump(exclude_none=True)
        result |= {LOSS: rung.loss} if state in ("unfinished", "stopped", "complete") else {}
        result |= {FINAL_LOSS: rung.loss} if state == "complete" else {}
    return result


def replay(trial: Trial, iteration: int) -> dict[str, Any] | None:
    """The result that a trial of the journal gave at this iteration, or `None` if that is still to be trained."""
    # A trial that diverged or failed did so after its last score.
    unfinished_rungs = len(trial.rungs) - (trial.state not in ("unfinished", "diverged", "failed"))
    if iteration < unfinished_rungs:
        return report("unfinished", trial.rungs[iteration], replayed=True)
    if trial.state == "unfinished":
        return None
    last = trial.rungs[-1] if unfinished_rungs < len(trial.rungs) and trial.rungs else None
    return report(trial.state, last, trial.reason, replayed=True)


def _score_in_task(plan: Plan, stage: Stage, objective: Objective, layout: Layout) -> Score:
    return TrialScorer(plan, objective, assigned_device(layout.gpus)).score(plan, stage)
