"""The weight-dropped LSTM (Merity et al. 2018), on one sentence at a time."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.func import functional_call

from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.networks.decoder import NeuralDecoder, State, previous_tokens
from nlo_core.training.cost import Layers, Sizes, embedding, linear, recurrent, softmax
from nlo_core.training.workers import Draws


@dataclass(frozen=True)
class LstmShape:
    vocabulary: int
    embedding: int
    hidden: int
    layers: int
    max_tokens: int


def lstm_layers(sizes: Sizes, width: int, hidden: int, layers: int) -> Layers:
    """The work of an `LstmDecoder` with embeddings of this width."""
    widths = [width] + [hidden] * max(1, layers - 1) + [width] * (layers > 1)
    stack = sum((recurrent(sizes, 4, *pair) for pair in pairwise(widths)), Layers())
    return embedding(sizes, width) + stack + linear(hidden, width) * (layers == 1) + softmax(sizes, width, tied=True)


class LstmDropout(NamedTuple):
    """An LSTM's rates of dropout. Each mask lasts for a whole sentence."""

    embedding: float = 0
    """The dropout of whole words from the embedding."""
    input: float = 0
    hidden: float = 0
    output: float = 0
    weight: float = 0
    """The dropout of the recurrent weights."""


class LstmDecoder(NeuralDecoder):
    """The output layer is tied to the embeddings, so the last of several layers has their width.

    A single layer keeps its own width, and is projected down.
    """

    kind = "lstm"

    def __init__(
        self, shape: LstmShape, tokeniser: Tokeniser, dropout: LstmDropout | None = None, width: int = 0
    ) -> None:
        """A vector of this `width` is joined to each layer's input at every step."""
        super().__init__(shape, tokeniser)
        self._dropout = dropout or LstmDropout()
        self._widths = [shape.hidden] * max(1, shape.layers - 1) + [shape.embedding] * (shape.layers > 1)
        self.embedding = nn.Embedding(shape.vocabulary, shape.embedding)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.lstms = nn.ModuleList(
            map(nn.LSTM, [size + width for size in (shape.embedding, *self._widths)], self._widths)
        )
        self.readout = nn.Linear(shape.hidden, shape.embedding) if shape.layers == 1 else nn.Identity()
        self.output_bias = nn.Parameter(torch.zeros(shape.vocabulary))

    def train(self, mode: bool = True) -> Self:
        """The LSTMs stay in training mode, outside which cuDNN has no backward pass, and interpolation takes one.

        Their outputs are the same in both modes, as they have no dropout of their own.
        """
        super().train(mode)
        self.lstms.train()
        return self

    @property
    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.embedding.weight, self.output_bias

    def head(self, features: Tensor) -> Tensor:
        return self.readout.forward(features)

    def read(self, vectors: Tensor, tokens: Tensor, draws: Draws | None = None) -> Tensor:
        previous, rates = previous_tokens(tokens).T, self._dropout
        values: Tensor = self.embedding(previous)
        if draws:
            values = values * draws.common_dropout(rates.embedding, self.shape.vocabulary, 1)[previous]
        for number, (lstm, width) in enumerate(zip(self.lstms, self._widths, strict=True)):
            weights = {}
            if draws:
                values = values * draws.dropout(rates.hidden if number else rates.input, values.shape[2])
                mask = draws.common_dropout(rates.weight, 4 * width, width)
                weights["weight_hh_l0"] = lstm.get_parameter("weight_hh_l0") * mask
            values = functional_call(lstm, weights, _joined(values, vectors))[0]
        return values * draws.dropout(rates.output, values.shape[2]) if draws else values

    def start(self, vectors: Tensor) -> State:
        """The vectors, and then each layer's output and its cell."""
        return vectors.to(self.device), *(
            self.output_bias.new_zeros(len(vectors), width) for width in self._widths for _ in range(2)
        )

    def advance(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        values, (vectors, *before), after = self.embedding(previous), state, []
        for number, lstm in enumerate(self.lstms):
            own = before[2 * number : 2 * number + 2]
            values, cell = torch.lstm_cell(_joined(values, vectors), own, *lstm.parameters())
            after += [values, cell]
        return values, (vectors, *after)


def _joined(values: Tensor, vectors: Tensor) -> Tensor:
    return torch.cat([values, vectors.expand(*values.shape[:-1], -1)], -1) if vectors.shape[1] else values
