"""How much work a network is, counted from its settings before there is any data or any network.

A component's `cost` adds up the layers below. `pipeline/planning` turns the counts into seconds and bytes.
"""

from collections.abc import Mapping
from dataclasses import astuple, dataclass, field
from itertools import pairwise
from typing import Self

from nlo_core.settings.fields import Optimisation


@dataclass(frozen=True)
class Layers:
    """The work of some layers' forward pass. For a network that reads no text, a token is one vector."""

    weights: float = 0
    products: float = 0
    """The multiplications in matrix products, for one token."""
    values: float = 0
    """The numbers that element-wise operations write, for one token."""
    calls: float = 0
    """The kernels that are called one after another, for one batch."""
    sparse_weights: float = 0
    """Weights of which a step changes only a few rows. They take memory, and hardly any time."""

    def __add__(self, other: "Layers") -> "Layers":
        return Layers(*(left + right for left, right in zip(astuple(self), astuple(other), strict=True)))

    def __mul__(self, count: float) -> "Layers":
        return Layers(*(count * value for value in astuple(self)))

    def repeated(self, passes: float) -> "Layers":
        """The same weights, applied this many times."""
        return Layers(self.weights, passes * self.products, passes * self.values, passes * self.calls)


@dataclass(frozen=True)
class Sizes:
    """The sizes of a run's data, estimated if the stages that settle them have not run."""

    sentences: int
    """The training split's sentences."""
    reference: int
    characters: float
    tokens: float
    """The mean of a sentence, as `characters` is."""
    vocabulary: int
    bits: float
    """The information in a mean sentence, under a unigram model of its tokens."""
    width: int = 0
    """The width of the sentence vectors."""
    pretrained: Mapping[str, "Cost"] = field(default_factory=dict)
    """The networks of pretrained models, by the section of the settings that names each."""


@dataclass(frozen=True)
class Cost:
    """What training a component takes, and what later stages take to use it."""

    kept: Layers
    """The network that is stored, and that then encodes or writes."""
    trained: Layers = field(default_factory=Layers)
    """All that one token passes through in training."""
    steps: int = 0
    tokens: float = 0
    """The tokens of one step, over all the workers."""
    bfloat16: bool = False
    """Whether it trains in bfloat16 on a CPU that is fast at that."""
    width: int = 0
    """The width of an encoder's vectors."""
    sparse_row: int = 0
    """How many of the sparse weights one token changes."""
    preparation: float = 0
    """The multiplications that one core does before the first step, such as those of k-means."""

    @classmethod
    def of(cls, settings: Optimisation, sizes: Sizes, kept: Layers, others: Layers | None = None) -> Self:
        """The cost of a network that is fitted by maximum likelihood, along with `others` that are not kept."""
        tokens = settings.batch_for(sizes.sentences) * sizes.tokens
        return cls(kept, kept + (others or Layers()), settings.steps_for(sizes.sentences), tokens)


def embedding(sizes: Sizes, width: int) -> Layers:
    return Layers(sizes.vocabulary * width, 0, width, 1)


def linear(*widths: int) -> Layers:
    """Linear layers from each of these widths to the next, with their activations."""
    return sum((Layers(a * b, a * b, 2 * b, 2) for a, b in pairwise(widths)), Layers())


def softmax(sizes: Sizes, features: int, tied: bool = False) -> Layers:
    """An output layer over the vocabulary. A `tied` one has the embedding's weights."""
    return Layers(0 if tied else features * sizes.vocabulary, features * sizes.vocabulary, sizes.vocabulary, 6)


def recurrent(sizes: Sizes, gates: int, inputs: int, hidden: int) -> Layers:
    """A recurrent layer, which calls its kernels once for each position. A GRU has 3 gates, and an LSTM 4."""
    weights = gates * hidden * (inputs + hidden)
    return Layers(weights, weights, 3 * gates * hidden, 2 * gates * sizes.tokens)


def attention_blocks(width: int, layers: int, expansion: int = 4) -> Layers:
    """A Transformer's blocks, whose MLPs are `expansion` times as wide. On sentences, attention itself is cheap."""
    weights = (4 + 2 * expansion) * width * width
    return Layers(weights, weights, (12 + 2 * expansion) * width, 24) * layers
