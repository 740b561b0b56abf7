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
    """Whether the vector also adds to the logits, the same at every step: a bag of words."""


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

    @property
    def output_weight(self) -> Tensor:
        return self.embedding.weight if self.output is None else self.output.weight

    @property
    def max_tokens(self) -> int:
        return self.shape.max_tokens

    def read(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        """[T, B, features]: what the output layer predicts each of `tokens` [B, T] from."""
        previous = F.pad(tokens.T[:-1], (0, 0, 1, 0), value=START)
        states = run_gru(self.gru, self.embedding.weight, previous, self.first_state(vectors), vectors)
        features: Tensor = self.readout(states)
        return features if self.direct is None else features + self.direct(vectors)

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
        weights = dict(self.gru.named_parameters())
        gates = F.linear(vectors, weights["weight_ih_l0"][:, self.shape.embedding :], weights["bias_ih_l0"])
        return self.first_state(vectors), gates if self.direct is None else torch.cat([gates, self.direct(vectors)], 1)

    def step(self, previous: Tensor, state: Tensor, constant: Tensor) -> tuple[Tensor, Tensor]:
        """The next token's logits [B, V] and the new state, after the tokens `previous` [B]."""
        weights = dict(self.gru.named_parameters())
        vector_gates, direct = constant.tensor_split([3 * state.shape[1]], 1)
        word_weights = weights["weight_ih_l0"][:, : self.shape.embedding]
        input_r, input_z, input_n = torch.addmm(vector_gates, self.embedding(previous), word_weights.T).chunk(3, 1)
        state_r, state_z, state_n = F.linear(state, weights["weight_hh_l0"], weights["bias_hh_l0"]).chunk(3, 1)
        candidate = torch.tanh(input_n + torch.sigmoid(input_r + state_r) * state_n)
        state = torch.lerp(candidate, state, torch.sigmoid(input_z + state_z))
        features = self.readout(state) if self.direct is None else self.readout(state) + direct
        return F.linear(features, self.output_weight, self.output_bias), state

    def save(self, folder: Location) -> None:
        config = asdict(self.shape)
        if not self.shape.direct:
            del config["direct"]
        save_part(folder, "gru", config, self, version=2 if self.shape.direct else 1)

    @classmethod
    def load(cls, folder: Location) -> Self:
        part = Part.open(folder)
        return part.restore(part.choose({"gru": cls})(DecoderShape(**part.config)))
