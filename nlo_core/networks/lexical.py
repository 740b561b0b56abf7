"""The lexical term: a token is likelier the more it would explain of what is left of the outline.

Each token has a vector, from encoding it alone. What is left is the outline less its projections on the vectors of the
tokens said so far. So a decoder can write a word that it seldom or never saw in training.
"""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.kernels.cross_entropy import soft_capped, without_padding
from nlo_core.networks.decoder import NeuralDecoder, State, previous_tokens, zero_loss
from nlo_core.storage.location import Location
from nlo_core.storage.parts import LEXICAL, LEXICAL_NETWORK, Part, save_part
from nlo_core.training.cost import Layers, Sizes, linear
from nlo_core.training.workers import Draws

_HIDDEN = 256


def lexical_layers(sizes: Sizes) -> Layers:
    """The term's work. The tokens' vectors are frozen, which spares a third of their products in training."""
    return linear(sizes.width, _HIDDEN, sizes.width) * 1.5 + Layers(products=sizes.vocabulary * sizes.width * 2 / 3)


class _Term(nn.Module):
    def __init__(self, vocabulary: int, features: int, width: int) -> None:
        super().__init__()
        self.token_vectors = nn.Buffer(torch.zeros(vocabulary, width))
        self.enter = nn.Linear(features + width, _HIDDEN)
        self.leave = nn.Linear(_HIDDEN, features + width + 2)
        nn.init.zeros_(self.leave.weight)
        nn.init.zeros_(self.leave.bias)

    def explained(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        """[..., B, width]: the part of `vectors` that each of `tokens` [..., B] accounts for."""
        own = F.embedding(tokens, self.token_vectors)
        return own * (own * vectors).sum(-1, keepdim=True).relu()

    def forward(self, features: Tensor, vectors: Tensor, said: Tensor) -> Tensor:
        """The features, which now know what is left to say, joined to the query that scores the tokens' vectors."""
        left = vectors - said
        hidden = F.gelu(self.enter(torch.cat([F.layer_norm(features, features.shape[-1:]), left / 2], -1)))
        change, offset, gates = self.leave(hidden).split([features.shape[-1], left.shape[-1], 2], -1)
        return torch.cat([features + change, (1 + gates[..., :1]) * left + gates[..., 1:] * said + offset], -1)


class Lexical(NeuralDecoder):
    """Any decoder's `network`, with the term added to its logits."""

    kind = LEXICAL

    def __init__(self, network: NeuralDecoder, width: int) -> None:
        super().__init__(network.shape, network.tokeniser)
        vocabulary, features = network.output_layer[0].shape
        self.network, self.term, self._sizes = network, _Term(vocabulary, features, width), [features, width]

    @property
    def token_vectors(self) -> Tensor:
        """[V, width], each of length 1, or 0 for a token that shows nothing."""
        return self.term.token_vectors

    @property
    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.network.output_layer

    def operations_a_token(self, tokens_a_sentence: float) -> float:
        layers = self.term.enter.weight.numel() + self.term.leave.weight.numel()
        return self.network.operations_a_token(tokens_a_sentence) + 6 * layers + 4 * self.token_vectors.numel()

    def predict(self, features: Tensor) -> Tensor:
        own, query = features.split(self._sizes, -1)
        if cap := self.network.soft_cap:
            weight, bias = self.output_layer
            return soft_capped(F.linear(own, weight) + F.linear(query, self.token_vectors), cap) + bias
        logits = F.linear(own, *self.output_layer)
        return logits.flatten(0, -2).addmm_(query.flatten(0, -2), self.token_vectors.T).view_as(logits)

    def read(self, vectors: Tensor, tokens: Tensor, draws: Draws | None = None) -> Tensor:
        said = self.term.explained(vectors, previous_tokens(tokens).T).cumsum(0)
        return self.term.forward(self.network.head(self.network.read(vectors, tokens, draws)), vectors, said)

    def loss(self, vectors: Tensor, tokens: Tensor, lengths: Tensor, draws: Draws | None = None) -> Tensor:
        if not len(tokens):
            return zero_loss(self)
        features, targets = without_padding(lengths, self.read(vectors, tokens, draws), tokens.T)
        return self.network.cross_entropy(features, targets, draws, self.token_vectors)

    def start(self, vectors: Tensor) -> State:
        return self.network.start(vectors), vectors, torch.zeros_like(vectors)

    def advance(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        own, vectors, said = state
        features, own = self.network.advance(previous, own)
        said = said + self.term.explained(vectors, previous)
        return self.term(self.network.head(features), vectors, said), (own, vectors, said)

    def select(self, state: State, rows: Tensor) -> State:
        return self.network.select(state[0], rows), state[1][rows], state[2][rows]

    def save(self, folder: Location) -> None:
        self.network.save(folder / LEXICAL_NETWORK)
        save_part(folder, self.kind, {"width": self._sizes[1]}, self.term)

    @classmethod
    def load(cls, part: Part, network: NeuralDecoder) -> Self:
        decoder = cls(network, part.config["width"])
        part.restore(decoder.term)
        return decoder
