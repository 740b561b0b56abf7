"""The sweep, as a job for the one driver: the shared stages once, then the trials, of which the best is published."""

import time
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, cast

from nlo_core.corpus.survey import Corpus
from nlo_core.errors import DivergedError, NloError, RunFailedError
from nlo_core.events import Finished, Listener, Notice, Started, ignore
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.driver import Job
from nlo_core.pipeline.memory import scoring_bytes
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.schedule import Layout
from nlo_core.pipeline.stage import Stage
from ray_jobs.destination import Destination
from ray_jobs.session import laying_out
from ray_jobs.trials.measuring import measure_real, measure_variants
from ray_jobs.trials.replicates import Replicates
from ray_jobs.trials.state import SweepState, describe, trial_event
from tune_spaces import ranking
from tune_spaces.journal import Journal, Score, Variant
from tune_spaces.leaderboard import write_leaderboard

if TYPE_CHECKING:  # these import Ray, which a finished sweep does not need
    from ray_jobs.capacity import Capacity
    from ray_jobs.runner import RayRunner

_FPPL_HEADROOM = 1.15
"""How far above the lowest FPPL a raised goal lies, so that a prior a little worse than the Gaussian still meets it."""


class SweepJob(Job):
    """A job that chooses its plan by running trials."""

    def __init__(self, sweep: SweepState, corpus: Corpus, overwrite: bool, destination: Destination) -> None:
        super().__init__(sweep.plan, sweep.folder, corpus, overwrite)
        self.sweep, self._destination = sweep, destination

    def check(self) -> None:
        self.sweep.read_journal()
        self.plan = self.sweep.plan
        self.sweep.check_own_files()
        if not self.overwrite:
            self.sweep.check_overwrite()

    def finished(self) -> bool:
        return self.sweep.finished()

    def plans(self) -> list[Plan]:
        return [plan for _, plan in self.sweep.decoders]

    def stages(self) -> list[Stage]:
        shared = (stage for plan in self.plans() for stage in self.sweep.target.shared_stages(plan))
        return list({stage.key: stage for stage in shared}.values())

    def named_stages(self) -> dict[str, Stage]:
        names = self.sweep.name_stages(self.plans())
        return super().named_stages() | {names[stage.key]: stage for stage in self.stages() if stage.key in names}

    def begin(self) -> None:
        super().begin()
        self.sweep.begin()

    def choose(self, builder: Builder) -> Plan:
        sweep = self.sweep
        for trial in sweep.journal.trials:
            builder.listener(trial_event(trial))
        if sweep.has_trials_left() or sweep.request.needs_results:
            capacity = cast("RayRunner", builder.runner).capacity
            memory = scoring_bytes(self.plan.spec, self.plan.stages, sweep.space.objective.samples)
            asked = sweep.request
            layout, concurrent = capacity.for_trials(asked.concurrent, asked.gpus_per_trial, sweep.wanted, memory)
            builder.listener(Notice(f"  trials: {concurrent} at a time, each on {layout}"))
            self._destination.check_shared(self.plan)  # the trials may have brought new nodes
            (_prepare_tokens if sweep.target.is_baseline else _prepare_decoders)(sweep, builder)
            self._run_trials(capacity, layout, concurrent, builder.listener)
        return _finish_best(Replicates(sweep, builder, partial(laying_out, self, builder.runner)))

    def _run_trials(self, capacity: "Capacity", layout: Layout, concurrent: int, show: Listener) -> None:
        from ray_jobs.trials.recorder import Recorder
        from ray_jobs.trials.trial import TrialConfig
        from ray_jobs.trials.tuner import run_trials

        sweep, began = self.sweep, time.monotonic()
        show(Started("Trials"))
        silent = replace(capacity, listener=ignore)  # the terminal cannot be sent to a trial
        shared = TrialConfig(sweep.plan, sweep.space, sweep.target, sweep.journal, sweep.rungs, silent, layout)
        run_trials(Recorder(sweep, show), shared, concurrent)
        show(Finished("Trials", time.monotonic() - began, reused=False))
        if sweep.has_trials_left():
            show(Notice("Some trials have not ended. The same command goes on with them."))


def _prepare_tokens(sweep: SweepState, builder: Builder) -> None:
    """Build all that a baseline's trials share. Outlines are trained once, afterwards, to stand beside the winner."""
    builder.build(sweep.target.shared_stages(sweep.plan))
    sweep.journal.real = sweep.journal.real or measure_real(sweep.plan, sweep.journal.objective, builder.runner)
    sweep.save()


def _prepare_decoders(sweep: SweepState, builder: Builder) -> None:
    """Build all that trials share, and measure each decoder that is new to the journal."""
    journal, show, new = sweep.journal, builder.listener, []
    failed = [variant.settings for variant in journal.variants if variant.failure]
    decoders = [(settings, plan) for settings, plan in sweep.decoders if settings not in failed]
    builder.build((stage for _, plan in decoders for stage in sweep.target.shared_stages(plan)), past_divergence=True)
    for settings, plan in decoders:
        variant = journal.variant_of(settings)
        try:
            builder.build(sweep.target.shared_stages(plan))
        except DivergedError as error:
            if plan is sweep.decoders[0][1] and sweep.request.min_bleu is None:  # the floor is measured on this one
                raise
            show(Notice(f"With {describe(settings)}: {error} Its trials rank last.", warning=True))
            journal.variants.append(Variant(settings=settings, failure=str(error).partition(". ")[0]))
            continue
        if variant is None:
            new.append((settings, plan))
    if new:
        show(Started("Score the controls"))
        journal.real, variants = measure_variants(new, journal.scored_by, builder.runner)
        if not journal.trials and (control := variants[0].gaussian) and control.misses_fppl:
            _raise_fppl(journal, control, show)
            journal.real, variants = measure_variants(new, journal.scored_by, builder.runner)
        journal.variants += variants
    journal.min_bleu = sweep.bleu_floor(journal)
    listed = sweep.space.decoders()
    journal.variants.sort(key=lambda variant: listed.index(variant.settings) if variant.settings in listed else -1)
    sweep.save()
    highest = max((variant.bleu or 0 for variant in journal.variants if variant.settings in listed), default=0)
    if not journal.reaches_floor(highest):
        raise NloError(
            f"No trial can win: the best decoder's BLEU is {highest:.1f}, and the floor is {journal.min_bleu:.1f}. "
            "Search less noise, or lower the floor with --min-bleu."
        )


def _raise_fppl(journal: Journal, control: Score, show: Listener) -> None:
    """Have the trials match an FPPL that the first decoder can reach. Its `control` has missed the goal."""
    asked = journal.scored_by.fppl
    assert asked is not None
    assert control.fppl_goal is not None
    journal.raised_fppl = float(f"{_FPPL_HEADROOM * asked * control.fppl / control.fppl_goal:.2g}")
    show(
        Notice(
            f"The starting decoder cannot get down to {asked:g} times real text's FPPL, so trials are scored at "
            f"{journal.raised_fppl:g} times it."
        )
    )


def _finish_best(replicates: Replicates) -> Plan:
    """Choose the winner and finish its stages, write the leaderboard and the best settings, and return its plan."""
    sweep, journal, folder = replicates.sweep, replicates.sweep.journal, replicates.sweep.folder
    write = partial(write_leaderboard, journal, folder.sweep, folder.root.name)
    if ranking.best(journal) is None:
        write()
        first = ranking.ranked(journal)[0]
        raise RunFailedError(
            f"No trial ran to its end. The first in {folder.sweep / 'leaderboard.html'} is trial {first.number}: "
            f"{first.reason or first.state}."
        )
    if journal.conclusion is None or not sweep.is_concluded():
        journal.conclusion = None
        journal.conclusion = replicates.conclude()
        sweep.save()
    plan = sweep.plan_of(journal.trials[journal.conclusion.best])
    replicates.builder.build(plan.training_stages())
    write()
    folder.best.write_bytes(plan.settings.to_yaml("compute").encode())
    return plan
