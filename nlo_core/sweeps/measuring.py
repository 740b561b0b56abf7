"""What a sweep measures before and after its trials, spread over a runner."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nlo_core.presets import Flat
from nlo_core.stages.plan import Plan
from nlo_core.stages.runner import Runner
from nlo_core.stages.stage import Stage
from nlo_core.sweeps.journal import Conclusion, Journal, Objective, Score, Variant
from nlo_core.sweeps.judge import Judge

_SAMPLING_SEEDS = 5


def measure_variants(
    decoders: Sequence[tuple[Flat, Plan]], objective: Objective, runner: Runner
) -> tuple[Score | None, list[Variant]]:
    """Real text's score, and for each decoder its BLEU and the Gaussian's score."""
    first = decoders[0][1]
    questions = [partial(_variant, settings, plan) for settings, plan in decoders]
    *variants, real = _ask(first, objective, runner, [*questions, partial(Judge.real, plan=first)])
    return real, variants


def measure_real(plan: Plan, objective: Objective, runner: Runner) -> Score | None:
    real: Score | None = _ask(plan, objective, runner, [partial(Judge.real, plan=plan)])[0]
    return real


def conclude(plan: Plan, stage: Stage, best: int, journal: Journal, runner: Runner) -> Conclusion:
    """`plan` is that of the trial numbered `best`, and `stage` is what it trained."""
    scores = [partial(Judge.score, plan=plan, stage=stage, draw=draw) for draw in range(1, _SAMPLING_SEEDS)]
    decodings = [partial(_decodings, plan, variant) for variant in journal.variants]
    answers = _ask(plan, journal.objective, runner, [*scores, *decodings])
    reseeded = [journal.trials[best].rungs[-1].rppl, *(score.rppl for score in answers[: len(scores)])]
    return Conclusion(best=best, reseeded=reseeded, decodings=answers[len(scores) :])


def _ask(plan: Plan, objective: Objective, runner: Runner, questions: Sequence[Callable[[Judge], Any]]) -> list[Any]:
    return runner.map_with(partial(Judge, plan, objective), questions)


def _variant(settings: Flat, plan: Plan, judge: Judge) -> Variant:
    return Variant(settings=settings, bleu=judge.bleu(plan), gaussian=judge.score(plan, plan.gaussian))


def _decodings(best: Plan, variant: Variant, judge: Judge) -> list[str] | None:
    plan = best.with_changes(variant.settings)
    return judge.decodings(plan) if plan.prior.key == best.prior.key and plan.decoder.finished() else None
