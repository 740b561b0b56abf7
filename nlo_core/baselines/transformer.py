"""A small GPT (Radford et al. 2018), with each layer normalised at its input and a tied output layer."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.baselines.plain import LanguageModel, PlainLesson, PlainNetwork, dropped, shifted, start_as_unigram
from nlo_core.baselines.protocol import Course
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.kernels.cross_entropy import linear_cross_entropy, without_padding
from nlo_core.parts import Part
from nlo_core.training.team import Draws


@dataclass(frozen=True)
class TransformerShape:
    vocabulary: int
    width: int
    layers: int
    heads: int
    max_tokens: int
    """Any later token shares the last position."""


class _Layer(nn.Module):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        width, self._heads = shape.width, shape.heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        for name in ("merge", "feed.3"):  # at their usual size, these would drown the embeddings
            nn.init.normal_(self.get_parameter(f"{name}.weight"), std=0.01)
            nn.init.zeros_(self.get_parameter(f"{name}.bias"))

    def forward(self, states: Tensor, cache: Tensor | None = None, drops: tuple[Any, Draws] | None = None) -> Tensor:
        """With a `cache` [B, T, 2, heads, size] of keys and values, `states` is its last position, and fills that."""
        projected = self.project(states).unflatten(2, (3, self._heads, states.shape[2] // self._heads))
        queries, pairs = projected[:, :, 0], projected[:, :, 1:]
        if cache is not None:
            cache[:, -1:], pairs = pairs, cache
        queries, keys, values = (each.transpose(1, 2) for each in (queries, *pairs.unbind(2)))
        scores = queries @ keys.mT * queries.shape[3] ** -0.5  # on sentences, a CPU's fused kernel is slower than this
        if cache is None:
            scores = scores + scores.new_full(scores.shape[2:], -torch.inf).triu(1)
        attended = scores.softmax(3) @ values
        states = states + dropped(self.merge(attended.transpose(1, 2).flatten(2)), drops)
        return states + dropped(self.feed(states), drops)


class TransformerNetwork(PlainNetwork):
    def __init__(self, shape: TransformerShape) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        nn.init.normal_(self.embedding.weight, std=0.05)
        self.positions = nn.Parameter(0.05 * torch.randn(shape.max_tokens, shape.width))
        self.layers = nn.ModuleList(_Layer(shape) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width)
        self.output_bias = nn.Parameter(torch.zeros(shape.vocabulary))

    def loss(self, tokens: Tensor, lengths: Tensor, drops: tuple[Any, Draws] | None = None) -> Tensor:
        places = torch.arange(tokens.shape[1], device=tokens.device).clamp(max=self.max_tokens - 1)
        states = dropped(self.embedding(shifted(tokens)) + F.embedding(places, self.positions), drops)
        for layer in self.layers:
            states = layer(states, drops=drops)
        features, targets = without_padding(lengths, states.transpose(0, 1), tokens.T)
        return linear_cross_entropy(self.norm(features), self.embedding.weight, self.output_bias, targets)

    def begin(self, nothing: Tensor) -> tuple[Tensor, Tensor]:
        """A state is the key-value cache, flattened. It starts empty."""
        return nothing, nothing

    def step(self, previous: Tensor, state: Tensor, nothing: Tensor) -> tuple[Tensor, Tensor]:
        shape = self.shape
        state = F.pad(state, (0, shape.layers * 2 * shape.width))
        cache = state.view(len(state), -1, shape.layers, 2, shape.heads, shape.width // shape.heads)
        states = (self.embedding(previous) + self.positions[min(cache.shape[1], self.max_tokens) - 1]).unsqueeze(1)
        for number, layer in enumerate(self.layers):
            states = layer(states, cache[:, :, number])
        return F.linear(self.norm(states[:, 0]), self.embedding.weight, self.output_bias), state


class TransformerLesson(PlainLesson):
    name = "transformer"

    def __init__(self, course: Course) -> None:
        own = course.settings.transformer
        shape = TransformerShape(course.vocabulary, own.hidden, own.layers, own.heads, course.longest)
        network = TransformerNetwork(shape)
        start_as_unigram(network.output_bias, course)
        super().__init__(network, course)


def open_transformer(part: Part, tokeniser: Tokeniser, device: torch.device) -> LanguageModel:
    network = part.restore(TransformerNetwork(TransformerShape(**part.config)))
    return LanguageModel(part.kind, network.to(device), tokeniser, device)
