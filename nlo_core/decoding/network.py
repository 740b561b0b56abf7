"""The decoder: a one-layer GRU language model that is given a sentence's vector at every step."""

from dataclasses import asdict, dataclass
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.tokenisers import START
from nlo_core.kernels.cross_entropy import linear_cross_entropy, without_padding
from nlo_core.kernels.gru import run_gru
from nlo_core.parts import Part, save_part
from nlo_core.storage import Location

_AS_VERSION_1 = {"direct": False, "gated": False, "vector_scale": 1}
"""The shape's keys that version 1 of the format lacks, with the values that it implies."""


@dataclass(frozen=True)
class DecoderShape:
    vocabulary: int
    width: int
    """Of the sentence vector."""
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


class Decoder(nn.Module):
    """A stock GRU over `[word; vector]`, so the vector enters all three gates, outside the reset gate."""

    def __init__(self, shape: DecoderShape) -> None:
        super().__init__()
        self.shape = shape
        hidden = shape.hidden or shape.width
        self.features = shape.embedding if shape.tied else hidden
        self.embedding = nn.Embedding(shape.vocabulary, shape.embedding)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.first_state = nn.Sequential(nn.Linear(shape.width, hidden), nn.Tanh()) if shape.hidden else nn.Identity()
        self.gru = nn.GRU(shape.embedding + shape.width, hidden)
        self.readout = nn.Linear(hidden, shape.embedding) if shape.tied else nn.Identity()
        self.direct = nn.Linear(shape.width, self.features, bias=False) if shape.direct else None
        self.output = None if shape.tied else nn.Linear(hidden, shape.vocabulary, bias=False)
        self.output_bias = nn.Parameter(torch.zeros(shape.vocabulary))
        self.direct_gate = nn.Linear(hidden, self.features) if shape.direct and shape.gated else None

    @property
    def output_weight(self) -> Tensor:
        return self.embedding.weight if self.output is None else self.output.weight

    @property
    def max_tokens(self) -> int:
        return self.shape.max_tokens

    def read(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        """[T, B, features]: what the output layer predicts each of `tokens` [B, T] from."""
        previous = F.pad(tokens.T[:-1], (0, 0, 1, 0), value=START)
        vectors = vectors * self.shape.vector_scale
        states = run_gru(self.gru, self.embedding.weight, previous, self.first_state(vectors), vectors)
        return self._features(states, None if self.direct is None else self.direct(vectors))

    def _features(self, states: Tensor, bag: Tensor | None) -> Tensor:
        features: Tensor = self.readout(states)
        if bag is None:
            return features
        return features + (bag if self.direct_gate is None else bag * (1 + self.direct_gate(states)))

    def loss(self, vectors: Tensor, tokens: Tensor, lengths: Tensor, dropout: Tensor | None = None) -> Tensor:
        """The summed negative log-likelihood of `tokens` [B, T], which end in END and are then padded.

        `lengths` may stay on the host. `dropout` [B, T, features] multiplies what the output layer reads.
        """
        targets, features = tokens.T, self.read(vectors, tokens)  # time first, as the GRU works
        if dropout is not None:
            features = features * dropout.transpose(0, 1)
        features, targets = without_padding(lengths, features, targets)
        return linear_cross_entropy(features, self.output_weight, self.output_bias, targets)

    def begin(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        """The first state [B, H], and for `step` the vector's constant share of the gates and of the features."""
        weights, vectors = dict(self.gru.named_parameters()), vectors * self.shape.vector_scale
        gates = F.linear(vectors, weights["weight_ih_l0"][:, self.shape.embedding :], weights["bias_ih_l0"])
        return self.first_state(vectors), gates if self.direct is None else torch.cat([gates, self.direct(vectors)], 1)

    def step(self, previous: Tensor, state: Tensor, constant: Tensor) -> tuple[Tensor, Tensor]:
        """The next token's logits [B, V] and the new state, after the tokens `previous` [B]."""
        weights = dict(self.gru.named_parameters())
        vector_gates, bag = constant.tensor_split([3 * state.shape[1]], 1)
        word_weights = weights["weight_ih_l0"][:, : self.shape.embedding]
        input_r, input_z, input_n = torch.addmm(vector_gates, self.embedding(previous), word_weights.T).chunk(3, 1)
        state_r, state_z, state_n = F.linear(state, weights["weight_hh_l0"], weights["bias_hh_l0"]).chunk(3, 1)
        candidate = torch.tanh(input_n + torch.sigmoid(input_r + state_r) * state_n)
        state = torch.lerp(candidate, state, torch.sigmoid(input_z + state_z))
        features = self._features(state, None if self.direct is None else bag)
        return F.linear(features, self.output_weight, self.output_bias), state

    def save(self, folder: Location) -> None:
        config = {key: value for key, value in asdict(self.shape).items() if (key, value) not in _AS_VERSION_1.items()}
        save_part(folder, "gru", config, self, version=2 if config.keys() & _AS_VERSION_1 else 1)

    @classmethod
    def load(cls, folder: Location) -> Self:
        part = Part.open(folder)
        return part.restore(part.choose({"gru": cls})(DecoderShape(**part.config)))
