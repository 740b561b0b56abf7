"""GenSen's tasks (Subramanian et al. 2018), beside autoencoding: each step adds a batch of sentence pairs."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.config import Settings
from nlo_core.decoding.network import Decoder
from nlo_core.encoders.gru import GruNetwork
from nlo_core.seeds import derive_seed
from nlo_core.training.batching import Batch, Shards
from nlo_core.training.reconstruction import Autoencoding
from nlo_core.training.team import Draws, Team, seeded_weights

_CLASSIFIER_WIDTH = 512


class MultiTask(Autoencoding):
    """Labelled `pairs` are classified from their two vectors. Of any others, each side is written from the other's.

    For prose, those two are the next and the previous sentence; for parallel text, translations.
    """

    def __init__(
        self,
        encoder: GruNetwork,
        decoder: Decoder,
        settings: Settings,
        train: Shards,
        valid: Shards,
        team: Team,
        pairs: Shards,
    ) -> None:
        with seeded_weights(settings.seed, "tasks"):
            if pairs.labels:
                hidden = nn.Linear(4 * encoder.shape.width, _CLASSIFIER_WIDTH)
                self._classifier = nn.Sequential(
                    hidden, nn.ReLU(), nn.Linear(_CLASSIFIER_WIDTH, len(pairs.labels.counts))
                )
                heads: nn.Module = self._classifier
            else:
                self._writers = Decoder(decoder.shape), Decoder(decoder.shape)
                heads = nn.ModuleList(self._writers)
        super().__init__(encoder, decoder, settings, train, valid, team, {"tasks": heads})
        self._pairs = pairs

    def batches(self, start: int) -> Iterator[Batch]:
        """The batch of pairs rides in `given`, which a batch for autoencoding leaves empty."""
        pairs = self._pairs.batches(max(1, self._batch_size // 2), derive_seed(self._seed, "tasks"), start)
        return (batch._replace(given=more) for batch, more in zip(super().batches(start), pairs, strict=True))

    def loss(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        assert batch.given is not None
        return super().loss(batch, team, draws) + self._settings.encoder.task_weight * self.task_loss(batch.given, team)

    def task_loss(self, pairs: Batch, team: Team) -> Tensor:
        assert pairs.given is not None
        sides = pairs, pairs.given
        u, v = (self._encoder(team.share(side.tokens), team.share(side.lengths)) for side in sides)
        if self._pairs.labels:
            logits = self._classifier(torch.cat([u, v, (u - v).abs(), u * v], 1))
            # As heavy as writing the pair would be, which is a loss for each token.
            tokens = sum(float(side.lengths.float().mean()) for side in sides)
            return tokens * F.cross_entropy(logits, team.share(pairs.labels), reduction="sum")
        forth, back = (
            writer.loss(vectors, team.share(side.tokens), team.own(side.lengths))
            for writer, vectors, side in zip(self._writers, (v, u), sides, strict=True)
        )
        return forth + back
