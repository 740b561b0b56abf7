"""Training by maximum likelihood: the autoencoder, and the decoder on noisy vectors."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nlo_core.config import Optimisation, Settings
from nlo_core.decoding.network import Decoder
from nlo_core.encoders.gru import GruNetwork
from nlo_core.events import Point
from nlo_core.seeds import derive_seed
from nlo_core.training.batching import Batch, Shards
from nlo_core.training.loop import LOG_STEPS
from nlo_core.training.team import Draws, Team
from nlo_core.transform import Transform

_VALID_ROWS = 2048
_IGNORED_BELOW = 0.02
"""Nats a token. A decoder that gains less from the right vector is a plain language model."""
_WARN_FROM_STEP = 300


class Likelihood(ABC):
    """Fits a decoder to sentences, given `outlines`. Remembers the weights of the lowest validation loss."""

    name: str

    def __init__(self, trained: nn.ModuleDict, settings: Settings, train: Shards, valid: Shards, team: Team) -> None:
        self._settings, self._train, self._valid, self._team = settings, train, valid, team
        self._plan: Optimisation = getattr(settings, self.name)
        self._seed = derive_seed(settings.seed, self.name)
        self._batch_size = self._plan.batch_for(train.rows)
        self.steps = self._plan.steps_for(train.rows)
        self.steady_steps = round(self.steps * (1 - self._plan.decay_share))
        epoch = train.rows // self._batch_size
        self.validate_steps = LOG_STEPS * min(40, max(2, epoch // LOG_STEPS))

        self._trained = trained.to(team.device)
        self._best = copy.deepcopy(trained).requires_grad_(False)
        self._best_loss = torch.tensor(torch.inf, device=team.device)
        self.networks: nn.Module = nn.ModuleDict({"trained": self._trained, "best": self._best})
        self.networks.register_buffer("best_loss", self._best_loss)
        adam = torch.optim.AdamW(
            trained.parameters(), betas=self._plan.betas, weight_decay=self._plan.weight_decay, fused=True
        )
        self.optimisers: Sequence[Optimizer] = [adam]
        decoder = trained["decoder"]
        assert isinstance(decoder, Decoder)
        self._decoder = decoder

    @abstractmethod
    def outlines(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        """The noisy vectors that the decoder is given, for this worker's rows."""

    def batches(self, start: int) -> Iterator[Batch]:
        return self._train.batches(self._batch_size, self._seed, start)

    def learning_rate(self, step: int) -> float:
        """A linear warm-up, a plateau, then a linear decay."""
        warm = min(1, step / max(1, self._plan.warmup_steps))
        decay = min(1, (self.steps + 1 - step) / (self.steps + 1 - self.steady_steps))
        return self._plan.learning_rate * warm * decay

    def step(self, step: int, batch: Batch) -> dict[str, Tensor]:
        team, (optimiser,) = self._team, self.optimisers
        draws = Draws(team, len(batch.tokens), self._seed, step)
        vectors, dropout = self.outlines(batch, team, draws), None
        if rate := self._settings.decoder.dropout:
            dropout = (draws.uniform(batch.tokens.shape[1], self._decoder.features) >= rate) / (1 - rate)
        summed = self._decoder.loss(vectors, team.share(batch.tokens), team.share(batch.lengths), dropout)
        loss = summed / int(batch.lengths.sum())
        optimiser.zero_grad()
        loss.backward()
        (total,) = team.add_up(self._trained.parameters(), loss.unsqueeze(0))
        if self._plan.clip:
            nn.utils.clip_grad_norm_(self._trained.parameters(), self._plan.clip)
        optimiser.param_groups[0]["lr"] = self.learning_rate(step)
        optimiser.step()
        return {"loss": total}

    @cached_property
    def _valid_batches(self) -> list[Batch]:
        return self._valid.sample(_VALID_ROWS, self._plan.batch_size)

    @torch.no_grad()
    def validate(self) -> Point:
        """The loss under training's noise, and how much worse it is with another sentence's vector."""
        team = self._team.alone()
        right = wrong = count = 0.0
        for number, batch in enumerate(self._valid_batches):
            vectors = self.outlines(batch, team, Draws(team, len(batch.tokens), self._seed, "valid", number))
            tokens, lengths = team.share(batch.tokens), team.share(batch.lengths)
            right += self._decoder.loss(vectors, tokens, lengths).item()
            wrong += self._decoder.loss(vectors.roll(1, 0), tokens, lengths).item()
            count += int(batch.lengths.sum())
        if right / count < self._best_loss:
            self._best_loss.fill_(right / count)
            self._best.load_state_dict(self._trained.state_dict())
        return {"valid_loss": right / count, "outline_gain": (wrong - right) / count}

    def restore_best(self) -> None:
        """Put those weights back into the networks that were given."""
        self._trained.load_state_dict(self._best.state_dict())

    def warning(self, point: Point) -> str | None:
        if point["step"] < _WARN_FROM_STEP or point["outline_gain"] >= _IGNORED_BELOW:
            return None
        return (
            f"The {self.name} may have collapsed: by step {point['step']:,.0f}, a sentence is no easier to "
            f"predict from its own vector than from another's. Lower {self.name}.noise."
        )


class Autoencoding(Likelihood):
    """Reconstruct a sentence from the noisy vector of a copy with some tokens deleted."""

    name = "encoder"

    def __init__(
        self, encoder: GruNetwork, decoder: Decoder, settings: Settings, train: Shards, valid: Shards, team: Team
    ) -> None:
        super().__init__(nn.ModuleDict({"encoder": encoder, "decoder": decoder}), settings, train, valid, team)
        self._encoder = encoder

    def outlines(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        tokens, last = team.share(batch.tokens), team.share(batch.lengths).unsqueeze(1) - 1
        position = torch.arange(tokens.shape[1], device=tokens.device)
        spared = draws.uniform(tokens.shape[1]) >= self._settings.encoder.token_drop
        kept = (spared & (position < last)) | (position == last)
        vectors: Tensor = self._encoder(tokens.gather(1, (~kept).argsort(dim=1, stable=True)), kept.sum(1))
        return vectors + self._settings.encoder.noise * draws.normal(vectors.shape[1])


class Decoding(Likelihood):
    """Reconstruct a sentence from the frozen encoder's vector, with isotropic Gaussian noise added."""

    name = "decoder"

    def __init__(
        self, decoder: Decoder, transform: Transform, settings: Settings, train: Shards, valid: Shards, team: Team
    ) -> None:
        super().__init__(nn.ModuleDict({"decoder": decoder}), settings, train, valid, team)
        self._transform = transform.to(team.device)

    def outlines(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        vectors: Tensor = self._transform(team.share(batch.vectors))
        return vectors + self._settings.decoder.noise * draws.normal(vectors.shape[1])
