"""`seq2seq`: for pairs, an encoder of the given sentence and a decoder, trained together (Shen et al. 2018)."""

from dataclasses import asdict
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from nlo_core.baselines.kind import BaselineKind, System
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.errors import NloError
from nlo_core.events import Point
from nlo_core.networks.conditions import UNCONDITIONAL, Condition, Controls
from nlo_core.networks.gru_decoder import GruDecoder, GruDecoderShape, gru_decoder_layers
from nlo_core.networks.gru_encoder import GruEncoderNetwork, GruEncoderShape
from nlo_core.networks.reconstruction import Reconstruction
from nlo_core.settings.fields import Count, Optimisation, Positive, Share
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.batching import Batch
from nlo_core.training.cost import Cost, Sizes, embedding, recurrent
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import Draws, WorkerGroup


class Seq2seqSettings(Optimisation):
    section = "seq2seq"

    embedding: Count = 128
    hidden: Annotated[int, Field(ge=2)] = 256
    tied: bool = True
    dropout: Share = 0.3
    epochs: Positive = 8
    min_steps: Count = 700
    max_steps: Count | None = 3500
    learning_rate: Positive = 0.004


class SourceEncoder(nn.Module):
    """Makes the decoder's vector from the given sentence's final states and the label."""

    def __init__(self, shape: GruEncoderShape, labels: list[str]) -> None:
        super().__init__()
        self.labels, self.encoder = labels, GruEncoderNetwork(shape)
        self.controls = Controls(tuple(labels), given=True)
        self.embedding = nn.Embedding(len(labels), shape.width)
        # A label changes how the sentence is used, and not only what is added to it.
        self.mixer = nn.Sequential(nn.Linear(2 * shape.width, shape.width), nn.Tanh()) if labels else None

    def forward(self, states: Tensor, labels: Tensor | None) -> Tensor:
        if self.mixer is None:
            return states
        mixed: Tensor = states + self.mixer(torch.cat([states, self.embedding(labels)], 1))
        return mixed

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        """Nothing is drawn, so the condition has to be complete."""
        if condition.given is None or (self.labels and condition.label is None):
            raise NloError(f"The seq2seq baseline needs a given sentence{' and a label' * bool(self.labels)}.")
        label, given, _ = condition.each(lambda part: part.to(self.embedding.weight.device))
        vectors: Tensor = self(given, label)
        return vectors


class Seq2seqObjective(Reconstruction):
    def __init__(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> None:
        own, vocabulary = settings.of(Seq2seqSettings), data.tokeniser.size
        shape = GruEncoderShape(vocabulary, own.embedding, own.hidden // 2, True, None)
        self._source = SourceEncoder(shape, list(data.labels.counts) if data.labels else [])
        sizes = vocabulary, shape.width, own.embedding, own.hidden
        decoder = GruDecoder(GruDecoderShape(*sizes, own.tied, data.longest), data.tokeniser, own.dropout)
        self._source.encoder.embedding = decoder.embedding  # so that a word is copied more easily
        splits = data.tokens("paired", labels=True)
        super().__init__(decoder, {"reader": self._source}, own, settings.seed, splits, workers)

    def outlines(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        assert batch.given is not None
        states = self._source.encoder(workers.scatter(batch.given.tokens), workers.scatter(batch.given.lengths))
        vectors: Tensor = self._source(states, workers.scatter(batch.labels))
        return vectors

    def warning(self, point: Point) -> str | None:
        return None

    def write(self, folder: Location) -> None:
        self._decoder.save(folder / "decoder")
        config = {"encoder": asdict(self._source.encoder.shape), "labels": self._source.labels}
        save_part(folder, self.name, config, self._source)


class Seq2seq(BaselineKind):
    title, settings = "seq2seq", Seq2seqSettings
    about = "An encoder of the given sentence, trained together with a decoder."
    needs_given = True

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(Seq2seqSettings)
        encoder = embedding(sizes, own.embedding) + recurrent(sizes, 3, own.embedding, own.hidden)
        return Cost.of(own, sizes, gru_decoder_layers(sizes, own.embedding, own.hidden, own.tied), encoder)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        return Seq2seqObjective(settings, data, workers)

    def load(self, part: Part, tokeniser: Tokeniser, device: torch.device) -> System:
        source = part.restore(SourceEncoder(GruEncoderShape(**part.config["encoder"]), part.config["labels"])).to(
            device
        )
        decoder = GruDecoder.load(Part.open(part.folder / "decoder"), tokeniser).to(device)
        return System(decoder, source, lambda givens: torch.tensor(source.encoder.encode(tokeniser.encode(givens))))
