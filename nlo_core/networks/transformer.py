"""A small GPT (Radford et al. 2018), with each layer normalised at its input and a tied output layer."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.kernels.products import operand_precision
from nlo_core.networks.decoder import NeuralDecoder, State, dropped, previous_tokens
from nlo_core.training.workers import Draws


@dataclass(frozen=True)
class TransformerShape:
    vocabulary: int
    width: int
    layers: int
    heads: int
    max_tokens: int
    """Any later token shares the last position."""


class _Layer(nn.Module):
    def __init__(self, shape: TransformerShape, dropout: float) -> None:
        super().__init__()
        width, self._heads, self._dropout = shape.width, shape.heads, dropout
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        for name in ("merge", "feed.3"):  # at their usual size, these would drown the embeddings
            nn.init.normal_(self.get_parameter(f"{name}.weight"), std=0.01)
            nn.init.zeros_(self.get_parameter(f"{name}.bias"))

    def forward(self, states: Tensor, cache: Tensor | None = None, draws: Draws | None = None) -> Tensor:
        """Apply the block to `states` [B, T, width].

        With a `cache` [B, T, 2, heads, size] of keys and values, `states` is its last position, and fills that.
        """
        projected = self.project(states).unflatten(2, (3, self._heads, states.shape[2] // self._heads))
        queries, pairs = projected[:, :, 0], projected[:, :, 1:]
        if cache is not None:
            cache[:, -1:], pairs = pairs, cache
        queries, keys, values = (each.transpose(1, 2) for each in (queries, *pairs.unbind(2)))
        scores = queries @ keys.mT * queries.shape[3] ** -0.5  # on sentences, a CPU's fused kernel is slower than this
        if cache is None:
            scores = scores + scores.new_full(scores.shape[2:], -torch.inf).triu(1)
        attended = scores.softmax(3, dtype=scores.dtype) @ values
        states = states + dropped(self.merge(attended.transpose(1, 2).flatten(2)), self._dropout, draws)
        return states + dropped(self.feed(states), self._dropout, draws)


class TransformerDecoder(NeuralDecoder):
    kind = "transformer"

    def __init__(self, shape: TransformerShape, tokeniser: Tokeniser, dropout: float = 0, muon: bool = False) -> None:
        super().__init__(shape, tokeniser)
        self._dropout, self._muon = dropout, muon
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        nn.init.normal_(self.embedding.weight, std=0.05)
        self.positions = nn.Parameter(0.05 * torch.randn(shape.max_tokens, shape.width))
        self.layers = nn.ModuleList(_Layer(shape, dropout) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width)
        self.output_bias = nn.Parameter(torch.zeros(shape.vocabulary))

    @property
    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.embedding.weight, self.output_bias

    @property
    def cache_bytes(self) -> int:
        return int(self.max_tokens * self.shape.layers * 2 * self.shape.width * self.output_bias.element_size())

    def muon_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon trains, if it is asked for: the matrices of the blocks."""
        return [weights for weights in self.layers.parameters() if self._muon and weights.ndim == 2]

    def head(self, features: Tensor) -> Tensor:
        return self.norm.forward(features)

    def shifts(self, vectors: Tensor) -> Tensor:
        """[B, layers, 1, width], added to each layer's input. A plain language model adds nothing."""
        return self.output_bias.new_zeros(len(vectors), len(self.layers), 1, 1)

    def read(self, vectors: Tensor, tokens: Tensor, draws: Draws | None = None) -> Tensor:
        places = torch.arange(tokens.shape[1], device=tokens.device).clamp(max=self.max_tokens - 1)
        embedded = self.embedding(previous_tokens(tokens)) + F.embedding(places, self.positions)
        states = dropped(embedded, self._dropout, draws)
        with operand_precision(self.embedding.weight):
            for layer, shift in zip(self.layers, self.shifts(vectors).unbind(1), strict=True):
                states = layer(states + shift, draws=draws)
        return states.transpose(0, 1)

    def start(self, vectors: Tensor) -> State:
        """The key-value cache [B, T, layers, 2, heads, size], which starts with no positions, and the shifts."""
        shape = self.shape
        cache = self.output_bias.new_zeros(len(vectors), 0, shape.layers, 2, shape.heads, shape.width // shape.heads)
        return cache, self.shifts(vectors)

    def advance(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        cache = F.pad(state[0], (0, 0) * 4 + (0, 1))  # room for this position
        states = (self.embedding(previous) + self.positions[min(cache.shape[1], self.max_tokens) - 1]).unsqueeze(1)
        for number, layer in enumerate(self.layers):
            states = layer(states + state[1][:, number], cache[:, :, number])
        return states[:, 0], (cache, state[1])
