"""The weight-dropped LSTM language model (Merity et al. 2018), on one sentence at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from nlo_core.baselines.plain import LanguageModel, PlainLesson, PlainNetwork
from nlo_core.baselines.protocol import Course
from nlo_core.config import LstmSettings
from nlo_core.corpus.tokenisers import START, Tokeniser
from nlo_core.kernels.cross_entropy import linear_cross_entropy, without_padding
from nlo_core.parts import Part
from nlo_core.training.team import Draws


@dataclass(frozen=True)
class LstmShape:
    vocabulary: int
    embedding: int
    hidden: int
    layers: int
    max_tokens: int


class LstmNetwork(PlainNetwork):
    """The output layer is tied to the embeddings, so the last of several layers has their width.

    A single layer keeps its own width, and is projected down.
    """

    def __init__(self, shape: LstmShape) -> None:
        super().__init__()
        self.shape = shape
        self._widths = [shape.hidden] * max(1, shape.layers - 1) + [shape.embedding] * (shape.layers > 1)
        self.embedding = nn.Embedding(shape.vocabulary, shape.embedding)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.lstms = nn.ModuleList(map(nn.LSTM, [shape.embedding, *self._widths], self._widths))
        self.readout = nn.Linear(shape.hidden, shape.embedding) if shape.layers == 1 else nn.Identity()
        self.output_bias = nn.Parameter(torch.zeros(shape.vocabulary))

    def loss(self, tokens: Tensor, lengths: Tensor, drops: tuple[LstmSettings, Draws] | None = None) -> Tensor:
        """Each dropout mask lasts for the whole sentence."""
        targets = tokens.T
        previous = F.pad(targets[:-1], (0, 0, 1, 0), value=START)
        values = self.embedding(previous)
        if drops is None:
            for lstm in self.lstms:
                values = lstm(values)[0]
        else:
            rates, draws = drops
            values = values * draws.common_dropout(rates.embedding_drop, self.shape.vocabulary, 1)[previous]
            for number, (lstm, width) in enumerate(zip(self.lstms, self._widths, strict=True)):
                values = values * draws.dropout(rates.hidden_drop if number else rates.input_drop, values.shape[2])
                mask = draws.common_dropout(rates.weight_drop, 4 * width, width)
                dropped = {"weight_hh_l0": lstm.get_parameter("weight_hh_l0") * mask}
                values = functional_call(lstm, dropped, values)[0]
            values = values * draws.dropout(rates.output_drop, values.shape[2])
        values, targets = without_padding(lengths, values, targets)
        return linear_cross_entropy(self.readout(values), self.embedding.weight, self.output_bias, targets)

    def begin(self, nothing: Tensor) -> tuple[Tensor, Tensor]:
        """A state holds each layer's output and cell, side by side."""
        return nothing.new_zeros(len(nothing), 2 * sum(self._widths)), nothing

    def step(self, previous: Tensor, state: Tensor, nothing: Tensor) -> tuple[Tensor, Tensor]:
        values, states = self.embedding(previous), []
        for lstm, own in zip(self.lstms, state.split([2 * width for width in self._widths], 1), strict=True):
            values, cell = torch.lstm_cell(values, own.chunk(2, 1), *lstm.parameters())
            states += [values, cell]
        return F.linear(self.readout(values), self.embedding.weight, self.output_bias), torch.cat(states, 1)


class LstmLesson(PlainLesson):
    name = "lstm"

    def __init__(self, course: Course) -> None:
        own = course.settings.lstm
        shape = LstmShape(course.vocabulary, own.embedding, own.hidden, own.layers, course.longest)
        super().__init__(LstmNetwork(shape), course)


def open_lstm(part: Part, tokeniser: Tokeniser, device: torch.device) -> LanguageModel:
    return LanguageModel(part.kind, part.restore(LstmNetwork(LstmShape(**part.config))).to(device), tokeniser, device)
