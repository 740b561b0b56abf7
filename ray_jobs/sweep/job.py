"""The sweep: shared stages once, then trials, then the best of them as a finished run."""

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import torch

from nlo_core.corpus.survey import Corpus
from nlo_core.errors import DivergedError, NloError, RunFailedError
from nlo_core.events import Event, Finished, Listener, Notice, Started, ignore
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.memory import scoring_bytes
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.runner import LocalRunner, Runner
from ray_jobs import pipeline
from ray_jobs.destination import Destination
from ray_jobs.pipeline import Results
from ray_jobs.sweep.logger import SweepTracker
from ray_jobs.sweep.measuring import conclude, measure_real, measure_variants
from ray_jobs.sweep.state import BLEU_KEPT, SweepRequest, SweepState, describe
from tune_spaces import ranking
from tune_spaces.journal import Journal, Variant
from tune_spaces.leaderboard import write_leaderboard


def run_sweep(
    plan: Plan, corpus: Corpus, request: SweepRequest, to: Destination, overwrite: bool, show: Listener
) -> tuple[Journal, Results]:
    """Ray starts only if something is unfinished."""
    folder = to.folder
    with folder.locked(), ExitStack() as tracking:
        sweep = SweepState(plan, request, folder)
        sweep.check_overwrite(overwrite)
        plan, journal, tracker = sweep.plan, sweep.journal, SweepTracker(to.uri, sweep, show)
        with ExitStack() as cluster, ExitStack() as training:
            runner: Runner = LocalRunner(torch.device("cpu"))
            if has_work := not sweep.finished():
                plans = [plan for _, plan in sweep.decoders]
                for each in plans:
                    pipeline.fetch_pretrained(each, show)
                shared = () if sweep.target.is_baseline else ("encoder", "draft", "decoder", "corrector")
                networks = [stage for each in plans for stage in each.networks() if stage.name in shared]
                capacity = cluster.enter_context(pipeline.on_cluster(plan, networks, to.address, show))
                memory = scoring_bytes(plan, sweep.space.objective.samples)
                layout, concurrent = capacity.for_trials(
                    request.concurrent, request.gpus_per_trial, sweep.wanted, memory
                )
                show(Notice(f"  trials: {concurrent} at a time, each on {layout}"))
                to.check_shared(plan)
                runner = on_ray = pipeline.ray_runner(capacity, show)
                training.enter_context(on_ray.keeping_workers(networks))
            folder.begin(plan)
            sweep.begin()
            tracking.enter_context(tracker.running())
            if has_work:
                (_prepare_tokens if sweep.target.is_baseline else _prepare_decoders)(sweep, corpus, runner, show)
            training.close()
            if sweep.has_trials_left():
                from ray_jobs.sweep.scheduler import TrialScheduler
                from ray_jobs.sweep.trial import TrialConfig
                from ray_jobs.sweep.tuner import run_trials

                began = time.monotonic()
                show(Started("Trials"))
                silent = replace(capacity, listener=ignore)  # the terminal cannot be sent to a trial
                shared_config = TrialConfig(plan, sweep.target, journal.objective, sweep.rungs, silent, layout)
                run_trials(TrialScheduler(sweep, show, tracker.log_trial), shared_config, concurrent)
                show(Finished("Trials", time.monotonic() - began, reused=False))
                if sweep.has_trials_left():
                    show(Notice("Some trials have not ended. The same command goes on with them."))
            best = _finish_best(sweep, corpus, runner, show)
        metrics = folder.publish_report(best)
        return journal, Results(metrics, folder, tracker.finish(metrics))


def _prepare_tokens(sweep: SweepState, corpus: Corpus, runner: Runner, show: Listener) -> None:
    """A baseline's trials need no more. Outlines are trained once, to stand beside the winner."""
    stages = [stage for name, stage in sweep.plan.stages.items() if name in ("corpus", "tokens", "constraints")]
    pipeline.build(Builder(sweep.plan, runner, show, corpus), stages)
    sweep.journal.real = sweep.journal.real or measure_real(sweep.plan, sweep.journal.objective, runner)
    sweep.save()


def _prepare_decoders(sweep: SweepState, corpus: Corpus, runner: Runner, show: Listener) -> None:
    """Build all that trials share, and measure each decoder that is new to the journal."""
    journal, built, new = sweep.journal, set[str](), []
    for settings, plan in sweep.decoders:
        variant = journal.variant_of(settings)
        if variant and variant.failure:
            continue
        if settings:
            show(Notice(f"With {describe(settings)}:"))
        later = {stage.key for stage in [*plan.priors.values(), *plan.baselines.values()]}  # for trials, or the winner
        stages = [stage for stage in plan.training_stages() if stage.key not in built | later]
        try:
            pipeline.build(Builder(plan, runner, show, corpus), stages)
        except DivergedError as error:
            if plan is sweep.decoders[0][1] and sweep.request.min_bleu is None:  # the floor is measured on this one
                raise
            show(Notice(f"{error} Its trials rank last.", warning=True))
            journal.variants.append(Variant(settings=settings, failure=str(error).partition(". ")[0]))
            continue
        built |= {stage.key for stage in stages}
        if variant is None:
            new.append((settings, plan))
    if new:
        show(Started("Score the controls"))
        journal.real, variants = measure_variants(new, journal.objective, runner)
        journal.variants += variants
    floor = sweep.request.min_bleu
    start = journal.variant_of(sweep.start)
    journal.min_bleu = floor if floor is not None else BLEU_KEPT * (start.bleu or 0 if start else 0)
    listed = sweep.space.decoders()
    journal.variants.sort(key=lambda variant: listed.index(variant.settings) if variant.settings in listed else -1)
    sweep.save()
    highest = max((variant.bleu or 0 for variant in journal.variants if variant.settings in listed), default=0)
    if highest < journal.min_bleu:
        raise NloError(
            f"No trial can win: the best decoder's BLEU is {highest:.1f}, and the floor is {journal.min_bleu:.1f}. "
            "Search less noise, or lower the floor with --min-bleu."
        )


def _finish_best(sweep: SweepState, corpus: Corpus, runner: Runner, show: Listener) -> Plan:
    """Write the leaderboard, publish the winner as the run's model, and score it on the reference."""
    journal, folder = sweep.journal, sweep.folder
    write = partial(write_leaderboard, journal, sweep.start, folder.sweep, folder.root.name)
    if (best := ranking.best(journal)) is None:
        write()
        first = ranking.ranked(journal)[0]
        raise RunFailedError(
            f"No trial ran to its end. The first in {folder.sweep / 'leaderboard.html'} is trial {first.number}: "
            f"{first.reason or first.state}."
        )
    plan = sweep.plan_of(best)
    builder = Builder(plan, runner, partial(_unless_reused, show), corpus)
    for stage in plan.training_stages():
        builder.build(stage)
    if journal.conclusion is None:
        show(Started("Score the winner"))
        journal.conclusion = conclude(plan, sweep.target.stage(plan), best.number, journal, runner)
        sweep.save()
    write()
    _write_best_settings(plan, folder)
    folder.publish_model(plan)
    builder.build(plan.evaluation)
    return plan


def _unless_reused(show: Listener, event: Event) -> None:
    if not (isinstance(event, Finished) and event.reused):
        show(event)


def _write_best_settings(plan: Plan, folder: RunFolder) -> None:
    folder.best.write_bytes(plan.settings.to_yaml("compute").encode())
