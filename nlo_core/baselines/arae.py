"""`arae`: the adversarially regularised autoencoder (Zhao et al. 2018).

Unlike outlines, its encoder is not frozen: it learns with the decoder, and also to fool the critic. Codes lie on a
sphere, and the noise on them fades. Its cells and its WGAN-GP are ours, so a comparison is of the method alone.
"""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.baselines.kind import BaselineKind, System
from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.events import Point
from nlo_core.networks.conditions import UNCONDITIONAL
from nlo_core.networks.gru_decoder import GruDecoder, GruDecoderShape, gru_decoder_layers
from nlo_core.networks.gru_encoder import GruEncoderNetwork, GruEncoderShape
from nlo_core.networks.prior import compare_vectors
from nlo_core.networks.reconstruction import Reconstruction
from nlo_core.networks.wgan import GanShape, Generator
from nlo_core.networks.wgan_step import CODE_SETTINGS, LABEL_SETTINGS, PAIR_SETTINGS, GanSettings, WganStep
from nlo_core.settings.fields import LENGTH_SETTINGS, Count, NonNegative, Optimisation, Positive, Share
from nlo_core.settings.key import Key
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.batching import Batch
from nlo_core.training.component import Panel
from nlo_core.training.cost import Cost, Sizes, embedding, recurrent
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import Draws, WorkerGroup

_RECENT_CODES = 4096
"""A batch holds sentences of one length, so the critic learns from the codes of the last few batches."""


class AraeSettings(Optimisation):
    section = "arae"

    embedding: Count = 128
    hidden: Count = 256
    width: Annotated[int, Field(ge=2)] = 64
    tied: bool = True
    dropout: Share = 0.1
    noise: NonNegative = 1.5
    noise_half_life: Count = 13_800
    adversarial_weight: NonNegative = 0.1
    """The weight of the critic in the encoder's loss. At 1 the critic empties the code, and the decoder ignores it."""
    gan_steps: Count = 1
    epochs: Positive = 10
    min_steps: Count = 700
    max_steps: Count | None = 4000
    learning_rate: Positive = 0.008


class AraeObjective(Reconstruction):
    def __init__(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> None:
        own, gan, vocabulary = settings.of(AraeSettings), settings.of(GanSettings), data.tokeniser.size
        self._own, self._gan_settings, self._noise = own, gan, own.noise
        # Its layer norm puts codes on a sphere of radius sqrt(width).
        self._encoder = GruEncoderNetwork(GruEncoderShape(vocabulary, own.embedding, own.hidden, False, own.width))
        shape = GruDecoderShape(vocabulary, own.width, own.embedding, own.hidden, own.tied, data.longest)
        decoder = GruDecoder(shape, data.tokeniser, own.dropout)
        super().__init__(decoder, {"encoder": self._encoder}, own, settings.seed, data.tokens(None), workers)
        self._gan = WganStep(Generator(GanShape(own.width, gan.noise_size, gan.hidden, gan.layers)), gan, workers)
        self._recent = F.layer_norm(torch.randn(_RECENT_CODES, own.width), [own.width]).to(workers.device)
        self.networks = nn.ModuleDict({"autoencoder": self.networks, "game": self._gan})  # as checkpoints name them
        self.networks.register_buffer("recent", self._recent)
        self.optimisers = [*self.optimisers, *self._gan.optimisers]

    def outlines(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        return self._noisy(self._encoder(workers.scatter(batch.tokens), workers.scatter(batch.lengths)), draws)

    def loss(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        codes = self._encoder(workers.scatter(batch.tokens), workers.scatter(batch.lengths))
        self._recent.copy_(torch.cat([workers.all_gather(codes, len(batch.tokens)), self._recent])[:_RECENT_CODES])
        # Subtracting the detached scores keeps their gradient, and leaves their drifting value out of the loss curve.
        scores = self._gan.critic(codes).sum()
        adversarial = self._own.adversarial_weight * (scores - scores.detach())
        loss: Tensor = self.decoder_loss(self._noisy(codes, draws), batch, workers, draws) + adversarial
        return loss

    def step(self, step: int, batch: Batch) -> dict[str, Tensor]:
        own, gan = self._own, self._gan_settings
        self._noise = own.noise * math.pow(0.5, step / own.noise_half_life)
        losses = super().step(step, batch)
        for number in range((step - 1) * own.gan_steps + 1, step * own.gan_steps + 1):
            draws = Draws(self._workers, gan.batch_size, self._seed, "game", number)
            real = self._recent[(draws.uniform(gan.critic_steps) * _RECENT_CODES).long()]
            losses |= self._gan.step(number, real, UNCONDITIONAL, draws)
        return losses

    @torch.no_grad()
    def validate(self) -> Point:
        return super().validate() | compare_vectors(self._recent[: _RECENT_CODES // 2], self._gan.average, self._seed)

    def save(self, folder: Location) -> None:
        """The last weights and not the best, because the generator fits only the last encoder's codes."""
        self.write(folder)

    def write(self, folder: Location) -> None:
        self._decoder.save(folder / "decoder")
        self._gan.average.save(folder / "prior")
        save_part(folder, self.name, {})

    def _noisy(self, codes: Tensor, draws: Draws) -> Tensor:
        return codes + self._noise * draws.normal(codes.shape[1])


class Arae(BaselineKind):
    title, settings = "ARAE", AraeSettings
    about = "An autoencoder that is trained together with its GAN."
    panels = (
        Panel("ARAE: autoencoder", "nats a token", ("loss", "valid_loss")),
        Panel("ARAE: against its codes", "share of the codes' variance", ("frechet",)),
    )

    def key(self, settings: Settings, survey: Survey) -> Key:
        """The settings that it uses, which include the run's `gan` sizes and rates."""
        key, unused = super().key(settings, survey), LENGTH_SETTINGS | LABEL_SETTINGS | PAIR_SETTINGS | CODE_SETTINGS
        from_noise = settings.of(GanSettings).model_copy(update={"mixture": False})  # its codes move as it trains
        return Key({**key.fixed, **from_noise.in_effect(without=unused)}, key.late)

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(AraeSettings)
        encoder = embedding(sizes, own.embedding) + recurrent(sizes, 3, own.embedding, own.hidden)
        return Cost.of(own, sizes, gru_decoder_layers(sizes, own.embedding, own.hidden, own.tied), encoder)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        return AraeObjective(settings, data, workers)

    def load(self, part: Part, tokeniser: Tokeniser, device: torch.device) -> System:
        decoder = GruDecoder.load(Part.open(part.folder / "decoder"), tokeniser).to(device)
        return System(decoder, Generator.load(Part.open(part.folder / "prior"), device))
