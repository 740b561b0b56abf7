"""The setting `minutes`: networks' sizes and steps, chosen so that training takes that long on the hardware.

The time is that of the stages which make outlines: the encoder, encoding, the decoder and the prior. Each baseline gets
as much again. No network trains for more than its `epochs`, so on a small corpus the run ends early.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from nlo_core.baselines import BASELINES
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.planning.estimates import Estimate, Estimator
from nlo_core.pipeline.planning.hardware import Hardware
from nlo_core.pipeline.planning.layouts import Planner
from nlo_core.pipeline.stage import Stage
from nlo_core.priors import PRIORS
from nlo_core.settings.fields import Optimisation
from nlo_core.settings.flat import Flat
from nlo_core.training.cost import Sizes


class Shape(NamedTuple):
    """A Transformer's size, and the fewest training tokens at which it beats the next smaller one in equal time."""

    width: int
    layers: int
    tokens: float


LADDER = (
    Shape(128, 2, 0),
    Shape(192, 2, 24e6),
    Shape(192, 3, 36e6),
    Shape(256, 3, 64e6),
    Shape(256, 4, 85e6),
    Shape(320, 4, 133e6),
    Shape(384, 6, 290e6),
    Shape(512, 6, 510e6),
    Shape(768, 8, 1500e6),
    Shape(1024, 12, 4100e6),
)
"""`benchmarks/ladder.py` compared the first two on Europarl. The second trails by 0.06, 0.04 and 0.01 nats after 4, 8
and 16 minutes of one core, which puts their crossing at 24 million of its tokens. The others go on in proportion to the
weights of their blocks."""
_TOKENS_IF_ALL_EPOCHS_FIT = 1 / 9
"""A Transformer that has time for all its epochs sees as many tokens as a smaller one, and needs only this share of its
`tokens`. It gives Europarl the size that the `gpu` preset was tuned to on an H100. At the other end, the second shape
beat the first on 2.9 million tokens."""
_HEAD_WIDTH = 64
_RATE_AT_128 = 0.006
"""The best learning rate at a width of 128. It falls with the root of the width."""
_STEP_TOKENS_AT_A_MILLION = 2000
"""The best batch, in tokens, for a million tokens of training. It grows with their cube root."""
_GPU_STEP_TOKENS = 16_000
"""A GPU takes no less time over a smaller batch."""
_ENCODER_SHARE, _PRIOR_SHARE, _ENCODING_SHARE = 0.15, 0.08, 0.2
"""The most of the time that these may take. The decoder gets the rest."""
_FEWEST_STEPS, _FEWEST_SENTENCES = 50, 50_000


@dataclass
class _Sizing:
    """A plan that is sized one stage after another. It never changes a setting that the user chose."""

    plan: Plan
    chosen: Flat
    estimator_for: Callable[[Plan], Estimator]

    def change(self, values: Flat) -> None:
        self.plan = self.plan.with_changes({key: value for key, value in values.items() if key not in self.chosen})

    def estimate(self, name: str) -> Estimate:
        """What a stage would take with all the hardware to itself."""
        planner = Planner([stage := self.plan.stages[name]], self.estimator_for(self.plan))
        return planner.play(planner.schedule())[stage.key].estimate

    def fit_steps(self, name: str, seconds: float) -> None:
        """Lower a network's steps to those that fit in the time."""
        stage = self.plan.stages[name]
        if not (stage.kind.component and stage.kind.component.takes_steps):
            return
        section = stage.settings.of(stage.kind.component.settings)
        if not isinstance(section, Optimisation):
            key, replicas = f"{section.section}.steps", 1
        elif any(f"{section.section}.{key}" in self.chosen for key in ("steps", "epochs", "max_steps")):
            return
        else:
            key, replicas = f"{section.section}.{'steps' if section.steps else 'max_steps'}", section.replicas
            self.change({} if section.steps else {key: None})
        estimate = self.estimate(name)
        if estimate.is_known and estimate.seconds > seconds:
            share = (seconds - estimate.start_seconds) / (estimate.seconds - estimate.start_seconds)
            self.change({key: replicas * max(_FEWEST_STEPS, _rounded(share * estimate.steps))})

    def fit_transformer(self, name: str, width_key: str, seconds: float) -> None:
        """Choose the largest Transformer that would see enough tokens in the time, with its batch and its rate."""
        for shape in reversed(LADDER):
            sizes = {width_key: shape.width, "layers": shape.layers, "heads": shape.width // _HEAD_WIDTH}
            if f"{name}.{width_key}" in self.chosen:
                del sizes["heads"]
            self.change({f"{name}.{key}": value for key, value in sizes.items()})
            values = self.plan.settings.flat()
            width = values[f"{name}.{width_key}"]
            self.change({f"{name}.learning_rate": round(_RATE_AT_128 * math.sqrt(128 / width), 4)})
            tokens = shape.tokens
            for _ in range(2):  # the batch follows from the tokens, which depend a little on the batch
                estimator = self.estimator_for(self.plan)
                step_tokens = _STEP_TOKENS_AT_A_MILLION * max(1, tokens / 1e6) ** (1 / 3)
                step_tokens = max(step_tokens, _GPU_STEP_TOKENS * estimator.hardware.device.is_gpu)
                # With a larger batch than this, `min_steps` would add epochs.
                most_rows = values[f"{name}.epochs"] * estimator.sizes.sentences / max(1, values[f"{name}.min_steps"])
                rows = min(step_tokens / estimator.sizes.tokens, most_rows)
                self.change({f"{name}.batch_size": 8 * math.ceil(rows / 8)})
                self.fit_steps(name, seconds)
                cost = estimator.cost(self.plan.stages[name])
                tokens = cost.steps * cost.tokens if cost else 0
            is_cut_short = self.plan.settings.flat()[f"{name}.max_steps"] or self.estimate(name).seconds > seconds
            if tokens >= shape.tokens * (1 if is_cut_short else _TOKENS_IF_ALL_EPOCHS_FIT):
                return


def sized(plan: Plan, chosen: Flat, hardware: Hardware, sizes_of: Callable[[Plan], Sizes]) -> Plan:
    """The plan with the sizes and steps that its `minutes` allow, but for the settings that the user has `chosen`."""
    assert plan.settings.minutes is not None
    seconds, systems = 60 * plan.settings.minutes, plan.settings.systems
    sizing = _Sizing(plan, chosen, lambda each: Estimator(sizes_of(each), hardware))
    _limit_corpus(sizing, _ENCODING_SHARE * seconds)
    is_transformer = plan.spec.decoder.name == "transformer"
    if is_transformer:  # the autoencoder's own decoder has this width too
        sizing.fit_transformer("decoder", "embedding", (1 - _ENCODER_SHARE - _PRIOR_SHARE) * seconds)
    sizing.fit_steps("encoder", _ENCODER_SHARE * seconds)
    for prior in plan.priors.values():
        sizing.fit_steps(prior.name, _PRIOR_SHARE * seconds)
    others = [stage.name for stage in _of_outlines(sizing.plan) if stage.name != "decoder"]
    sizing.fit_steps("decoder", seconds - sum(sizing.estimate(name).seconds for name in others))
    spent = sum(sizing.estimate(stage.name).seconds for stage in _of_outlines(sizing.plan))
    # The Transformer is sized whether or not the run has it, since a later command may add it.
    sizing.plan = sizing.plan.with_changes({"systems": [*systems, "transformer"]})
    for name in sizing.plan.settings.systems:
        if name == "transformer" and is_transformer:
            sizing.fit_transformer(name, "hidden", spent)
        else:
            sizing.fit_steps(BASELINES[name].section, spent)
    return sizing.plan.with_changes({"systems": systems})


def describe(plan: Plan, sizes: Sizes) -> str:
    """What was chosen, as a sentence for the user."""
    decoder, values = plan.settings.decoder, plan.settings.flat()
    steps, batch = decoder.steps_for(sizes.sentences), decoder.batch_for(sizes.sentences)
    shape = f" of {values['decoder.layers']} layers of {values['decoder.embedding']}" * (decoder.name == "transformer")
    limit = plan.settings.corpus.limit
    sample = f" of a sample of {limit:,} sentences" if limit and limit < plan.survey.sentences else ""
    text = (
        f"With --minutes {plan.settings.minutes:g}, a decoder{shape} takes {steps:,} steps, which are "
        f"{steps * batch / sizes.sentences:.2g} epochs{sample}."
    )
    is_capped = decoder.steps is None and (decoder.max_steps is None or steps * decoder.replicas < decoder.max_steps)
    return f"{text} More would overfit this corpus, so training ends early." if is_capped else text


def _of_outlines(plan: Plan) -> list[Stage]:
    names = "encoder", "vectors", "token_vectors", "draft", "augmentation", "decoder", "noise"
    return [plan.stages[name] for name in (*names, PRIORS[plan.settings.prior].section) if name in plan.stages]


def _limit_corpus(sizing: _Sizing, seconds: float) -> None:
    """Keep to a sample of the corpus, if encoding all of it would take longer than this."""
    if "corpus.limit" in sizing.chosen:
        return
    sizing.change({"corpus.limit": None})
    estimate, sentences = sizing.estimate("vectors"), sizing.plan.survey.sentences
    if estimate.is_known and estimate.seconds > seconds:
        share = (seconds - estimate.start_seconds) / (estimate.seconds - estimate.start_seconds)
        limit = max(_FEWEST_SENTENCES, _rounded(share * sentences))
        sizing.change({"corpus.limit": limit if limit < sentences else None})


def _rounded(number: float) -> int:
    """To two figures, since the estimates have no more."""
    return int(float(f"{number:.2g}"))
