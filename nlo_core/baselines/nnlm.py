"""The feed-forward model of Bengio et al. (2003): softmax(b + W x + U tanh(d + H x)), for the last few embeddings x."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.baselines.ngram import NgramNetwork
from nlo_core.baselines.plain import LanguageModel, PlainLesson, PlainNetwork, dropped, start_as_unigram
from nlo_core.baselines.protocol import Course
from nlo_core.corpus.tokenisers import START, Tokeniser
from nlo_core.kernels.cross_entropy import linear_cross_entropy, without_padding
from nlo_core.parts import Part
from nlo_core.storage import Location
from nlo_core.training.team import Draws


@dataclass(frozen=True)
class NnlmShape:
    vocabulary: int
    context: int
    embedding: int
    hidden: int
    direct: bool
    """Whether there is a W."""
    ngram_weight: float
    max_tokens: int


class NnlmNetwork(PlainNetwork):
    def __init__(self, shape: NnlmShape) -> None:
        super().__init__()
        self.shape, joined = shape, shape.context * shape.embedding
        self.embedding = nn.Embedding(shape.vocabulary, shape.embedding)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.hidden = nn.Linear(joined, shape.hidden)
        self.output = nn.Linear(shape.hidden + joined * shape.direct, shape.vocabulary)

    def loss(self, tokens: Tensor, lengths: Tensor, drops: tuple[Any, Draws] | None = None) -> Tensor:
        contexts = F.pad(tokens[:, :-1], (self.shape.context, 0), value=START).unfold(1, self.shape.context, 1)
        features = dropped(self._features(dropped(self.embedding(contexts).flatten(2), drops)), drops)
        features, targets = without_padding(lengths, features.transpose(0, 1), tokens.T)
        return linear_cross_entropy(features, self.output.weight, self.output.bias, targets)

    def begin(self, nothing: Tensor) -> tuple[Tensor, Tensor]:
        """A state is x."""
        return self.embedding.weight[START].repeat(len(nothing), self.shape.context), nothing

    def step(self, previous: Tensor, state: Tensor, nothing: Tensor) -> tuple[Tensor, Tensor]:
        state = torch.cat([state[:, self.shape.embedding :], self.embedding(previous)], 1)
        return self.output(self._features(state)), state

    def _features(self, joined: Tensor) -> Tensor:
        hidden = torch.tanh(self.hidden(joined))
        return torch.cat([hidden, joined], -1) if self.shape.direct else hidden


class Mixture:
    """A weighted mean of the two models' probabilities. Its state is theirs, side by side."""

    def __init__(self, network: NnlmNetwork, ngram: NgramNetwork) -> None:
        self._network, self._ngram, self.max_tokens = network, ngram, network.max_tokens

    def begin(self, nothing: Tensor) -> tuple[Tensor, Tensor]:
        return torch.cat([self._network.begin(nothing)[0], self._ngram.begin(nothing)[0]], 1), nothing

    def step(self, previous: Tensor, state: Tensor, nothing: Tensor) -> tuple[Tensor, Tensor]:
        weight, cut = self._network.shape.ngram_weight, self._network.hidden.in_features
        logits, joined = self._network.step(previous, state[:, :cut].float(), nothing)
        counted, rows = self._ngram.step(previous, state[:, cut:], nothing)
        mixed = torch.logaddexp(logits.log_softmax(1).add_(math.log1p(-weight)), counted.add_(math.log(weight)))
        return mixed, torch.cat([joined, rows], 1)


class NnlmLesson(PlainLesson):
    """As in the paper, the network learns alone and is mixed afterwards."""

    name = "nnlm"

    def __init__(self, course: Course) -> None:
        own, self._course = course.settings.nnlm, course
        sizes = own.context, own.embedding, own.hidden
        network = NnlmNetwork(NnlmShape(course.vocabulary, *sizes, own.direct, own.ngram_weight, course.longest))
        start_as_unigram(network.output.bias, course)
        super().__init__(network, course)

    def save(self, folder: Location) -> None:
        if self.network.shape.ngram_weight:
            NgramNetwork.count(self._course).save(folder / "ngram")
        super().save(folder)


def open_nnlm(part: Part, tokeniser: Tokeniser, device: torch.device) -> LanguageModel:
    network = part.restore(NnlmNetwork(NnlmShape(**part.config))).to(device)
    if not network.shape.ngram_weight:
        return LanguageModel(part.kind, network, tokeniser, device)
    ngram = NgramNetwork.load(Part.open(part.folder / "ngram")).to(device)
    return LanguageModel(part.kind, Mixture(network, ngram), tokeniser, device)
