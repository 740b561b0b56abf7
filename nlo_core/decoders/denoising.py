"""How every decoder is trained: to write a sentence from the frozen encoder's vector, with Gaussian noise added."""

from torch import Tensor

from nlo_core.networks.decoder import NeuralDecoder
from nlo_core.networks.reconstruction import Reconstruction
from nlo_core.networks.transform import Transform
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.training.batching import Batch, Interleaved, Shards
from nlo_core.training.data import TrainingData
from nlo_core.training.workers import Draws, WorkerGroup


def shrinkage(noise: Tensor | float) -> Tensor | float:
    """A standardised vector with this much noise, times this, is the best linear estimate of the clean one.

    A decoder that learns on such estimates can tell from a vector's length how far to trust it. So one network serves
    for exact vectors, which it follows closely, and for generated ones, where it puts fluency first.
    """
    return 1 / (1 + noise * noise)


class Denoising(Reconstruction):
    tolerance = 0.05
    """On a small corpus the loss levels off early, as the decoder grows too sure, while its reconstructions improve."""

    def __init__(
        self,
        decoder: NeuralDecoder,
        settings: Settings,
        data: TrainingData,
        workers: WorkerGroup,
        valid_rows: int = 2048,
    ) -> None:
        train, valid = data.tokens("pooled", vectors=True, tokeniser=decoder.tokeniser)
        if folder := data.folders.get("augmentation"):
            generated = Shards("train", tokens=folder, vectors=folder, tokeniser=decoder.tokeniser)
            train = Interleaved(train, generated, settings.augmentation.real_share)
        super().__init__(decoder, {}, settings.decoder, settings.seed, (train, valid), workers)
        self._transform = Transform.load(data.part("transform")).to(workers.device)
        self._own, self.valid_rows = settings.decoder, valid_rows

    def outlines(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        vectors: Tensor = self._transform(workers.to_device(batch.vectors))
        if self._own.keep_bleu is None:
            return vectors + self._own.noise * draws.normal(vectors.shape[1])
        noise = self._own.largest_noise * draws.uniform(1)
        return (vectors + noise * draws.normal(vectors.shape[1])) * shrinkage(noise)

    @property
    def decoder(self) -> NeuralDecoder:
        return self._decoder

    def example_vectors(self, count: int) -> Tensor:
        vectors: Tensor = self._transform(self._workers.to_device(self._valid_batches[0].vectors[:count]))
        return vectors

    def write(self, folder: Location) -> None:
        self._decoder.save(folder)
