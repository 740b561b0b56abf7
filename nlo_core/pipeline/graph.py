"""The graph of stages. Each stage's file in `stages/` says what it reads, and which settings it uses.

corpus -> tokens -> encoder -> vectors -> transform -+-> decoder ---------+
   |         |                                       +-> priors, gaussian +-> evaluation
   |         +-> baselines -----------------------------------------------+
   +-> constraints, copy_filter ------------------------------------------+

Around the decoder, each only if the settings ask for it:

token_vectors -> draft -> augmentation -> decoder -> noise -> a widening for each prior

With `--init`, the stage `init` comes first, and `tokens`, `encoder` and `transform` keep what it has copied in.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nlo_core.baselines import BASELINES
from nlo_core.encoders.kind import PretrainedKind
from nlo_core.errors import NloError
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind, StoredStage
from nlo_core.pipeline.stages.augmentation import AugmentationStage
from nlo_core.pipeline.stages.components import BaselineStage, EncoderStage, PretrainedEncoderStage, PriorStage
from nlo_core.pipeline.stages.constraints import ConstraintsStage
from nlo_core.pipeline.stages.copy_filter import CopyFilterStage
from nlo_core.pipeline.stages.corpus import CorpusStage
from nlo_core.pipeline.stages.decoders import DecoderStage, DraftStage
from nlo_core.pipeline.stages.evaluation import EvaluationStage
from nlo_core.pipeline.stages.init import InitStage, KeptEncoderStage, KeptTokensStage, KeptTransformStage
from nlo_core.pipeline.stages.moments import GaussianStage, TransformStage
from nlo_core.pipeline.stages.noise import NoiseStage
from nlo_core.pipeline.stages.reference import ReferenceStage
from nlo_core.pipeline.stages.token_vectors import TokenVectorsStage
from nlo_core.pipeline.stages.tokens import TokensStage
from nlo_core.pipeline.stages.vectors import VectorsStage
from nlo_core.pipeline.stages.widening import WideningStage
from nlo_core.priors import PRIORS
from nlo_core.storage.location import Location


def stage_kinds(spec: RunSpec) -> list[StageKind]:
    """The stages that a run has, in the order in which they are built."""
    settings, encoder = spec.settings, spec.encoder
    decoder = DecoderStage(spec.decoder)
    baselines = [BaselineStage(BASELINES[name]) for name in settings.systems]
    priors = [PRIORS[name] for name in settings.priors]
    init = settings.init.model
    new_encoder = PretrainedEncoderStage(encoder) if isinstance(encoder, PretrainedKind) else EncoderStage(encoder)
    table: list[tuple[StageKind, object]] = [
        # The stage, and whether this run has it.
        (InitStage(), init),
        *((weights, True) for kind in [decoder, *baselines] for weights in kind.weights(spec)),
        (CorpusStage(), True),
        (KeptTokensStage() if init else TokensStage(), True),
        (ConstraintsStage(), settings.sampling.real_words or settings.sampling.no_loops),
        (CopyFilterStage(), settings.sampling.no_copies),
        (KeptEncoderStage() if init else new_encoder, True),
        (VectorsStage(), True),
        (KeptTransformStage() if init else TransformStage(), True),
        (GaussianStage(), True),
        (TokenVectorsStage(), spec.lexical),
        (DraftStage(spec.decoder), spec.augmented),
        (AugmentationStage(), spec.augmented),
        (decoder, True),
        (NoiseStage(), settings.decoder.keep_bleu),
        *((PriorStage(prior), True) for prior in priors),
        *((WideningStage(prior), settings.sampling.max_copies and prior.has_mixture(settings)) for prior in priors),
        *((baseline, True) for baseline in baselines),
        (ReferenceStage(), spec.reference),
    ]
    kinds = sorted((kind for kind, wanted in table if wanted), key=lambda kind: not kind.fetches)
    return [*kinds, EvaluationStage([kind.name for kind in kinds if kind.part])]


def stage_graph(
    spec: RunSpec, cache: Location, stored_keys: Mapping[str, str], kept: Sequence[Stage] = ()
) -> dict[str, Stage]:
    """The run's stages by name, each after its inputs. The `kept` stages of another run replace their namesakes."""
    stages: dict[str, Stage] = {}
    others = {stage.name: stage for stage in kept}
    for kind in stage_kinds(spec):
        if kind.name in stages:
            raise NloError(f"Two stages are named {kind.name}. Give your component's settings another `section`.")
        inputs = [stages[name] for name in kind.inputs(spec)]
        stages[kind.name] = others.get(kind.name) or Stage.of(kind, spec, cache, inputs, stored_keys)
    return stages


def stored_keys(
    spec: RunSpec, cache: Location, stored: Mapping[str, StoredStage], *, outdated_too: bool = False
) -> dict[str, str]:
    """For stages that were `stored` for `spec`, a map from each one's keys as computed now to its stored ones.

    With it a run finds its stages whatever has changed in how keys are computed, such as a new setting. A stage whose
    version has been raised since is left out, with all that depends on it. With `outdated_too` only an outdated
    evaluation is, since a stored model can still be used and scored.
    """
    keys: dict[str, str] = {}
    stages: dict[str, Stage] = {}
    for kind in stage_kinds(spec):
        record, names = stored.get(kind.name), kind.inputs(spec)
        if record is None or not stages.keys() >= set(names):
            continue
        if record.version != kind.version and (not outdated_too or isinstance(kind, EvaluationStage)):
            continue
        inputs = [stages[name] for name in names]
        # A corpus that has to be split again may be split differently now, and then no later stage would fit it.
        if isinstance(kind, CorpusStage) and not _can_be_reused(Stage.of(kind, spec, cache, [], {}), record):
            break
        keys[Stage.of(kind, spec, cache, inputs, {}).checkpoint_key] = record.checkpoint_key
        keys[Stage.of(kind, spec, cache, inputs, keys).key] = record.key
        stages[kind.name] = Stage.of(kind, spec, cache, inputs, keys)
    return keys


def _can_be_reused(stage: Stage, stored: StoredStage) -> bool:
    """Whether the stored stage is the one that this release would make, or else is still there."""
    return stage.key == stored.key or replace(stage, key=stored.key).intact()
