"""The decoder protocol: all that sampling, beam search, interpolation and scoring know of a network that writes."""

import itertools
from abc import ABC, abstractmethod
from dataclasses import asdict
from typing import Any, ClassVar, Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.tokenisers import START, Tokeniser
from nlo_core.kernels.cross_entropy import linear_cross_entropy, without_padding
from nlo_core.storage.location import Location
from nlo_core.storage.parts import save_part
from nlo_core.training.batching import Shards
from nlo_core.training.workers import Draws

State = Any
"""What a decoder remembers about each of a batch's open sentences. Only that decoder looks inside it."""


class Decoder(nn.Module, ABC):
    """Predicts a sentence token by token from a vector. A plain language model is given vectors of width 0.

    Token ids are those of its own `tokeniser`. A sentence follows START and ends in END. `step` and `select` may
    change the state that they are given, so a caller keeps only the one that they return.
    """

    def __init__(self, tokeniser: Tokeniser, max_tokens: int) -> None:
        """A sentence that has not ended after `max_tokens` is cut off."""
        super().__init__()
        self.tokeniser, self.max_tokens = tokeniser, max_tokens

    @property
    def device(self) -> torch.device:
        return next(itertools.chain(self.parameters(), self.buffers())).device

    @property
    def cache_bytes(self) -> int:
        """The size of one sentence's attention cache at `max_tokens`. A decoder that wraps another has that one's."""
        return sum(inner.cache_bytes for inner in self.children() if isinstance(inner, Decoder))

    @abstractmethod
    def start(self, vectors: Tensor) -> State:
        """The state before any token, for `vectors` [B, width]."""

    @abstractmethod
    def step(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        """The next token's logits [B, V], which the caller may overwrite, and the state after `previous` [B]."""

    def select(self, state: State, rows: Tensor) -> State:
        """The state of these `rows`, which may repeat. As it stands, it suits a tuple of tensors [B, ...]."""
        return tuple(part[rows] for part in state)

    def logits(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        """[T, B, V]: the teacher-forced logits of each of `tokens` [B, T], given those before it."""
        state, found = self.start(vectors), []
        for previous in previous_tokens(tokens).T:
            logits, state = self.step(previous, state)
            found.append(logits)
        return torch.stack(found)

    def loss(self, vectors: Tensor, tokens: Tensor, lengths: Tensor, draws: Draws | None = None) -> Tensor:
        """The summed negative log-likelihood of the first `lengths` [B] of `tokens` [B, T], by teacher forcing.

        `lengths` may stay on the host. Dropout is on only with `draws`, which its masks come from.
        """
        logits, targets = without_padding(lengths, self.logits(vectors, tokens), tokens.T)
        return F.cross_entropy(logits, targets, reduction="sum")


class NeuralDecoder(Decoder):
    """A decoder that reads a whole sentence at once, and ends in a linear output layer. That makes its loss fast."""

    kind: ClassVar[str]
    """What a stored part calls it."""
    soft_cap: float | None = None
    """The bound that the output layer's products are squashed to before its bias is added, if they are."""
    cpu_bfloat16 = False
    """Whether it trains in bfloat16 on a CPU that is fast at that, as it does on a GPU."""

    def __init__(self, shape: Any, tokeniser: Tokeniser) -> None:
        """`shape` is a dataclass with `max_tokens`, from which the network can be built again."""
        super().__init__(tokeniser, shape.max_tokens)
        self.shape = shape

    @abstractmethod
    def read(self, vectors: Tensor, tokens: Tensor, draws: Draws | None = None) -> Tensor:
        """[T, B, features]: what each of `tokens` [B, T] is predicted from."""

    @abstractmethod
    def advance(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        """Take one step as `step` does, but stop at the features [B, features] that `read` would give."""

    def step(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        features, state = self.advance(previous, state)
        return self.predict(features), state

    def head(self, features: Tensor) -> Tensor:
        """Any last layer that treats each position alone. The loss applies it after dropping the padding."""
        return features

    @property
    @abstractmethod
    def output_layer(self) -> tuple[Tensor, Tensor]:
        """The output layer's weight [V, features] and its bias [V]."""

    def predict(self, features: Tensor) -> Tensor:
        return F.linear(self.head(features), *self.output_layer)

    def logits(self, vectors: Tensor, tokens: Tensor) -> Tensor:
        return self.predict(self.read(vectors, tokens))

    def loss(self, vectors: Tensor, tokens: Tensor, lengths: Tensor, draws: Draws | None = None) -> Tensor:
        features, targets = without_padding(lengths, self.read(vectors, tokens, draws), tokens.T)
        return self.cross_entropy(self.head(features), targets, draws)

    def cross_entropy(
        self, features: Tensor, targets: Tensor, draws: Draws | None, frozen: Tensor | None = None
    ) -> Tensor:
        """Summed over rows of `head`'s output. `frozen` [V, columns] scores any further columns of `features`."""
        return linear_cross_entropy(features, *self.output_layer, targets, frozen, self.cpu_bfloat16)

    def operations_a_token(self, tokens_a_sentence: float) -> float:
        """The floating-point operations in the matrix products of one token's training. Padding does not count.

        A weight takes 2 going forward, 2 going back, and 2 more for its own gradient if it learns.
        """
        looked_up = {layer.weight for layer in self.modules() if isinstance(layer, nn.Embedding)}
        matrices = {weight for weight in self.parameters() if weight.ndim > 1} - looked_up
        head = self.output_layer[0]  # which may be an embedding, or a copy of a weight
        multiplied = [head, *(weight for weight in matrices if weight.shape != head.shape)]
        return sum(weight.numel() * (6 if weight.requires_grad else 4) for weight in multiplied)

    def save(self, folder: Location) -> None:
        save_part(folder, self.kind, asdict(self.shape), self)

    @torch.no_grad()
    def start_as_unigram(self, train: Shards) -> None:
        """Set the output bias to the tokens' log frequencies.

        Otherwise the first steps saturate the hidden units just to learn which tokens are common.
        """
        (rows,), bias = train.sample(16_384, 2 * train.rows), self.output_layer[1]
        (tokens,) = without_padding(rows.lengths, rows.tokens.T)
        logs = (tokens.bincount(minlength=len(bias)) + 1).log()
        bias.copy_(logs - logs.mean())


@runtime_checkable
class TrainsDecoder(Protocol):
    """An objective whose whole work is one decoder's, so that its speed can be judged and its text be shown."""

    @property
    def decoder(self) -> NeuralDecoder: ...

    def example_vectors(self, count: int) -> Tensor:
        """[at most `count`, width]: vectors of held-out sentences, as the decoder takes them."""


def previous_tokens(tokens: Tensor) -> Tensor:
    """[B, T]: the token before each."""
    return F.pad(tokens[:, :-1], (1, 0), value=START)


def dropped(values: Tensor, rate: float, draws: Draws | None) -> Tensor:
    """Dropout on `values` [B, T, width], with one mask for all of a sentence's positions."""
    return values * draws.dropout(rate, 1, values.shape[2]).to(values.dtype) if draws and rate else values


def zero_loss(network: nn.Module) -> Tensor:
    """A loss of zero that reaches every weight, for a worker with no rows: it must still send every gradient."""
    return 0 * torch.stack([weights.sum() for weights in network.parameters() if weights.requires_grad]).sum()


def no_vectors(rows: int) -> Tensor:
    """What a plain language model is given."""
    return torch.empty(rows, 0)
