"""What a sweep measures before and after its trials, spread over a runner."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nlo_core.pipeline.memory import scoring_bytes
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.runner import Runner
from nlo_core.settings.flat import Flat
from ray_jobs.trials.scorer import TrialScorer
from ray_jobs.trials.state import SweepState
from tune_spaces.journal import Conclusion, Objective, Score, Trial, Variant

_SAMPLING_SEEDS = 5


def measure_variants(
    decoders: Sequence[tuple[Flat, Plan]], objective: Objective, runner: Runner
) -> tuple[Score | None, list[Variant]]:
    """Real text's score, and for each decoder its BLEU and the Gaussian's score."""
    first = decoders[0][1]
    tasks = [partial(_variant, settings, plan) for settings, plan in decoders]
    *variants, real = _run(first, objective, runner, [*tasks, partial(TrialScorer.real, plan=first)])
    return real, variants


def measure_real(plan: Plan, objective: Objective, runner: Runner) -> Score | None:
    real: Score | None = _run(plan, objective, runner, [partial(TrialScorer.real, plan=plan)])[0]
    return real


def conclude(sweep: SweepState, best: Trial, runner: Runner) -> Conclusion:
    """Score the best trial under more sampling seeds, and decode its prior's vectors with each decoder."""
    journal, plan = sweep.journal, sweep.plan_of(best)
    stage = sweep.target.stage(plan)
    scores = [partial(TrialScorer.score, plan=plan, stage=stage, draw=draw) for draw in range(1, _SAMPLING_SEEDS)]
    others = [sweep.plan_at(best.settings | variant.settings) for variant in journal.variants]
    decodings = [partial(_decodings, plan, other) for other in others]
    results = _run(plan, journal.objective, runner, [*scores, *decodings])
    reseeded = [best.rungs[-1].loss, *(score.loss for score in results[: len(scores)])]
    return Conclusion(best=best.number, reseeded=reseeded, decodings=results[len(scores) :])


def _run(plan: Plan, objective: Objective, runner: Runner, tasks: Sequence[Callable[[TrialScorer], Any]]) -> list[Any]:
    return runner.named("sweep_scores").map_with(
        partial(TrialScorer, plan, objective), tasks, scoring_bytes(plan.spec, plan.stages, objective.samples)
    )


def _variant(settings: Flat, plan: Plan, scorer: TrialScorer) -> Variant:
    return Variant(
        settings=settings,
        pretrained=plan.spec.pretrained,
        stages=plan.stored_stages(),
        checksums=plan.settings.checksums,
        bleu=scorer.bleu(plan),
        gaussian=scorer.score(plan, plan.gaussian),
    )


def _decodings(best: Plan, plan: Plan, scorer: TrialScorer) -> list[str] | None:
    return scorer.decodings(plan) if plan.prior.key == best.prior.key and plan.decoder.finished() else None
