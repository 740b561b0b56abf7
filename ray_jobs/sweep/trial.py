"""A trial on Ray Tune. One step trains its prior or baseline to the next rung and scores it.

A rung is an ordinary stage with fewer steps, which the next rung carries on from. So a trial is stopped only
between stages, when it has no Ray Train workers to leave behind, and trials with the same prior train it once.
"""

import json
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
from nlo_core.pipeline.stage import Stage
from ray_jobs.capacity import Capacity, Layout
from ray_jobs.runner import RayRunner
from ray_jobs.sweep.scorer import TrialScorer
from tune_spaces.journal import Objective, Rung, Score
from tune_spaces.space import changes_for
from tune_spaces.target import Target


@dataclass(frozen=True)
class TrialConfig:
    """What all trials have in common."""

    plan: Plan
    target: Target
    objective: Objective
    rungs: list[int]
    capacity: Capacity
    layout: Layout

    @property
    def resources(self) -> dict[str, float]:
        """Ray Train reserves its workers' resources by itself. Its driver holds none, or two CPUs could not fit two."""
        return self.layout.bundle if self.layout.workers == 1 else {"memory": 2**20}


class TrialActor(tune.Trainable):
    """One trial, as Tune runs it.

    Its `config` has the trial's `number`, its `settings` as JSON, and how many rungs it has `done`.
    """

    def setup(self, config: dict[str, Any], shared: TrialConfig) -> None:  # type: ignore[override]
        self._shared = shared
        self._scorer: TrialScorer | None = None
        torch.set_num_threads(shared.layout.threads)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        """The process serves the next trial too, which saves importing torch and fitting the scorer."""
        return True

    def step(self) -> dict[str, Any]:
        try:
            return self._next_rung()
        except DivergedError as error:
            return {"state": "diverged", "reason": str(error).partition(". ")[0]}
        except NloError as error:
            return {"halt": str(error)}
        except OSError as error:
            return {"halt": explain(error)}

    def _next_rung(self) -> dict[str, Any]:
        shared, layout = self._shared, self._shared.layout
        steps = shared.rungs[self.config["done"] + self.iteration]
        plan = shared.plan.with_changes(changes_for(json.loads(self.config["settings"]), shared.plan.settings))
        plan = shared.target.after(plan, steps)
        stage, began = shared.target.stage(plan), time.monotonic()
        alone = layout.workers == 1
        runner = LocalRunner(assigned_device(layout.gpus)) if alone else RayRunner(shared.capacity, ignore, layout)
        Builder(runner).build([stage])
        last = stage.summary().get("last", {"step": 0})
        rung = Rung(steps=last["step"], **self._score(plan, stage).model_dump(), seconds=time.monotonic() - began)
        evidence = collapse_evidence(last)
        return rung.model_dump() | ({"state": "collapsed", "reason": evidence} if evidence else {})

    def _score(self, plan: Plan, stage: Stage) -> Score:
        objective, layout = self._shared.objective, self._shared.layout
        if layout.workers > 1 and layout.gpus:  # this process has no GPU, and the workers have just released theirs
            task = ray.remote(_score_in_task).options(num_gpus=layout.gpus, scheduling_strategy="DEFAULT")
            try:
                score: Score = ray.get(task.remote(plan, stage, objective, layout))
            except ray.exceptions.RayTaskError as error:
                raise error.cause from None
            return score
        self._scorer = self._scorer or TrialScorer(plan, objective, assigned_device(layout.gpus))
        return self._scorer.score(plan, stage)


def _score_in_task(plan: Plan, stage: Stage, objective: Objective, layout: Layout) -> Score:
    return TrialScorer(plan, objective, assigned_device(layout.gpus)).score(plan, stage)
