"""InfoGAN: what each code writes, and whether the text shows which code wrote it."""

from statistics import fmean

from nlo_core.decoding.strategy import Strategy
from nlo_core.metrics.classifier import Classifier
from nlo_core.stages.stage import Summary
from nlo_core.steering import Steering
from nlo_core.studies.bench import Bench

_LEAST_EACH, _SHOWN_EACH = 10, 4


def study_codes(bench: Bench) -> Summary:
    """A classifier learns codes from half of the samples, and `accuracy` is its score on the other half."""
    codes, sample = range(bench.outlines.prior.controls.codes), bench.outlines.sample
    asked = list(codes) * max(_LEAST_EACH, bench.settings.steered_samples // len(codes))
    samples, names, half = (
        sample(len(asked), Strategy(), bench.seed, Steering(codes=asked)),
        [*map(str, asked)],
        len(asked) // 2,
    )
    found = Classifier(samples[:half], names[:half]).predict(samples[half:])
    return {
        "accuracy": fmean(own == other for own, other in zip(names[half:], found, strict=True)),
        "chance": 1 / len(codes),
        "examples": [sample(_SHOWN_EACH, Strategy(), bench.seed, Steering(codes=[code])) for code in codes],
    }
