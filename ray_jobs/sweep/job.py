"""The sweep: shared stages once, then trials, then the best of them as a finished run."""

import time
from contextlib import ExitStack
from functools import partial

import torch

from nlo_core import presets
from nlo_core.corpus.survey import Corpus
from nlo_core.errors import DivergedError, NloError, RunFailedError
from nlo_core.events import Event, Finished, Listener, Notice, Started
from nlo_core.report import write_report
from nlo_core.report.leaderboard import write_leaderboard
from nlo_core.run_folder import RunFolder
from nlo_core.stages.builder import Builder
from nlo_core.stages.plan import Plan
from nlo_core.stages.runner import LocalRunner, Runner
from nlo_core.sweeps import ranking
from nlo_core.sweeps.journal import Journal, Variant
from nlo_core.sweeps.measuring import conclude, measure_real, measure_variants
from ray_jobs import pipeline
from ray_jobs.destination import Destination
from ray_jobs.pipeline import Results
from ray_jobs.sweep.study import BLEU_KEPT, Brief, Study, describe
from ray_jobs.sweep.tracking import SweepTracker


def sweep(
    plan: Plan, corpus: Corpus, brief: Brief, to: Destination, overwrite: bool, show: Listener
) -> tuple[Journal, Results]:
    """Ray starts only if something is unfinished."""
    folder = to.folder
    with folder.locked(), ExitStack() as tracking:
        study = Study(plan, brief, folder)
        study.check_overwrite(overwrite)
        plan, journal, tracker = study.plan, study.journal, SweepTracker(to.uri, study, show)
        with ExitStack() as cluster, ExitStack() as training:
            runner: Runner = LocalRunner(torch.device("cpu"))
            if has_work := not study.finished():
                plans = [plan for _, plan in study.decoders]
                for each in plans:
                    pipeline.fetch_pretrained(each, show)
                shared = () if study.subject.is_baseline else ("encoder", "decoder")
                networks = [stage for each in plans for stage in each.networks() if stage.name in shared]
                capacity = cluster.enter_context(pipeline.on_cluster(plan, networks, to.address, show))
                layout, concurrent = capacity.for_trials(brief.concurrent, brief.gpus_per_trial, study.wanted)
                show(Notice(f"  trials: {concurrent} at a time, each on {layout}"))
                to.check_shared(plan)
                runner = on_ray = pipeline.ray_runner(capacity, show)
                training.enter_context(on_ray.keeping_workers(networks))
            folder.begin(plan)
            study.begin()
            tracking.enter_context(tracker.following())
            if has_work:
                (_prepare_tokens if study.subject.is_baseline else _prepare_decoders)(study, corpus, runner, show)
            training.close()
            if study.has_trials_left():
                from ray_jobs.sweep.referee import Referee
                from ray_jobs.sweep.trial import Assignment
                from ray_jobs.sweep.tuner import run_trials

                began = time.monotonic()
                show(Started("Trials"))
                assignment = Assignment(plan, study.subject, journal.objective, study.rungs, capacity, layout)
                run_trials(Referee(study, show, tracker.log_trial), assignment, concurrent)
                show(Finished("Trials", time.monotonic() - began, reused=False))
                if study.has_trials_left():
                    show(Notice("Some trials have not ended. The same command goes on with them."))
            best = _finish_best(study, corpus, runner, show)
        metrics = write_report(best, folder.report, folder.root.name)
        return journal, Results(metrics, folder, tracker.finish(metrics))


def _prepare_tokens(study: Study, corpus: Corpus, runner: Runner, show: Listener) -> None:
    """A baseline's trials need no more. Outlines are trained once, to stand beside the winner."""
    pipeline.build(Builder(study.plan, runner, show, corpus), [study.plan.corpus, study.plan.tokens])
    study.journal.real = study.journal.real or measure_real(study.plan, study.journal.objective, runner)
    study.save()


def _prepare_decoders(study: Study, corpus: Corpus, runner: Runner, show: Listener) -> None:
    """Build all that trials share, and measure each decoder that is new to the journal."""
    journal, built, new = study.journal, set[str](), []
    for settings, plan in study.decoders:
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
            if plan is study.decoders[0][1] and study.brief.min_bleu is None:  # the floor is measured on this one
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
    floor = study.brief.min_bleu
    start = journal.variant_of(study.start)
    journal.min_bleu = floor if floor is not None else BLEU_KEPT * (start.bleu or 0 if start else 0)
    listed = study.space.decoders()
    journal.variants.sort(key=lambda variant: listed.index(variant.settings) if variant.settings in listed else -1)
    study.save()
    highest = max((variant.bleu or 0 for variant in journal.variants if variant.settings in listed), default=0)
    if highest < journal.min_bleu:
        raise NloError(
            f"No trial can win: the best decoder's BLEU is {highest:.1f}, and the floor is {journal.min_bleu:.1f}. "
            "Search less noise, or lower the floor with --min-bleu."
        )


def _finish_best(study: Study, corpus: Corpus, runner: Runner, show: Listener) -> Plan:
    """Write the leaderboard, publish the winner as the run's model, and score it on the reference."""
    journal, folder = study.journal, study.folder
    write = partial(write_leaderboard, journal, folder.sweep, folder.root.name)
    if (best := ranking.best(journal)) is None:
        write()
        first = ranking.ranked(journal)[0]
        raise RunFailedError(
            f"No trial ran to its end. The first in {folder.sweep / 'leaderboard.html'} is trial {first.number}: "
            f"{first.reason or first.state}."
        )
    plan = study.plan_of(best)
    builder = Builder(plan, runner, partial(_unless_reused, show), corpus)
    for stage in plan.training_stages():
        builder.build(stage)
    if journal.conclusion is None:
        show(Started("Score the winner"))
        journal.conclusion = conclude(plan, study.subject.stage(plan), best.number, journal, runner)
        study.save()
    write()
    _write_best_settings(plan, folder)
    folder.publish_model(plan)
    builder.build(plan.evaluation)
    return plan


def _unless_reused(show: Listener, event: Event) -> None:
    if not (isinstance(event, Finished) and event.reused):
        show(event)


def _write_best_settings(plan: Plan, folder: RunFolder) -> None:
    folder.best.write_bytes(presets.to_yaml(plan.settings, without={"compute"}).encode())
