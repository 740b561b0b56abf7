"""InfoGAN: what each code writes, and whether the text shows which code wrote it."""

from statistics import fmean

from nlo_core.evaluation.context import EvaluationContext
from nlo_core.events import Summary
from nlo_core.generation.strategy import Strategy
from nlo_core.metrics.classifier import Classifier
from nlo_core.networks.conditions import Steering

_LEAST_EACH, _SHOWN_EACH = 10, 4


def study_codes(context: EvaluationContext) -> Summary | None:
    """A classifier learns codes from half of the samples, and `accuracy` is its score on the other half."""
    codes, sample = range(context.outlines.prior.controls.codes), context.outlines.sample
    if not codes:
        return None
    asked = list(codes) * max(_LEAST_EACH, context.settings.steered_samples // len(codes))
    samples = sample(len(asked), Strategy(), context.seed, Steering(codes=asked))
    names, half = [*map(str, asked)], len(asked) // 2
    found = Classifier(samples[:half], names[:half]).predict(samples[half:])
    return {
        "accuracy": fmean(own == other for own, other in zip(names[half:], found, strict=True)),
        "chance": 1 / len(codes),
        "examples": [sample(_SHOWN_EACH, Strategy(), context.seed, Steering(codes=[code])) for code in codes],
    }
