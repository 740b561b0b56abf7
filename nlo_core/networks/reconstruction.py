"""The objective of any decoder that learns to write a sentence from a vector."""

from abc import abstractmethod

from torch import Tensor, nn

from nlo_core.events import Point
from nlo_core.networks.decoder import NeuralDecoder
from nlo_core.settings.fields import Optimisation
from nlo_core.training.batching import Batch
from nlo_core.training.data import Splits
from nlo_core.training.likelihood import Likelihood
from nlo_core.training.workers import Draws, WorkerGroup

_IGNORED_BELOW = 0.02
"""The least gain from the right vector, in nats a token.

A decoder that gains less from the right vector is a plain language model.
"""
_WARN_FROM_STEP = 300


class Reconstruction(Likelihood):
    """Trains `decoder`, and the `others` that make its vectors."""

    def __init__(
        self,
        decoder: NeuralDecoder,
        others: dict[str, nn.Module],
        own: Optimisation,
        seed: int,
        splits: Splits,
        workers: WorkerGroup,
    ) -> None:
        super().__init__(others | {"decoder": decoder}, own, seed, splits, workers)
        self._decoder = decoder

    @abstractmethod
    def outlines(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        """The vectors that the decoder is given, for this worker's rows."""

    def loss(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        return self.decoder_loss(self.outlines(batch, workers, draws), batch, workers, draws)

    def decoder_loss(self, vectors: Tensor, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        return self._decoder.loss(vectors, workers.scatter(batch.tokens), workers.local_rows(batch.lengths), draws)

    def measure(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Point:
        """The loss under training's noise, and how much worse it is with another sentence's vector."""
        vectors, tokens, lengths = (
            self.outlines(batch, workers, draws),
            workers.scatter(batch.tokens),
            workers.local_rows(batch.lengths),
        )
        right, wrong = (self._decoder.loss(each, tokens, lengths).item() for each in (vectors, vectors.roll(1, 0)))
        return {"valid_loss": right, "outline_gain": wrong - right}

    def warning(self, point: Point) -> str | None:
        if point["step"] < _WARN_FROM_STEP or point["outline_gain"] >= _IGNORED_BELOW:
            return None
        return (
            f"The {self.name} may have collapsed: by step {point['step']:,.0f}, a sentence is no easier to "
            f"predict from its own vector than from another's. Lower {self.name}.noise."
        )
