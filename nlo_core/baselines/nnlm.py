"""`nnlm`: the feed-forward model of Bengio et al. (2003).

It predicts softmax(b + W x + U tanh(d + H x)), where x is the last few tokens' embeddings.
"""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.baselines.language_model import LanguageModelKind, LanguageModelling
from nlo_core.baselines.ngram import NgramDecoder, NgramSettings
from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import START, Tokeniser
from nlo_core.networks.decoder import Decoder, NeuralDecoder, State, dropped
from nlo_core.settings.fields import LENGTH_SETTINGS, Count, Number, Optimisation, Positive, Share
from nlo_core.settings.key import Key
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from nlo_core.training.cost import Cost, Sizes, embedding, linear, softmax
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import Draws, WorkerGroup


class NnlmSettings(Optimisation):
    section = "nnlm"

    context: Annotated[int, Field(ge=1, le=50), Number] = 4
    embedding: Count = 64
    hidden: Count = 128
    direct: bool = False
    dropout: Share = 0.05
    ngram_weight: Share = 0.5
    learning_rate: Positive = 0.016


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


class NnlmDecoder(NeuralDecoder):
    kind = "nnlm"

    def __init__(self, shape: NnlmShape, tokeniser: Tokeniser, dropout: float = 0) -> None:
        super().__init__(shape, tokeniser)
        self._dropout, joined = dropout, shape.context * shape.embedding
        self.embedding = nn.Embedding(shape.vocabulary, shape.embedding)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.hidden = nn.Linear(joined, shape.hidden)
        self.output = nn.Linear(shape.hidden + joined * shape.direct, shape.vocabulary)

    @property
    def output_layer(self) -> tuple[Tensor, Tensor]:
        return self.output.weight, self.output.bias

    def read(self, vectors: Tensor, tokens: Tensor, draws: Draws | None = None) -> Tensor:
        contexts = F.pad(tokens[:, :-1], (self.shape.context, 0), value=START).unfold(1, self.shape.context, 1)
        joined = dropped(self.embedding(contexts).flatten(2), self._dropout, draws)
        return dropped(self._features(joined), self._dropout, draws).transpose(0, 1)

    def start(self, vectors: Tensor) -> State:
        """The state is x."""
        return (self.embedding.weight[START].repeat(len(vectors), self.shape.context),)

    def advance(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        joined = torch.cat([state[0][:, self.shape.embedding :], self.embedding(previous)], 1)
        return self._features(joined), (joined,)

    def _features(self, joined: Tensor) -> Tensor:
        hidden = torch.tanh(self.hidden(joined))
        return torch.cat([hidden, joined], -1) if self.shape.direct else hidden


class Interpolated(Decoder):
    """A weighted mean of the network's probabilities and the n-gram's."""

    def __init__(self, network: NnlmDecoder, ngram: NgramDecoder) -> None:
        super().__init__(network.tokeniser, network.max_tokens)
        self._network, self._ngram, self._weight = network, ngram, network.shape.ngram_weight

    def start(self, vectors: Tensor) -> State:
        return self._network.start(vectors), self._ngram.start(vectors)

    def step(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        (logits, first), (counted, second) = (
            self._network.step(previous, state[0]),
            self._ngram.step(previous, state[1]),
        )
        learned = logits.log_softmax(1).add_(math.log1p(-self._weight))
        return torch.logaddexp(learned, counted.add_(math.log(self._weight))), (first, second)

    def select(self, state: State, rows: Tensor) -> State:
        return self._network.select(state[0], rows), self._ngram.select(state[1], rows)


class NnlmModelling(LanguageModelling):
    """The NNLM's training objective.

    As in the paper, the network learns alone and is mixed with the n-gram afterwards.
    """

    def __init__(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> None:
        own, self._ngram, self._data = settings.of(NnlmSettings), settings.of(NgramSettings), data
        sizes = data.tokeniser.size, own.context, own.embedding, own.hidden
        decoder = NnlmDecoder(
            NnlmShape(*sizes, own.direct, own.ngram_weight, data.longest), data.tokeniser, own.dropout
        )
        decoder.start_as_unigram(data.tokens(None)[0])
        super().__init__(decoder, own, settings.seed, data, workers)

    def write(self, folder: Location) -> None:
        if self._decoder.shape.ngram_weight:
            NgramDecoder.count(self._ngram, self._data).save(folder / "ngram")
        super().write(folder)


class Nnlm(LanguageModelKind):
    title, settings = "NNLM", NnlmSettings
    about = "A plain language model: a feed-forward network over the last few tokens."
    late_settings = LENGTH_SETTINGS | {"ngram_weight"}

    def key(self, settings: Settings, survey: Survey) -> Key:
        key, mixed = super().key(settings, survey), settings.of(NgramSettings).in_effect()
        return Key(key.fixed, {**key.late, **mixed}) if settings.of(NnlmSettings).ngram_weight else key

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(NnlmSettings)
        joined = own.context * own.embedding
        output = softmax(sizes, own.hidden + joined * own.direct)
        return Cost.of(own, sizes, embedding(sizes, own.embedding) + linear(joined, own.hidden) + output)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        return NnlmModelling(settings, data, workers)

    def load_decoder(self, part: Part, tokeniser: Tokeniser) -> Decoder:
        network = part.restore(NnlmDecoder(NnlmShape(**part.config), tokeniser))
        if not network.shape.ngram_weight:
            return network
        return Interpolated(network, NgramDecoder.load(Part.open(part.folder / "ngram"), tokeniser))
