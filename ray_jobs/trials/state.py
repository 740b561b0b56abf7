"""A sweep's state: what it was asked for, what its journal holds, and so what is left to do. Needs no Ray."""

import itertools
import math
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from nlo_core.corpus.shards import sample_texts
from nlo_core.corpus.text import protocol_words, split_words
from nlo_core.errors import NloError
from nlo_core.events import Listener, TrialChanged
from nlo_core.metrics.scorer import PROTOCOL_VERSION
from nlo_core.pipeline.graph import stored_keys
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.request import TrainingRequest
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import change_settings, settings_from
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.unused import why_unused
from nlo_core.settings.flat import Flat
from nlo_core.settings.run import MAX_SEED, Settings
from nlo_core.storage.location import Location
from tune_spaces import SPACES, ranking
from tune_spaces.journal import Journal, Point, Trial
from tune_spaces.leaderboard import FILES
from tune_spaces.reading import read_space
from tune_spaces.space import SpaceFile, changes_for, of_the_decoder

DEFAULT_TRIALS = 12
BLEU_KEPT = 0.8
"""The default floor, as a share of the BLEU that the starting settings reach."""
_MOST_RESPELT = 0.02
"""If the protocol has changed the words of a larger share of the sentences, its scores are not comparable."""
_LIMITS = {
    "trials": (1, 10_000),
    "concurrent": (1, math.inf),
    "gpus_per_trial": (0, math.inf),
    "time_budget": (0, math.inf),
    "min_bleu": (0, 100),
    "replicates": (0, 100),
}


@dataclass(frozen=True)
class SweepRequest:
    """What the user asks of a sweep, beyond the settings that it starts from."""

    name: str
    space: SpaceFile
    trials: int | None = None
    min_bleu: float | None = None
    concurrent: int | None = None
    gpus_per_trial: float | None = None
    time_budget: float | None = None
    """The minutes from this request's making after which no trial starts or goes on."""
    replicates: int | None = None
    """Under how many new seeds the best trials are trained again. With `None`, a stored sweep keeps its number."""
    search_alg: Any = None
    scheduler: Any = None
    """This and `search_alg` are objects of Tune's, or `None` for the defaults."""
    needs_results: bool = False
    """Whether Tune has to write its results anew even if no trial is left, since the caller will read them."""
    made_at: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        for name, (least, most) in _LIMITS.items():
            if (value := getattr(self, name)) is not None and not (math.isfinite(value) and least <= value <= most):
                bounds = f"from {least} to {most:,}" if most < math.inf else f"of {least} or more"
                raise NloError(f"--{name.replace('_', '-')} must be a number {bounds}; got {value}.")
        if self.replicates == 1:
            raise NloError("One replicate cannot show the noise between seeds. Give --replicates 2 or more, or 0.")


_SCORING = (
    "evaluation.max_reference",
    "evaluation.reconstructions",
    "sampling.noise",
    "sampling.real_words",
    "sampling.no_loops",
    "decoder.keep_bleu",
)
"""The settings that a trial's score depends on, apart from those that train its decoder and its own network."""


def journal_file(folder: RunFolder) -> Location:
    return folder.sweep / "journal.json"


def starting_settings(folder: RunFolder) -> Flat | None:
    """The settings of the folder's sweep, with any baselines and priors that its model has gained since."""
    if not folder.is_run() or (journal := Journal.read(journal_file(folder))) is None:
        return None
    own = folder.stored_settings() or {}
    return journal.start | {key: own[key] for key in ("systems", "other_priors") if key in own}


def journal_keys(journal: Journal, cache: Location, *, outdated_too: bool = False) -> dict[str, str]:
    """What a plan needs in order to find the stages that the journal names. See `graph.stored_keys`."""
    start, keys = settings_from(journal.start), dict[str, str]()
    for point in _with_stages(journal):
        spec = RunSpec(settings_of(point, start), journal.survey, point.pretrained)
        keys |= stored_keys(spec, cache, point.stages, outdated_too=outdated_too)
    return keys


def _with_stages(journal: Journal) -> list[Point]:
    return [point for point in (*journal.variants, *journal.trials) if point.stages]


def settings_of(point: Point, start: Settings) -> Settings:
    """The settings that the point's stages were made with."""
    recorded = {"checksums": point.checksums} if point.checksums else {}
    return change_settings(start, changes_for(point.settings, start) | recorded)


class SweepState:
    """A sweep in its folder. `plan` has the starting settings, and `journal` the trials so far."""

    def __init__(self, plan: Plan, request: SweepRequest, folder: RunFolder, keeps_stages: bool = True) -> None:
        """See `TrainingRequest.keeps_stages` for the last argument."""
        self.request, self.folder, self._keeps_stages = request, folder, keeps_stages
        self.space = request.space.around(plan.settings)
        self.target = target = self.space.target(plan.settings)
        self.plan = target.include(plan)
        self.wanted = int(min(self.space.size, request.trials or (10**9 if self.is_grid else DEFAULT_TRIALS)))
        current = self.plan.settings.flat()
        self.rungs = self.space.halving.steps(current[f"{target.section}.steps"]) if target.has_rungs else [1]
        self.start = {key: current[key] for key in self.space.keys}
        self.read_journal()

    @classmethod
    def of(cls, training: TrainingRequest, request: SweepRequest, listener: Listener) -> Self:
        """The sweep that starts from the settings of `training`. A setting that no trial would use is refused."""
        plan = training.plan(listener, starting_settings(training.folder))
        state = cls(plan, request, training.folder, training.keeps_stages())
        training.refuse_unused(state.plan, state.used_settings())
        return state

    def read_journal(self) -> None:
        """Take up the folder's journal if it is this sweep's, and otherwise begin a new one in memory."""
        self._stored = stored = Journal.read(journal_file(self.folder))
        plan, name = self.plan, self.request.name
        if stored and stored.space == name and name in SPACES and self.request.space == read_space(name):
            # A built-in space's objective is a default, and a sweep that has begun keeps its own.
            self.space = self.space.model_copy(update={"objective": stored.objective})
        if stored and self._keeps_stages:
            self.plan = plan = Plan(plan.spec, plan.cache, plan.stored_keys | journal_keys(stored, plan.cache))
        self.decoders = [(settings, self.plan_at(settings)) for settings in self._decoder_settings()]
        start = plan.settings.flat("compute")
        if stored and self._continues(stored):
            self.journal = stored
            self._restate(start)
        else:
            self.journal = Journal(
                start=start, survey=plan.survey, space=self.request.name, objective=self.space.objective
            )
            if stored and not stored.trials:  # it was stopped before its first trial, and keeps its MLflow run
                self.journal.id = stored.id
        if self.request.replicates is not None:
            self.journal.replicates = self.request.replicates

    def _restate(self, start: Flat) -> None:
        """Make the journal describe these starting settings, which may differ from its own where no trial's score does.

        Its stages are found by the settings that it states, so the two must change together. A decoder that no trial
        has reached may now be another one, and is then measured again.
        """
        journal = self.journal
        outdated = [
            variant
            for variant in journal.variants
            if variant.stages and self.plan_at(variant.settings).decoder.stored() != variant.stages["decoder"]
        ]
        for variant in outdated:
            journal.variants.remove(variant)
            journal.conclusion = None
        for point in _with_stages(journal):
            plan = self.plan_at(point.settings)
            point.stages, point.checksums = plan.stored_stages(), plan.settings.checksums
        journal.start = start

    def _continues(self, stored: Journal) -> bool:
        """Whether this sweep would have tried the stored trials too, and given them the same scores and states."""
        if (
            not stored.trials
            or stored.objective != self.space.objective
            or stored.survey.digest != self.plan.survey.digest
        ):
            return False
        if not self.target.is_baseline and stored.min_bleu != self.bleu_floor(stored):
            return False
        if self._would_mix_protocols(stored):
            return False
        earlier_start = settings_from(stored.start)
        for trial in stored.trials:
            if trial.settings.keys() != set(self.space.keys) or not self.space.holds(trial.settings):
                return False
            steps = [rung.steps for rung in trial.rungs]
            if self.target.has_rungs and not self._on_these_rungs(steps, trial.state == "complete"):
                return False
            plan = self.plan_of(trial)
            earlier, now = settings_of(trial, earlier_start).flat(), plan.settings.flat()
            if any(earlier[key] != now[key] for key in _SCORING):
                return False
            scored = plan.stages.keys() & {"decoder", "noise", self.target.stage(plan).name}
            if trial.stages and any(plan.stages[name].stored() != trial.stages.get(name) for name in scored):
                return False
        return True

    def _on_these_rungs(self, steps: list[int], complete: bool) -> bool:
        """Whether scores after these steps are this sweep's. A scheduler may have had a trial skip its first rungs."""
        return set(steps) <= set(self.rungs) and (not complete or steps[-1] == self.rungs[-1])

    def _would_mix_protocols(self, stored: Journal) -> bool:
        """Whether new trials would be ranked against scores that rest on other words of the validation text."""
        ended = sum(trial.state not in ("unfinished", "failed") for trial in stored.trials)
        if stored.protocol == PROTOCOL_VERSION or ended >= self.wanted or not self.plan.corpus.intact():
            return False
        texts = sample_texts(self.plan.corpus.folder, "valid", self.plan.settings.evaluation.max_reference)
        return sum(len(protocol_words(text)) != len(split_words(text)) for text in texts) > _MOST_RESPELT * len(texts)

    def bleu_floor(self, journal: Journal) -> float:
        """The reconstruction BLEU that a trial needs in order to win."""
        if self.request.min_bleu is not None:
            return self.request.min_bleu
        start = journal.variant_of(self.start)
        return BLEU_KEPT * (start.bleu or 0) if start else 0

    @property
    def is_grid(self) -> bool:
        return self.space.search == "grid"

    def check_overwrite(self) -> None:
        """A sweep may replace its own best model with a better one, but nothing else."""
        advice = "Add --overwrite, or choose another --out (with --cache to share stages)."
        if self._stored and self._stored is not self.journal and self._stored.trials:
            if self._would_mix_protocols(self._stored):
                raise NloError(
                    f"{self.folder.root} holds trials that an earlier release scored, and this one cuts tokenised text "
                    "into other words. Add --overwrite to score them again; their finished stages are reused."
                )
            raise NloError(f"{self.folder.root} holds a sweep with another corpus, space or settings. {advice}")
        if not (held := set(self.folder.held_parts().values())):
            return
        for plan in (self.plan_of(trial) for trial in self.journal.trials if trial.state == "complete"):
            if {plan.decoder.key, self.target.stage(plan).key} <= held:
                self.folder.check_overwrite(plan, "--overwrite")
                return
        raise NloError(f"{self.folder.root} holds a finished model, which this sweep would replace. {advice}")

    def check_own_files(self) -> None:
        """Refuse to replace a file that no sweep wrote."""
        for file in self._results() if self._stored is None else ():
            if file.exists():
                raise NloError(f"{file} was not written by a sweep, and this one would replace it. Move it away.")

    def begin(self) -> None:
        for file in self._results() if self._stored is not self.journal else ():
            file.delete()
        self.save()

    def save(self) -> None:
        journal_file(self.folder).write_json(self.journal.model_dump(mode="json"))

    def _results(self) -> list[Location]:
        return [self.folder.best, *(self.folder.sweep / name for name in FILES)]

    def used_settings(self) -> set[str]:
        """The settings that some trial uses. A searched one that none does is refused."""
        points = [{key: value} for key, values in self.space.choices.items() for value in values]
        points += [{key: span.high} for key, span in self.space.spans.items()]
        points += [{"prior": name} | point for name in self.space.choices.get("prior", ()) for point in points]
        used = {"prior"}.union(*(self.plan_at(point).used_settings() for point in [*points, *self.space.decoders()]))
        for key in self.space.keys:
            if key not in used:
                reason = why_unused(key, self.plan)
                raise NloError(f"Searching {key} would have no effect, because {reason}. Take it out of the space.")
        return used

    def plan_at(self, point: Flat) -> Plan:
        """The plan for some values of the searched settings."""
        return self.plan.with_changes(changes_for(point, self.plan.settings))

    def plan_of(self, trial: Trial) -> Plan:
        return self.plan_at(trial.settings)

    def replicate_seeds(self) -> list[int]:
        """The seeds that follow the search's own."""
        return [(self.plan.settings.seed + step) % (MAX_SEED + 1) for step in range(1, self.journal.replicates + 1)]

    def replicate(self, point: Flat, seed: int) -> Plan:
        """The plan that trains a point again under another seed.

        It keeps the networks that every trial shares, such as the decoder in a sweep of the GAN. Their luck is the same
        for all trials, so it cannot decide between them.
        """
        plan = self.plan_at(point)
        in_all = set.intersection(*({stage.key for stage in each.stages.values()} for _, each in self.decoders))
        return plan.with_seed(seed, [stage for stage in self.target.shared_stages(plan) if stage.key in in_all])

    def name_stages(self, plans: Iterable[Plan]) -> dict[str, str]:
        """Names, by key, for the shared stages that the starting settings do not have: `decoder, decoder.noise=0.5`."""
        start, known = self.plan.settings.flat(), {stage.key for stage in self.plan.stages.values()}
        names: dict[str, str] = {}
        for plan in plans:
            own = plan.settings.flat()
            changes = {key: own[key] for key in (*of_the_decoder(self.start), "seed") if own[key] != start[key]}
            for stage in self.target.shared_stages(plan):
                if stage.key not in known:
                    names.setdefault(stage.key, f"{stage.name}, {describe(changes)}")
        return names

    def is_concluded(self) -> bool:
        conclusion = self.journal.conclusion
        return conclusion is not None and conclusion.seeds == self.replicate_seeds()

    def to_resume(self) -> list[Trial]:
        return [trial for trial in self.journal.trials if trial.state in ("unfinished", "failed")]

    def ended(self) -> list[Trial]:
        return [trial for trial in self.journal.trials if trial.state != "unfinished"]

    def out_of_time(self) -> bool:
        """True after the time budget, once a trial has completed."""
        budget = self.request.time_budget
        spent = budget is not None and time.monotonic() - self.request.made_at > 60 * budget
        return spent and ranking.best(self.journal) is not None

    def has_trials_left(self) -> bool:
        return bool(self.to_resume()) or len(self.journal.trials) < self.wanted

    def finished(self) -> bool:
        if self.has_trials_left() or self.request.needs_results:
            return False
        best = ranking.best(self.journal)
        return best is None or (self.is_concluded() and self.plan_of(best).finished())

    def trial_for(self, config: Mapping[str, Any]) -> Trial:
        """The journal's trial of the settings that a searcher has proposed. It is added if it is new."""
        settings, trials = self.space.point(config, self.plan.settings), self.journal.trials
        if known := self.journal.trial_of(settings):
            return known
        plan = self.plan_at(settings)
        trials.append(
            Trial(
                number=len(trials),
                settings=settings,
                pretrained=plan.spec.pretrained,
                stages=plan.stored_stages(),
                checksums=plan.settings.checksums,
            )
        )
        return trials[-1]

    def _decoder_settings(self) -> list[Flat]:
        """The starting settings' decoder comes first, if the floor is to be measured on it."""
        needed = self.space.decoders()
        if self.is_grid and self.request.search_alg is None:
            reached = [of_the_decoder(point) for point in itertools.islice(self.space.grid(), self.wanted)]
            needed = [settings for settings in needed if settings in reached]
        if self.request.min_bleu is not None:
            return needed
        start = of_the_decoder(self.start)
        return [start, *(settings for settings in needed if settings != start)]


def trial_event(trial: Trial) -> TrialChanged:
    return TrialChanged(trial.number, trial.state, trial.settings, trial.rungs[-1].rppl if trial.rungs else None)


def describe(settings: Flat) -> str:
    return " ".join(f"{key}={value}" for key, value in settings.items())
