"""Teaching a decoder to write a sentence from a vector: the autoencoder, and the decoder on noisy vectors."""

from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.config import Settings
from nlo_core.decoding.network import Decoder
from nlo_core.encoders.gru import GruNetwork
from nlo_core.events import Point
from nlo_core.training.batching import Batch, Shards
from nlo_core.training.likelihood import Likelihood
from nlo_core.training.team import Draws, Team, seeded_weights
from nlo_core.transform import Transform

_IGNORED_BELOW = 0.02
"""Nats a token. A decoder that gains less from the right vector is a plain language model."""
_WARN_FROM_STEP = 300


class Reconstruction(Likelihood):
    """Trains `decoder`, and the `others` that make its vectors."""

    def __init__(
        self,
        decoder: Decoder,
        dropout: float,
        others: dict[str, nn.Module],
        settings: Settings,
        train: Shards,
        valid: Shards,
        team: Team,
    ) -> None:
        super().__init__(nn.ModuleDict(others | {"decoder": decoder}), settings, train, valid, team)
        self._decoder, self._dropout = decoder, dropout

    @abstractmethod
    def outlines(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        """The vectors that the decoder is given, for this worker's rows."""

    def loss(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        return self.writing_loss(self.outlines(batch, team, draws), batch, team, draws)

    def writing_loss(self, vectors: Tensor, batch: Batch, team: Team, draws: Draws) -> Tensor:
        mask = draws.dropout(self._dropout, batch.tokens.shape[1], self._decoder.features) if self._dropout else None
        return self._decoder.loss(vectors, team.share(batch.tokens), team.own(batch.lengths), mask)

    def measure(self, batch: Batch, team: Team, draws: Draws) -> Point:
        """The loss under training's noise, and how much worse it is with another sentence's vector."""
        vectors, tokens, lengths = self.outlines(batch, team, draws), team.share(batch.tokens), team.own(batch.lengths)
        right, wrong = (self._decoder.loss(each, tokens, lengths).item() for each in (vectors, vectors.roll(1, 0)))
        return {"valid_loss": right, "outline_gain": wrong - right}

    def warning(self, point: Point) -> str | None:
        if point["step"] < _WARN_FROM_STEP or point["outline_gain"] >= _IGNORED_BELOW:
            return None
        return (
            f"The {self.name} may have collapsed: by step {point['step']:,.0f}, a sentence is no easier to "
            f"predict from its own vector than from another's. Lower {self.name}.noise."
        )


class Autoencoding(Reconstruction):
    """Reconstruct a sentence from the noisy vector of a copy with some tokens deleted.

    Where `train` has labels, they are predicted from that vector too, so that noise does not wash them out.
    """

    name = "encoder"

    def __init__(
        self,
        encoder: GruNetwork,
        decoder: Decoder,
        settings: Settings,
        train: Shards,
        valid: Shards,
        team: Team,
        heads: dict[str, nn.Module] | None = None,
    ) -> None:
        others: dict[str, nn.Module] = {"encoder": encoder, **(heads or {})}
        if train.labels:
            with seeded_weights(settings.seed, "labeller"):
                others["labeller"] = nn.Linear(encoder.shape.width, len(train.labels.counts))
        super().__init__(decoder, settings.decoder.dropout, others, settings, train, valid, team)
        self._encoder, self._labeller = encoder, others.get("labeller")

    def outlines(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        tokens, last = team.share(batch.tokens), team.share(batch.lengths).unsqueeze(1) - 1
        position = torch.arange(tokens.shape[1], device=tokens.device)
        spared = draws.uniform(tokens.shape[1]) >= self._settings.encoder.token_drop
        kept = (spared & (position < last)) | (position == last)
        vectors: Tensor = self._encoder(tokens.gather(1, (~kept).argsort(dim=1, stable=True)), kept.sum(1))
        return vectors + self._settings.encoder.noise * draws.normal(vectors.shape[1])

    def loss(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        vectors = self.outlines(batch, team, draws)
        loss = self.writing_loss(vectors, batch, team, draws)
        if self._labeller is None:
            return loss
        # Only what survives noise as large as the vectors' own spread will survive the decoder's.
        logits = self._labeller(vectors + vectors.detach().std(1, keepdim=True) * draws.normal(vectors.shape[1]))
        labelling = F.cross_entropy(logits, team.share(batch.labels), reduction="sum")
        return loss + self._settings.encoder.label_weight * labelling


class Decoding(Reconstruction):
    """Reconstruct a sentence from the frozen encoder's vector, with isotropic Gaussian noise added."""

    name = "decoder"

    def __init__(
        self, decoder: Decoder, transform: Transform, settings: Settings, train: Shards, valid: Shards, team: Team
    ) -> None:
        super().__init__(decoder, settings.decoder.dropout, {}, settings, train, valid, team)
        self._transform = transform.to(team.device)

    def outlines(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        vectors: Tensor = self._transform(team.share(batch.vectors))
        return vectors + self._settings.decoder.noise * draws.normal(vectors.shape[1])
