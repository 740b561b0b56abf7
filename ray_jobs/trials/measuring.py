"""What a sweep measures outside its trials, spread over a runner."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nlo_core.pipeline.memory import scoring_bytes
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.runner import Runner
from nlo_core.settings.flat import Flat
from ray_jobs.trials.scorer import TrialScorer
from tune_spaces.journal import Objective, Score, Variant


def measure_variants(
    decoders: Sequence[tuple[Flat, Plan]], objective: Objective, runner: Runner
) -> tuple[Score | None, list[Variant]]:
    """Real text's score, and for each decoder its BLEU and the Gaussian's score."""
    first = decoders[0][1]
    tasks = [partial(_variant, settings, plan) for settings, plan in decoders]
    *variants, real = measure(first, objective, runner, [*tasks, partial(TrialScorer.real, plan=first)])
    return real, variants


def measure_real(plan: Plan, objective: Objective, runner: Runner) -> Score | None:
    real: Score | None = measure(plan, objective, runner, [partial(TrialScorer.real, plan=plan)])[0]
    return real


def measure(
    plan: Plan, objective: Objective, runner: Runner, tasks: Sequence[Callable[[TrialScorer], Any]]
) -> list[Any]:
    """Run the tasks on a pool, in which each process has one scorer."""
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
