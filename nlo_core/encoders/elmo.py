"""`elmo`: a two-layer LSTM language model in each direction (Peters et al. 2018), over tokens and not characters."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.tokenisers import START, Tokeniser, load_tokeniser
from nlo_core.encoders.kind import Encoder, EncoderKind
from nlo_core.encoders.words import WordVectors
from nlo_core.events import Point
from nlo_core.kernels.cross_entropy import linear_cross_entropy, without_padding
from nlo_core.networks.batches import in_batches, mean_over
from nlo_core.settings.fields import LENGTH_SETTINGS, Count, Optimisation, Positive, Share
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.batching import Batch
from nlo_core.training.cost import Cost, Sizes, embedding, recurrent, softmax
from nlo_core.training.data import TrainingData
from nlo_core.training.likelihood import Likelihood
from nlo_core.training.loop import Objective
from nlo_core.training.workers import Draws, WorkerGroup


class ElmoSettings(Optimisation):
    section = "elmo"

    hidden: Count = 128
    dropout: Share = 0.1
    mix: tuple[float, float, float] = (0, 0, 0)
    epochs: Positive = 6
    min_steps: Count = 400
    max_steps: Count | None = 2000
    learning_rate: Positive = 0.008


@dataclass(frozen=True)
class ElmoShape:
    vocabulary: int
    hidden: int
    """The width of each direction, and of the embeddings, which both directions share with the output layer."""
    mix: Sequence[float]
    """Three logits, whose softmax weighs the embeddings and the two LSTM layers."""


def mirrored(tokens: Tensor, lengths: Tensor) -> Tensor:
    """Each sentence's words in reverse, with END and the padding where they were."""
    places = torch.arange(tokens.shape[1], device=tokens.device)
    opposite = lengths.unsqueeze(1) - 2 - places
    return tokens.gather(1, torch.where(opposite >= 0, opposite, places))


class ElmoNetwork(nn.Module):
    def __init__(self, shape: ElmoShape) -> None:
        super().__init__()
        self.shape, width = shape, shape.hidden
        self.embedding = nn.Embedding(shape.vocabulary, width)
        nn.init.normal_(self.embedding.weight, std=0.1)
        self.lstms = nn.ModuleList(nn.LSTM(width, width, batch_first=True) for _ in range(4))
        self.output_bias = nn.Parameter(torch.zeros(shape.vocabulary))

    def read(self, tokens: Tensor, direction: int) -> list[Tensor]:
        """The states of each layer, as [B, T, hidden]. Position t has seen only the tokens before t."""
        embedded = self.embedding(F.pad(tokens[:, :-1], (1, 0), value=START))
        first = self.lstms[2 * direction](embedded)[0]
        return [embedded, first, first + self.lstms[2 * direction + 1](first)[0]]

    def loss(self, tokens: Tensor, lengths: Tensor, dropout: Tensor | None = None) -> Tensor:
        """The mean of the two directions' summed negative log-likelihoods."""
        losses = []
        for direction, targets in enumerate((tokens, mirrored(tokens, lengths.to(tokens.device, non_blocking=True)))):
            top = self.read(targets, direction)[-1]
            top = top if dropout is None else top * dropout
            features, wanted = without_padding(lengths, top.transpose(0, 1), targets.T)
            losses.append(linear_cross_entropy(features, self.embedding.weight, self.output_bias, wanted))
        return (losses[0] + losses[1]) / 2

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """[B, 3, 2 hidden]: each layer's mean over the sentence, normalised so that the mix alone weighs it."""
        both = zip(self.read(tokens, 0), self.read(mirrored(tokens, lengths), 1), strict=True)
        layers = torch.stack([mean_over(torch.cat(directions, 2), lengths) for directions in both], 1)
        return F.layer_norm(layers, layers.shape[2:])


class ElmoObjective(Likelihood):
    def __init__(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> None:
        own = settings.of(ElmoSettings)
        self._network = ElmoNetwork(ElmoShape(data.tokeniser.size, own.hidden, own.mix))
        self._tokeniser, self._dropout = data.tokeniser, own.dropout
        super().__init__({"elmo": self._network}, own, settings.seed, data.tokens("pooled"), workers)

    def loss(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        dropout = draws.dropout(self._dropout, 1, self._network.shape.hidden)
        return self._network.loss(workers.scatter(batch.tokens), workers.local_rows(batch.lengths), dropout)

    def measure(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Point:
        return {
            "valid_loss": self._network.loss(workers.scatter(batch.tokens), workers.local_rows(batch.lengths)).item()
        }

    def write(self, folder: Location) -> None:
        self._tokeniser.save(folder / "tokeniser")
        shape = self._network.shape
        save_part(folder, self.name, asdict(shape) | {"width": 2 * shape.hidden}, self._network)


class ElmoEncoder:
    def __init__(self, part: Part, device: torch.device) -> None:
        shape = ElmoShape(part.config["vocabulary"], part.config["hidden"], part.config["mix"])
        self._network, self._device = part.restore(ElmoNetwork(shape)).to(device), device
        self._tokeniser: Tokeniser = load_tokeniser(part.folder / "tokeniser")
        self.mix = torch.tensor(shape.mix, dtype=torch.float32).softmax(0).numpy()

    @property
    def words(self) -> WordVectors:
        return WordVectors.of_embeddings(self._tokeniser, self._network.embedding.weight.cpu().numpy())

    def layers(self, sentences: Sequence[str]) -> np.ndarray:
        return in_batches(self._network, self._tokeniser.encode(sentences), self._device)

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        return self.mix @ self.layers(sentences)


class Elmo(EncoderKind):
    title, settings, has_words = "ELMo", ElmoSettings, True
    late_settings = LENGTH_SETTINGS | {"mix"}

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(ElmoSettings)
        network = embedding(sizes, own.hidden) + recurrent(sizes, 4, own.hidden, own.hidden) * 4
        cost = Cost.of(own, sizes, network, softmax(sizes, own.hidden, tied=True) * 2)
        return replace(cost, width=2 * own.hidden)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        return ElmoObjective(settings, data, workers)

    def load(self, part: Part, device: torch.device) -> Encoder:
        return ElmoEncoder(part, device)
