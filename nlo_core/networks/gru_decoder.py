"""A one-layer GRU language model that is given a sentence's vector at every step."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.kernels.gru import run_gru
from nlo_core.networks.decoder import NeuralDecoder, State, previous_tokens
from nlo_core.settings.fields import Count, Positive, Share
from nlo_core.settings.run import DecoderSettings
from nlo_core.storage.parts import Part
from nlo_core.training.cost import Layers, Sizes, embedding, linear, recurrent, softmax
from nlo_core.training.data import TrainingData
from nlo_core.training.workers import Draws

AUTOENCODER_DECODER = "autoencoder-decoder"
"""Where in its stage's folder an autoencoder leaves its own decoder, for the run's decoder to start from."""


class EmbeddingSettings(DecoderSettings):
    """The settings of every decoder that learns its own token embeddings."""

    embedding: Count = 128
    dropout: Share = 0.1


class RecurrentSettings(EmbeddingSettings):
    """The settings of every decoder that carries a hidden state from one token to the next."""

    hidden: Count | None = 256
    vector_scale: Positive = 0.25


class GruDecoderSettings(RecurrentSettings):
    """An autoencoder's decoder is built from these too, whichever kind of decoder the run has."""

    tied: bool = True
    direct: bool = True
    gated: bool = True

    def overruled(self) -> dict[str, str]:
        return super().overruled() | ({} if self.direct else {"gated": "decoder.direct is off"})

    def layers_for(self, sizes: Sizes) -> Layers:
        return gru_decoder_layers(sizes, self.embedding, self.hidden or sizes.width, self.tied)

    def network(self, width: int, data: TrainingData) -> "GruDecoder":
        sizes = data.tokeniser.size, width, self.embedding, self.hidden, self.tied, data.longest
        shape = GruDecoderShape(*sizes, self.direct, self.gated, self.vector_scale)
        return GruDecoder(shape, data.tokeniser, self.dropout)


def gru_decoder_layers(sizes: Sizes, width: int, hidden: int, tied: bool) -> Layers:
    """The work of a `GruDecoder` with embeddings of this width. The vector is multiplied only once a sentence."""
    output = linear(hidden, width) + softmax(sizes, width, tied=True) if tied else softmax(sizes, hidden)
    return embedding(sizes, width) + recurrent(sizes, 3, width, hidden) + output + Layers(3 * hidden * sizes.width)


@dataclass(frozen=True)
class GruDecoderShape:
    vocabulary: int
    width: int
    """The width of the sentence vector."""
    embedding: int
    hidden: int | None
    """`None` is the paper's form, where the vector is the first state. Otherwise that is tanh(W v + b)."""
    tied: bool
    """Whether the state is projected down and scored against the input embeddings."""
    max_tokens: int
    """Where a sentence that does not end is cut off."""
    direct: bool = False
    """Whether the vector also adds to the logits, as a bag of words."""
    gated: bool = False
    """Whether the state weighs that bag, so that each step can take what it needs from it."""
    vector_scale: float = 1
    """Multiplies the vector. Adam moves all weights alike, so below 1 the vector's noise shakes the gates less."""


class GruDecoder(NeuralDecoder):
    """A stock GRU over `[word; vector]`, so the vector enters all three gates, outside the reset gate."""

    kind = "gru"

    def __init__(self, shape: GruDecoderShape, tokeniser: Tokeniser, dropout: float = 0) -> None:
        super().__init__(shape, tokeniser)
        self.dropout = dropout
        hidden = shape.hidden or shape.width
        features = shape.embedding if shape.tied else hidden
        self.embedding = nn.Embedding(shape.vocabulary, shape.embedding)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.first_state = nn.Sequential(nn.Linear(shape.width, hidden), nn.Tanh()) if shape.hidden else nn.Identity()
        self.gru = nn.GRU(shape.embedding + shape.width, hidden)
        self.readout = nn.Linear(hidden, shape.embedding) if shape.tied else nn.Identity()
        self.direct = nn.Linear(shape.width, features, bias=False) if shape.direct else None
        self.output = None if shape.tied else nn.Linear(hidden, shape.vocabulary, bias=False)
        self.output_bias = nn.Parameter(torch.zeros(shape.vocabulary))
        self.direct_gate = nn.Linear(hidden, features) if shape.direct and shape.gated else None

    @property
    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.embedding.weight if self.output is None else self.output.weight, self.output_bias

    def operations_a_token(self, tokens_a_sentence: float) -> float:
        shape, hidden = self.shape, self.gru.hidden_size
        recurrence = 3 * hidden * (shape.embedding + hidden)
        output = shape.embedding * (hidden + shape.vocabulary) if shape.tied else hidden * shape.vocabulary
        gate = self.direct_gate.weight.numel() if self.direct_gate else 0
        # The vector is multiplied once a sentence, and needs no gradient.
        outline = shape.width * hidden * (4 if shape.hidden else 3)
        return float(6 * (recurrence + output + gate) + 4 * outline / tokens_a_sentence)

    def read(self, vectors: Tensor, tokens: Tensor, draws: Draws | None = None) -> Tensor:
        vectors, previous = self._scaled(vectors), previous_tokens(tokens).T
        states = run_gru(self.gru, self.embedding.weight, previous, self.first_state(vectors), vectors)
        features = self._features(states, None if self.direct is None else self.direct(vectors))
        if draws and self.dropout:
            return features * draws.dropout(self.dropout, len(features), features.shape[2]).transpose(0, 1)
        return features

    def start(self, vectors: Tensor) -> State:
        """The hidden state, and the vector's share of the gates and of the features, which no step changes."""
        weights, vectors = dict(self.gru.named_parameters()), self._scaled(vectors)
        gates = F.linear(vectors, weights["weight_ih_l0"][:, self.shape.embedding :], weights["bias_ih_l0"])
        return self.first_state(vectors), gates, vectors[:, :0] if self.direct is None else self.direct(vectors)

    def advance(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        (hidden, vector_gates, bag), weights = state, dict(self.gru.named_parameters())
        word_weights = weights["weight_ih_l0"][:, : self.shape.embedding]
        input_r, input_z, input_n = torch.addmm(vector_gates, self.embedding(previous), word_weights.T).chunk(3, 1)
        state_r, state_z, state_n = F.linear(hidden, weights["weight_hh_l0"], weights["bias_hh_l0"]).chunk(3, 1)
        candidate = torch.tanh(input_n + torch.sigmoid(input_r + state_r) * state_n)
        hidden = torch.lerp(candidate, hidden, torch.sigmoid(input_z + state_z))
        return self._features(hidden, None if self.direct is None else bag), (hidden, vector_gates, bag)

    def _scaled(self, vectors: Tensor) -> Tensor:
        """Given no vector, it reads zeros."""
        if not vectors.shape[1]:
            return self.output_bias.new_zeros(len(vectors), self.shape.width)
        return vectors * float(self.shape.vector_scale)

    def _features(self, states: Tensor, bag: Tensor | None) -> Tensor:
        features: Tensor = self.readout(states)
        if bag is None:
            return features
        return features + (bag if self.direct_gate is None else bag * (1 + self.direct_gate(states)))

    @classmethod
    def load(cls, part: Part, tokeniser: Tokeniser) -> Self:
        return part.restore(cls(GruDecoderShape(**part.config), tokeniser))
