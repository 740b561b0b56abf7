"""What a decoder's file has to define. `networks/decoder.py` has the protocol that its network follows."""

from torch import Tensor

from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.networks.decoder import Decoder, NeuralDecoder
from nlo_core.networks.reconstruction import Reconstruction
from nlo_core.networks.transform import Transform
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from nlo_core.training.batching import Batch
from nlo_core.training.component import Component
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import Draws, WorkerGroup


class Denoising(Reconstruction):
    """Reconstruct a sentence from the frozen encoder's vector, with isotropic Gaussian noise added."""

    def __init__(self, decoder: NeuralDecoder, settings: Settings, data: TrainingData, workers: WorkerGroup) -> None:
        splits = data.tokens("pooled", vectors=True, tokeniser=decoder.tokeniser)
        super().__init__(decoder, {}, settings.decoder, settings.seed, splits, workers)
        self._transform = Transform.load(data.part("transform")).to(workers.device)
        self._noise = settings.decoder.noise

    def outlines(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        vectors: Tensor = self._transform(workers.scatter(batch.vectors))
        return vectors + self._noise * draws.normal(vectors.shape[1])

    def write(self, folder: Location) -> None:
        self._decoder.save(folder)


class DecoderKind(Component):
    """Its settings extend `DecoderSettings`."""

    title = "decoder"

    def network(self, settings: Settings, data: TrainingData, width: int) -> NeuralDecoder:
        """As training starts from it, for vectors of this width."""
        raise NotImplementedError

    def load(self, part: Part, tokeniser: Tokeniser) -> Decoder:
        """`tokeniser` is the run's. A decoder with one of its own ignores it."""
        raise NotImplementedError

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        return Denoising(self.network(settings, data, data.summaries["vectors"]["width"]), settings, data, workers)
