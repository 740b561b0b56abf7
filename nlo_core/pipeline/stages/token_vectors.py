"""The stage `token_vectors`: the frozen encoder's vector for each of the decoder's tokens, for the lexical term."""

from collections.abc import Sequence

import numpy as np
import torch
from safetensors.torch import save
from torch.nn import functional as F

from nlo_core.corpus.survey import Corpus
from nlo_core.corpus.text import clean
from nlo_core.decoders.kind import TOKEN_VECTORS
from nlo_core.encoders.loading import load_encoder
from nlo_core.events import Summary
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind
from nlo_core.pipeline.stages.components import WeightsStage, training_data
from nlo_core.settings.key import Key

DECODER_INPUTS = ("tokens", "encoder", "vectors", "transform")
"""The stages that every decoder learns from."""
_TOKENS_AT_ONCE = 4096


def decoder_weights(spec: RunSpec) -> list[str]:
    """The name of the stage that fetches a pretrained decoder, if the run has one."""
    return [WeightsStage(spec.decoder).name] if spec.decoder.download_key(spec.settings) else []


class TokenVectorsStage(StageKind):
    name = "token_vectors"
    title = "Encode the tokens"
    uses_pool = True

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return [*DECODER_INPUTS, *decoder_weights(spec)]

    def key(self, spec: RunSpec) -> Key:
        source = spec.settings.source_identity(spec.decoder.address)  # which may choose the tokeniser
        return Key(spec.settings.decoder.in_effect(only={"lexical"}) | source)

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        encoder, transform = stage.ancestors["encoder"].part, Transform.load(stage.ancestors["transform"].part)
        tokeniser = stage.spec.decoder.tokeniser(training_data(stage))
        texts = [clean(text.replace("\ufffd", "")) for text in tokeniser.token_texts()]
        # Row 0 of the table is zeros, for the tokens that show nothing.
        rows = {text: row for row, text in enumerate(dict.fromkeys(filter(None, texts)), 1)}
        distinct = list(rows)
        pieces = [distinct[start : start + _TOKENS_AT_ONCE] for start in range(0, len(rows), _TOKENS_AT_ONCE)]
        found = runner.map_with(lambda device: load_encoder(encoder, device).encode, pieces)
        vectors = torch.from_numpy(np.concatenate(found))
        directions = F.normalize(transform.difference(vectors - vectors.mean(0)))
        table = F.pad(directions, (0, 0, 1, 0))[[rows.get(text, 0) for text in texts]]
        (stage.folder / TOKEN_VECTORS).write_bytes(save({"vectors": table}))
        return {}
