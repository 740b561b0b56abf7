"""`rnn`: the simple recurrent model of Mikolov et al. (2010): s' = sigmoid(U w + W s), and softmax(V s')."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from nlo_core.baselines.language_model import LanguageModelKind, LanguageModelling
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.networks.decoder import Decoder, NeuralDecoder, State, dropped, previous_tokens
from nlo_core.settings.fields import Count, Optimisation, Positive, Share
from nlo_core.settings.run import Settings
from nlo_core.storage.parts import Part
from nlo_core.training.cost import Cost, Sizes, embedding, recurrent, softmax
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import Draws, WorkerGroup


class RnnSettings(Optimisation):
    section = "rnn"

    hidden: Count = 192
    dropout: Share = 0.05
    epochs: Positive = 11  # more only overfits
    learning_rate: Positive = 0.006


@dataclass(frozen=True)
class RnnShape:
    vocabulary: int
    hidden: int
    max_tokens: int


class RnnDecoder(NeuralDecoder):
    """An Elman network whose sigmoid state s is stored centred.

    It holds 2 s - 1, which is a tanh. The biases make that the same model, and a centred state learns faster.
    """

    kind = "rnn"

    def __init__(self, shape: RnnShape, tokeniser: Tokeniser, dropout: float = 0) -> None:
        super().__init__(shape, tokeniser)
        self._dropout = dropout
        self.embedding = nn.Embedding(shape.vocabulary, shape.hidden)
        nn.init.normal_(self.embedding.weight, std=0.3)
        self.recurrence = nn.Linear(shape.hidden, shape.hidden)
        self.output = nn.Linear(shape.hidden, shape.vocabulary)

    @property
    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.output.weight, self.output.bias

    def read(self, vectors: Tensor, tokens: Tensor, draws: Draws | None = None) -> Tensor:
        states = list(self.start(vectors))
        for words in dropped(self.embedding(previous_tokens(tokens)), self._dropout, draws).unbind(1):
            states.append(torch.tanh(words + self.recurrence(states[-1])))
        return dropped(torch.stack(states[1:], 1), self._dropout, draws).transpose(0, 1)

    def start(self, vectors: Tensor) -> State:
        return (self.output.bias.new_zeros(len(vectors), self.shape.hidden),)

    def advance(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        hidden = torch.tanh(self.embedding(previous) + self.recurrence(state[0]))
        return hidden, (hidden,)


class Rnn(LanguageModelKind):
    title, settings = "RNN", RnnSettings
    about = "A plain language model: a simple recurrent network."

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(RnnSettings)
        network = embedding(sizes, own.hidden) + recurrent(sizes, 1, 0, own.hidden) + softmax(sizes, own.hidden)
        return Cost.of(own, sizes, network)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        own = settings.of(RnnSettings)
        decoder = RnnDecoder(RnnShape(data.tokeniser.size, own.hidden, data.longest), data.tokeniser, own.dropout)
        decoder.start_as_unigram(data.tokens(None)[0])
        return LanguageModelling(decoder, own, settings.seed, data, workers)

    def load_decoder(self, part: Part, tokeniser: Tokeniser) -> Decoder:
        return part.restore(RnnDecoder(RnnShape(**part.config), tokeniser))
