"""A sweep's state: what it was asked for, what its journal holds, and so what is left to do. Needs no Ray."""

import hashlib
import itertools
import json
from dataclasses import dataclass

from nlo_core.errors import NloError
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.settings.flat import Flat
from tune_spaces import ranking
from tune_spaces.journal import Journal, Trial
from tune_spaces.search import propose
from tune_spaces.space import Space, of_the_decoder

DEFAULT_TRIALS = 12
BLEU_KEPT = 0.8
"""The default floor, as a share of the BLEU that the starting settings reach."""


@dataclass(frozen=True)
class SweepRequest:
    """What the command line asks of a sweep."""

    name: str
    space: Space
    trials: int | None = None
    min_bleu: float | None = None
    concurrent: int | None = None
    gpus_per_trial: float | None = None
    deadline: float | None = None
    """On the clock of `time.monotonic`."""


class SweepState:
    def __init__(self, plan: Plan, request: SweepRequest, folder: RunFolder) -> None:
        self.target = target = request.space.target(plan.settings)
        plan = target.include(plan)
        self.plan, self.request, self.folder, self.space = plan, request, folder, request.space
        self.wanted = int(min(self.space.size, request.trials or (10**9 if self.is_grid else DEFAULT_TRIALS)))
        current = plan.settings.flat()
        self.rungs = self.space.halving.steps(current[f"{target.section}.steps"]) if target.has_rungs else [1]
        self.start = {key: current[key] for key in self.space.keys}
        self.decoders = [(settings, plan.with_changes(settings)) for settings in self._decoder_settings()]

        scoring = (
            plan.settings.evaluation.changed(only={"max_reference", "reconstructions"})
            | plan.settings.sampling.changed()
        )
        space = self.space.model_dump(mode="json", exclude_none=True)
        described = [plan.decoder.key, target.stage(plan).key, scoring, space, request.min_bleu]
        identity = hashlib.sha256(json.dumps(described, sort_keys=True).encode()).hexdigest()[:16]
        self._file = folder.sweep / "journal.json"
        self._stored = Journal.read(self._file)
        if self._stored and self._stored.identity == identity:
            self.journal = self._stored
        else:
            self.journal = Journal(identity=identity, space=request.name, objective=self.space.objective)

    @property
    def is_grid(self) -> bool:
        return self.space.search == "grid"

    def check_overwrite(self, overwrite: bool) -> None:
        """A sweep may replace its own best model with a better one, but nothing else."""
        if overwrite:
            return
        advice = "Add --overwrite, or choose another --out (with --cache to share stages)."
        if self._stored and self._stored is not self.journal and self._stored.trials:
            raise NloError(f"{self.folder.root} holds a sweep with another corpus, space or settings. {advice}")
        if not (held := set(self.folder.held_parts().values())):
            return
        plans = (self.plan_of(trial) for trial in self.journal.trials if trial.state == "complete")
        if not any({plan.decoder.key, self.target.stage(plan).key} <= held for plan in plans):
            raise NloError(f"{self.folder.root} holds a finished model, which this sweep would replace. {advice}")

    def begin(self) -> None:
        if self._stored is not self.journal:
            self.folder.sweep.delete()
            self.folder.best.delete()
        self.save()

    def save(self) -> None:
        self._file.write_json(self.journal.model_dump(mode="json"))

    def plan_of(self, trial: Trial) -> Plan:
        return self.plan.with_changes(trial.settings)

    def to_resume(self) -> list[Trial]:
        return [trial for trial in self.journal.trials if trial.state in ("unfinished", "failed")]

    def has_trials_left(self) -> bool:
        return bool(self.to_resume()) or len(self.journal.trials) < self.wanted

    def finished(self) -> bool:
        if self.has_trials_left():
            return False
        best = ranking.best(self.journal)
        return best is None or (self.journal.conclusion is not None and self.plan_of(best).finished())

    def add_trial(self) -> Trial | None:
        """`None` when there are enough."""
        trials = self.journal.trials
        if len(trials) >= self.wanted or not (settings := propose(self.space, self.start, trials, self.seed)):
            return None
        trials.append(Trial(number=len(trials), settings=settings))
        return trials[-1]

    @property
    def seed(self) -> int:
        return self.plan.settings.seed

    def _decoder_settings(self) -> list[Flat]:
        """The starting settings' decoder comes first, if the floor is to be measured on it."""
        needed = self.space.decoders()
        if self.is_grid:
            reached = [of_the_decoder(point) for point in itertools.islice(self.space.grid(), self.wanted)]
            needed = [settings for settings in needed if settings in reached]
        if self.request.min_bleu is not None:
            return needed
        start = of_the_decoder(self.start)
        return [start, *(settings for settings in needed if settings != start)]


def describe(settings: Flat) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())
