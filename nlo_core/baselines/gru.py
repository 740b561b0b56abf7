"""Our own decoder with no outline: its vector is one number, which is always 0."""

from typing import Any

import torch
from torch import Tensor

from nlo_core.baselines.plain import LanguageModel, PlainLesson, PlainNetwork
from nlo_core.baselines.protocol import Course
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.decoding.network import Decoder, DecoderShape
from nlo_core.parts import Part
from nlo_core.training.team import Draws


class BlindDecoder(PlainNetwork):
    def __init__(self, shape: DecoderShape) -> None:
        super().__init__()
        self.shape, self.decoder = shape, Decoder(shape)

    def loss(self, tokens: Tensor, lengths: Tensor, drops: tuple[Any, Draws] | None = None) -> Tensor:
        mask = None
        if drops is not None and drops[0].dropout:
            mask = drops[1].dropout(drops[0].dropout, tokens.shape[1], self.decoder.features)
        return self.decoder.loss(self._blank(len(tokens)), tokens, lengths, mask)

    def begin(self, nothing: Tensor) -> tuple[Tensor, Tensor]:
        return self.decoder.begin(self._blank(len(nothing)))

    def step(self, previous: Tensor, state: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
        return self.decoder.step(previous, state, gates)

    def _blank(self, rows: int) -> Tensor:
        return self.decoder.output_bias.new_zeros(rows, 1)


class GruLesson(PlainLesson):
    name = "gru"

    def __init__(self, course: Course) -> None:
        own = course.settings.gru
        shape = DecoderShape(course.vocabulary, 1, own.embedding, own.hidden, own.tied, course.longest)
        super().__init__(BlindDecoder(shape), course)


def open_gru(part: Part, tokeniser: Tokeniser, device: torch.device) -> LanguageModel:
    network = part.restore(BlindDecoder(DecoderShape(**part.config)))
    return LanguageModel(part.kind, network.to(device), tokeniser, device)
