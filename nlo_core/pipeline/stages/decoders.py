"""The stages that train a decoder: `draft` and `decoder`."""

from collections.abc import Sequence

from nlo_core.decoders.kind import DecoderKind, Draft
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stages.components import ComponentStage
from nlo_core.pipeline.stages.token_vectors import DECODER_INPUTS, decoder_weights
from nlo_core.settings.key import Key


class DraftStage(ComponentStage):
    """Trains the decoder briefly on the corpus alone, so that it can write the augmentation."""

    workers_setting = "decoder_workers"

    def __init__(self, decoder: DecoderKind) -> None:
        super().__init__(Draft(decoder), "draft", None)

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return [*DECODER_INPUTS, *["token_vectors"] * spec.lexical, *decoder_weights(spec)]


class DecoderStage(ComponentStage):
    """Trains the model's decoder, on the corpus and on any augmentation."""

    workers_setting = "decoder_workers"

    def __init__(self, decoder: DecoderKind) -> None:
        super().__init__(decoder, "decoder", "decoder")

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        optional = [*["token_vectors"] * spec.lexical, *["augmentation"] * spec.augmented]
        return [*DECODER_INPUTS, *optional, *decoder_weights(spec)]

    def key(self, spec: RunSpec) -> Key:
        fixed, late = super().key(spec)
        mixing = spec.settings.augmentation.in_effect(only={"real_share"}) if spec.augmented else {}
        return Key({**fixed, **mixing}, late)
