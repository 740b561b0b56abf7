"""A small causal Transformer: a GPT (Radford et al. 2018), or a lean form that learns faster for its arithmetic.

The GPT has learned positions and a tied output layer. The lean form has no biases in its blocks, attention that falls
with distance in place of positions, and an output layer of its own.
"""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.tokenisers import START, Tokeniser
from nlo_core.kernels.products import operand_precision, operand_type
from nlo_core.networks.decoder import NeuralDecoder, dropped, previous_tokens
from nlo_core.networks.ngram_embeddings import NgramEmbeddings
from nlo_core.networks.transformer_blocks import LEAN_EXPANSION, GptBlock, LeanBlock, attention_bias
from nlo_core.settings.fields import Count, Number, Optimisation
from nlo_core.training.cost import Cost, Layers, Sizes, attention_blocks, embedding, softmax
from nlo_core.training.workers import Draws

_LEAN_INPUT_SCALE = 16
"""Multiplies the lean form's embeddings, which then learn this many times as fast as its blocks."""
_SLOPE_OCTAVES = 6
"""The heads' slopes fall from a half by this many halvings, as no sentence is long."""


@dataclass(frozen=True)
class TransformerShape:
    vocabulary: int
    width: int
    layers: int
    heads: int
    max_tokens: int
    """Any later token shares the last position."""
    _: KW_ONLY
    lean: bool = False
    ngrams: int = 1
    """The longest n-grams that have embeddings. With 1, only single tokens have."""
    ngram_rows: int = 0


class TransformerOptions(Optimisation):
    """The settings that the `transformer` decoder and the `transformer` baseline have in common."""

    heads: Count = 4
    lean: bool = False
    muon: bool = False
    bfloat16: bool = False
    ngrams: Annotated[int, Field(ge=1, le=8), Number] = 1
    ngram_rows: Count = 65_536

    def overruled(self) -> dict[str, str]:
        return super().overruled() | ({} if self.ngrams > 1 else {"ngram_rows": f"{self.section}.ngrams is 1"})

    def cost(self, sizes: Sizes, width: int, layers: int) -> Cost:
        row = (self.ngrams - 1) * width
        inputs = embedding(sizes, width) + Layers(values=4 * row, sparse_weights=self.ngram_rows * row)
        blocks = attention_blocks(width, layers, LEAN_EXPANSION if self.lean else 4)
        cost = Cost.of(self, sizes, inputs + blocks + softmax(sizes, width, tied=not self.lean))
        return replace(cost, bfloat16=self.bfloat16, sparse_row=row)


class _State(NamedTuple):
    """What a Transformer remembers of a batch of open sentences."""

    cache: Tensor
    """The keys and values [layers, positions, earlier rows, 2, heads, size]."""
    rows: Tensor
    """Each sentence's row in `cache`. The next step copies the cache anyway, and so selects these rows at no cost."""
    shifts: Tensor
    recent: Tensor
    """The last tokens [B, ngrams]."""


class TransformerDecoder(NeuralDecoder):
    kind = "transformer"

    def __init__(
        self,
        shape: TransformerShape,
        tokeniser: Tokeniser,
        dropout: float = 0,
        training: TransformerOptions | None = None,
    ) -> None:
        """A network that is not to be trained needs neither `dropout` nor `training`."""
        super().__init__(shape, tokeniser)
        self._dropout = dropout
        self._muon = bool(training and training.muon)
        self.cpu_bfloat16 = bool(training and training.bfloat16)
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        nn.init.normal_(self.embedding.weight, std=0.05)
        self.positions = None if shape.lean else nn.Parameter(0.05 * torch.randn(shape.max_tokens, shape.width))
        block = LeanBlock if shape.lean else GptBlock
        self.layers = nn.ModuleList(block(shape.width, shape.heads, dropout) for _ in range(shape.layers))
        self.norm = nn.LayerNorm(shape.width, elementwise_affine=not shape.lean)
        self.output_bias = nn.Parameter(torch.zeros(shape.vocabulary))
        self.output = nn.Parameter(torch.zeros(shape.vocabulary, shape.width)) if shape.lean else None
        self.ngrams = NgramEmbeddings(shape.ngrams, shape.ngram_rows, shape.width) if shape.ngrams > 1 else None
        slopes = 2 ** (-1 - _SLOPE_OCTAVES * torch.arange(shape.heads) / shape.heads) if shape.lean else torch.zeros(1)
        self.slopes = nn.Buffer(slopes, persistent=False)
        self._input_scale = _LEAN_INPUT_SCALE if shape.lean else 1

    @property
    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.embedding.weight if self.output is None else self.output, self.output_bias

    @property
    def cache_bytes(self) -> int:
        return int(self.max_tokens * self.shape.layers * 2 * self.shape.width * self.output_bias.element_size())

    def muon_matrices(self) -> list[nn.Parameter]:
        """The weights that Muon trains, if it is asked for: the matrices of the blocks."""
        return [weights for weights in self.layers.parameters() if self._muon and weights.ndim == 2]

    def head(self, features: Tensor) -> Tensor:
        return self.norm.forward(features)

    def shifts(self, vectors: Tensor) -> Tensor:
        """[B, layers, 1, width], added to each layer's input. A plain language model's have a width of 0."""
        return self.output_bias.new_zeros(len(vectors), len(self.layers), 1, 0)

    def read(self, vectors: Tensor, tokens: Tensor, draws: Draws | None = None) -> Tensor:
        length, weights = tokens.shape[1], self.embedding.weight
        states = dropped(self._embed(previous_tokens(tokens), 0), self._dropout, draws)
        shifts, bias = self.shifts(vectors), attention_bias(self.slopes, length, length)
        if self.shape.lean:  # its sums are rounded too, which halves the element-wise work
            states, shifts = (each.to(operand_type(weights, self.cpu_bfloat16)) for each in (states, shifts))
        with operand_precision(weights, self.cpu_bfloat16):
            for layer, shift in zip(self.layers, shifts.unbind(1), strict=True):
                states = layer(states + shift if shift.shape[2] else states, bias, draws=draws)
        return states.transpose(0, 1).to(weights.dtype)

    def start(self, vectors: Tensor) -> _State:
        shape, count = self.shape, len(vectors)
        cache = self.output_bias.new_zeros(shape.layers, 0, count, 2, shape.heads, shape.width // shape.heads)
        recent = torch.full((count, shape.ngrams), START, device=cache.device)
        return _State(cache, torch.arange(count, device=cache.device), self.shifts(vectors), recent)

    def advance(self, previous: Tensor, state: _State) -> tuple[Tensor, _State]:
        position, count = state.cache.shape[1], len(previous)
        cache = state.cache.new_empty(len(self.layers), position + 1, count, *state.cache.shape[3:])
        recent = torch.cat([state.recent[:, 1:], previous.unsqueeze(1)], 1)
        states = self._embed(recent, position + 1 - recent.shape[1])[:, -1:]
        bias = attention_bias(self.slopes, 1, position + 1)
        for layer, shift, before, after in zip(self.layers, state.shifts.unbind(1), state.cache, cache, strict=True):
            torch.index_select(before, 1, state.rows, out=after[:-1])
            states = layer(states + shift if shift.shape[2] else states, bias, after)
        return states[:, 0], _State(cache, torch.arange(count, device=cache.device), state.shifts, recent)

    def select(self, state: _State, rows: Tensor) -> _State:
        return _State(state.cache, state.rows[rows], state.shifts[rows], state.recent[rows])

    def _embed(self, tokens: Tensor, first_position: int) -> Tensor:
        """[B, T, width]: the first block's input for `tokens` [B, T]."""
        embedded: Tensor = self.embedding(tokens)
        if self.ngrams is not None:
            embedded = embedded + self.ngrams(tokens)
        if self.positions is None:
            return embedded * self._input_scale
        places = torch.arange(first_position, first_position + tokens.shape[1], device=tokens.device)
        return embedded + F.embedding(places.clamp(0, self.max_tokens - 1), self.positions)
