"""The simple recurrent model of Mikolov et al. (2010): s' = sigmoid(U w + W s), and softmax(V s')."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from nlo_core.baselines.plain import LanguageModel, PlainLesson, PlainNetwork, dropped, shifted, start_as_unigram
from nlo_core.baselines.protocol import Course
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.kernels.cross_entropy import linear_cross_entropy, without_padding
from nlo_core.parts import Part
from nlo_core.training.team import Draws


@dataclass(frozen=True)
class RnnShape:
    vocabulary: int
    hidden: int
    max_tokens: int


class RnnNetwork(PlainNetwork):
    """It holds 2 s - 1, which is a tanh. The biases make that the same model, and a centred state learns faster."""

    def __init__(self, shape: RnnShape) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(shape.vocabulary, shape.hidden)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.recurrence = nn.Linear(shape.hidden, shape.hidden)
        self.output = nn.Linear(shape.hidden, shape.vocabulary)

    def loss(self, tokens: Tensor, lengths: Tensor, drops: tuple[Any, Draws] | None = None) -> Tensor:
        states = [self.begin(tokens)[0]]
        for words in dropped(self.embedding(shifted(tokens)), drops).unbind(1):
            states.append(torch.tanh(words + self.recurrence(states[-1])))
        features = dropped(torch.stack(states[1:], 1), drops)
        features, targets = without_padding(lengths, features.transpose(0, 1), tokens.T)
        return linear_cross_entropy(features, self.output.weight, self.output.bias, targets)

    def begin(self, nothing: Tensor) -> tuple[Tensor, Tensor]:
        return self.output.bias.new_zeros(len(nothing), self.shape.hidden), nothing

    def step(self, previous: Tensor, state: Tensor, nothing: Tensor) -> tuple[Tensor, Tensor]:
        state = torch.tanh(self.embedding(previous) + self.recurrence(state))
        return self.output(state), state


class RnnLesson(PlainLesson):
    name = "rnn"

    def __init__(self, course: Course) -> None:
        network = RnnNetwork(RnnShape(course.vocabulary, course.settings.rnn.hidden, course.longest))
        start_as_unigram(network.output.bias, course)
        super().__init__(network, course)


def open_rnn(part: Part, tokeniser: Tokeniser, device: torch.device) -> LanguageModel:
    return LanguageModel(part.kind, part.restore(RnnNetwork(RnnShape(**part.config))).to(device), tokeniser, device)
