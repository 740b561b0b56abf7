"""A plain language model is a decoder that is given no vector."""

import torch
from torch import Tensor, nn

from nlo_core.baselines.kind import BaselineKind, System
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.events import Point
from nlo_core.networks.decoder import Decoder, NeuralDecoder, no_vectors
from nlo_core.settings.fields import Optimisation
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from nlo_core.training.batching import Batch
from nlo_core.training.data import TrainingData
from nlo_core.training.likelihood import Likelihood
from nlo_core.training.workers import Draws, WorkerGroup


class LanguageModelling(Likelihood):
    def __init__(
        self, decoder: NeuralDecoder, own: Optimisation, seed: int, data: TrainingData, workers: WorkerGroup
    ) -> None:
        self._decoder = decoder
        splits = data.tokens(None, tokeniser=decoder.tokeniser)
        super().__init__({own.section: self._stored()}, own, seed, splits, workers)

    def _stored(self) -> nn.Module:
        """The module whose weights' names are in checkpoints."""
        return self._decoder

    def loss(self, batch: Batch, workers: WorkerGroup, draws: Draws | None) -> Tensor:
        tokens = workers.scatter(batch.tokens)
        return self._decoder.loss(no_vectors(len(tokens)), tokens, workers.local_rows(batch.lengths), draws)

    def measure(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Point:
        return {"valid_loss": self.loss(batch, workers, None).item()}

    @property
    def decoder(self) -> NeuralDecoder:
        return self._decoder

    def example_vectors(self, count: int) -> Tensor:
        return no_vectors(count)

    def write(self, folder: Location) -> None:
        self._decoder.save(folder)


class LanguageModelKind(BaselineKind):
    is_language_model = True

    def load_decoder(self, part: Part, tokeniser: Tokeniser) -> Decoder:
        raise NotImplementedError

    def load(self, part: Part, tokeniser: Tokeniser, device: torch.device) -> System:
        return System(self.load_decoder(part, tokeniser).to(device))
