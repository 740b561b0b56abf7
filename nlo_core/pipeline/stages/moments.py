"""The stages `transform` and `gaussian`, which are fitted in closed form to the vectors' mean and covariance."""

from collections.abc import Sequence

from nlo_core.corpus.survey import Corpus
from nlo_core.errors import DivergedError
from nlo_core.events import Summary
from nlo_core.metrics.moments import Moments
from nlo_core.networks.gaussian import Gaussian
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind
from nlo_core.settings.key import Key
from nlo_core.training.batching import Shards

_MOMENT_ROWS, _ROWS_AT_ONCE = 131_072, 4096
_COLLAPSED_DEVIATION = 1e-5


class TransformStage(StageKind):
    name = "transform"
    title = "Scale the vectors"
    part = "transform"

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["vectors"]

    def key(self, spec: RunSpec) -> Key:
        return Key(spec.settings.vectors.in_effect())

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        identity = Transform(stage.ancestors["vectors"].summary()["width"])
        moments = _moments(stage, identity)
        deviation = float(moments.covariance.diagonal().mean().clamp(min=0).sqrt())
        if deviation < _COLLAPSED_DEVIATION:
            raise DivergedError(
                "The encoder has collapsed: it gives every sentence the same vector. Lower encoder.noise or "
                "encoder.learning_rate, or choose another encoder."
            )
        own = stage.settings.vectors
        (Transform.fit(moments, own.whiten) if own.standardise else identity).save(stage.part)
        return {"deviation": deviation}


class GaussianStage(StageKind):
    """The control that every report sets beside the prior."""

    name = "gaussian"
    title = "Fit the Gaussian"
    part = "prior/gaussian"

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["vectors", "transform"]

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        Gaussian.fit(_moments(stage, Transform.load(stage.ancestors["transform"].part))).save(stage.part)
        return {}


def _moments(stage: Stage, transform: Transform) -> Moments:
    windows = Shards("train", vectors=stage.ancestors["vectors"].folder).scan(_MOMENT_ROWS)
    return Moments.of(transform(piece) for window in windows for piece in window.vectors.split(_ROWS_AT_ONCE))
