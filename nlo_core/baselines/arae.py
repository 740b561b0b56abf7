"""The adversarially regularised autoencoder (Zhao et al. 2018).

Unlike outlines, its encoder is not frozen: it learns with the decoder, and also to fool the critic. Codes lie on a
sphere, and the noise on them fades. Its cells and its WGAN-GP are ours, so a comparison is of the method alone.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.baselines.protocol import Course
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.decoding.network import Decoder, DecoderShape
from nlo_core.decoding.strategy import Strategy
from nlo_core.decoding.writer import Writer
from nlo_core.encoders.gru import GruNetwork, GruShape
from nlo_core.events import Point
from nlo_core.parts import Part, save_part
from nlo_core.priors import load_prior
from nlo_core.priors.wgan import GanShape, Generator
from nlo_core.steering import UNCONDITIONAL, UNSTEERED, Controls, Steering
from nlo_core.storage import Location
from nlo_core.training.adversarial import compare
from nlo_core.training.batching import Batch
from nlo_core.training.game import Game
from nlo_core.training.reconstruction import Reconstruction
from nlo_core.training.team import Draws, Team

_REMEMBERED = 4096
"""A batch holds sentences of one length, so the critic learns from the codes of the last few batches."""


class AraeLesson(Reconstruction):
    name = "arae"

    def __init__(self, course: Course) -> None:
        settings, vocabulary, longest, team = course.settings, course.vocabulary, course.longest, course.team
        own, gan = settings.arae, settings.gan
        # Its layer norm puts codes on a sphere of radius sqrt(width).
        self._encoder = GruNetwork(GruShape(vocabulary, own.embedding, own.hidden, False, own.width))
        decoder = Decoder(DecoderShape(vocabulary, own.width, own.embedding, own.hidden, own.tied, longest))
        super().__init__(decoder, own.dropout, {"encoder": self._encoder}, settings, course.train, course.valid, team)
        self._game = Game(Generator(GanShape(own.width, gan.noise_size, gan.hidden, gan.layers)), gan, team)
        self._recent = F.layer_norm(torch.randn(_REMEMBERED, own.width), [own.width]).to(team.device)
        self.networks = nn.ModuleDict({"autoencoder": self.networks, "game": self._game})
        self.networks.register_buffer("recent", self._recent)
        self.optimisers = [*self.optimisers, *self._game.optimisers]
        self._noise = own.noise

    def outlines(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        return self._noisy(self._encoder(team.share(batch.tokens), team.share(batch.lengths)), draws)

    def loss(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        codes = self._encoder(team.share(batch.tokens), team.share(batch.lengths))
        self._recent.copy_(torch.cat([team.join(codes, len(batch.tokens)), self._recent])[:_REMEMBERED])
        # Less a constant, which changes no gradient and keeps the critic's drifting offset out of the curve.
        scores = self._game.critic(codes).sum()
        adversarial = self._settings.arae.adversarial_weight * (scores - scores.detach())
        loss: Tensor = self.writing_loss(self._noisy(codes, draws), batch, team, draws) + adversarial
        return loss

    def step(self, step: int, batch: Batch) -> dict[str, Tensor]:
        own, gan = self._settings.arae, self._settings.gan
        self._noise = own.noise * math.pow(0.5, step / own.noise_half_life)
        losses = super().step(step, batch)
        for number in range((step - 1) * own.gan_steps + 1, step * own.gan_steps + 1):
            draws = Draws(self._team, gan.batch_size, self._seed, "game", number)
            real = self._recent[(draws.uniform(gan.critic_steps) * _REMEMBERED).long()]
            losses |= self._game.play(number, real, UNCONDITIONAL, draws)
        return losses

    @torch.no_grad()
    def validate(self) -> Point:
        return super().validate() | compare(self._recent[: _REMEMBERED // 2], self._game.average, self._seed)

    def save(self, folder: Location) -> None:
        """The last weights: the generator fits the codes of no earlier encoder."""
        self._decoder.save(folder / "decoder")
        self._game.average.save(folder / "prior")
        save_part(folder, self.name, {})

    def _noisy(self, codes: Tensor, draws: Draws) -> Tensor:
        return codes + self._noise * draws.normal(codes.shape[1])


class Arae:
    def __init__(self, part: Part, tokeniser: Tokeniser, device: torch.device) -> None:
        self._writer = Writer(Decoder.load(part.folder / "decoder").to(device), tokeniser, device)
        self._prior = load_prior(part.folder / "prior", device)

    def sample(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> list[str]:
        Controls().check(steering, "arae")
        return self._writer.sample(self._prior, count, strategy, seed)
