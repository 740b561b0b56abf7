"""The weight-dropped LSTM language model (Merity et al. 2018), on one sentence at a time."""

from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional as F

from nlo_core.config import LstmSettings, Settings
from nlo_core.corpus.tokenisers import START, Tokeniser
from nlo_core.decoding.strategy import Strategy
from nlo_core.decoding.writer import Writer
from nlo_core.events import Point
from nlo_core.kernels.cross_entropy import linear_cross_entropy, without_padding
from nlo_core.parts import Part, save_part
from nlo_core.seeds import derive_seed
from nlo_core.steering import UNSTEERED, Controls, Steering
from nlo_core.storage import Location
from nlo_core.training.batching import Batch, Shards
from nlo_core.training.likelihood import Likelihood
from nlo_core.training.team import Draws, Team


@dataclass(frozen=True)
class LstmShape:
    vocabulary: int
    embedding: int
    hidden: int
    layers: int
    max_tokens: int


class LstmNetwork(nn.Module):
    """The output layer is tied to the embeddings, so the last of several layers has their width.

    A single layer keeps its own width, and is projected down.
    """

    def __init__(self, shape: LstmShape) -> None:
        super().__init__()
        self.shape, self.max_tokens = shape, shape.max_tokens
        self._widths = [shape.hidden] * max(1, shape.layers - 1) + [shape.embedding] * (shape.layers > 1)
        self.embedding = nn.Embedding(shape.vocabulary, shape.embedding)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.lstms = nn.ModuleList(map(nn.LSTM, [shape.embedding, *self._widths], self._widths))
        self.readout = nn.Linear(shape.hidden, shape.embedding) if shape.layers == 1 else nn.Identity()
        self.output_bias = nn.Parameter(torch.zeros(shape.vocabulary))

    def loss(self, tokens: Tensor, lengths: Tensor, drops: tuple[LstmSettings, Draws] | None = None) -> Tensor:
        """The summed negative log-likelihood of `tokens` [B, T]. Each dropout mask lasts for the whole sentence."""
        targets = tokens.T
        previous = F.pad(targets[:-1], (0, 0, 1, 0), value=START)
        values = self.embedding(previous)
        if drops is None:
            for lstm in self.lstms:
                values = lstm(values)[0]
        else:
            rates, draws = drops
            values = values * draws.common_dropout(rates.embedding_drop, self.shape.vocabulary, 1)[previous]
            for number, (lstm, width) in enumerate(zip(self.lstms, self._widths, strict=True)):
                values = values * draws.dropout(rates.hidden_drop if number else rates.input_drop, values.shape[2])
                mask = draws.common_dropout(rates.weight_drop, 4 * width, width)
                dropped = {"weight_hh_l0": lstm.get_parameter("weight_hh_l0") * mask}
                values = functional_call(lstm, dropped, values)[0]
            values = values * draws.dropout(rates.output_drop, values.shape[2])
        values, targets = without_padding(lengths, values, targets)
        return linear_cross_entropy(self.readout(values), self.embedding.weight, self.output_bias, targets)

    def begin(self, nothing: Tensor) -> tuple[Tensor, Tensor]:
        """A state holds each layer's output and cell, side by side."""
        return nothing.new_zeros(len(nothing), 2 * sum(self._widths)), nothing

    def step(self, previous: Tensor, state: Tensor, nothing: Tensor) -> tuple[Tensor, Tensor]:
        values, states = self.embedding(previous), []
        for lstm, own in zip(self.lstms, state.split([2 * width for width in self._widths], 1), strict=True):
            values, cell = torch.lstm_cell(values, own.chunk(2, 1), *lstm.parameters())
            states += [values, cell]
        return F.linear(self.readout(values), self.embedding.weight, self.output_bias), torch.cat(states, 1)


class LstmLesson(Likelihood):
    name = "lstm"

    def __init__(
        self, settings: Settings, vocabulary: int, longest: int, train: Shards, valid: Shards, team: Team
    ) -> None:
        own = settings.lstm
        self._network = LstmNetwork(LstmShape(vocabulary, own.embedding, own.hidden, own.layers, longest))
        super().__init__(nn.ModuleDict({"lstm": self._network}), settings, train, valid, team)

    def loss(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        return self._network.loss(team.share(batch.tokens), team.own(batch.lengths), (self._settings.lstm, draws))

    def measure(self, batch: Batch, team: Team, draws: Draws) -> Point:
        return {"valid_loss": self._network.loss(team.share(batch.tokens), team.own(batch.lengths)).item()}

    def save(self, folder: Location) -> None:
        self.restore_best()
        save_part(folder, self.name, asdict(self._network.shape), self._network)


class Lstm:
    def __init__(self, part: Part, tokeniser: Tokeniser, device: torch.device) -> None:
        self._writer = Writer(part.restore(LstmNetwork(LstmShape(**part.config))).to(device), tokeniser, device)

    def sample(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> list[str]:
        Controls().check(steering, "lstm")
        generator = torch.Generator().manual_seed(derive_seed(seed, "tokens"))
        return self._writer.write(torch.empty(count, 0), strategy, generator)
