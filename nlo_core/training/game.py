"""The WGAN-GP's game. One round is `critic_steps` updates of the critic and one of the generator."""

import copy
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Adam

from nlo_core.config import GanSettings
from nlo_core.kernels.critic import set_critic_gradients
from nlo_core.kernels.replay import Replayed
from nlo_core.priors.wgan import LEAK, Generator, mlp
from nlo_core.steering import Condition
from nlo_core.training.team import Draws, Team


class Round(NamedTuple):
    """All that differs from one round to the next. The first six are [rows, critic_steps, ...]."""

    real: Tensor
    label: Tensor | None
    given: Tensor | None
    critic_noise: Tensor
    critic_code: Tensor | None
    mix: Tensor
    noise: Tensor
    code: Tensor | None
    blur: Tensor | None
    pull: Tensor
    """How far the average moves towards the generator."""


class Game(nn.Module):
    """`average` is the moving average of the generator's weights: the network that is kept.

    `recogniser` is InfoGAN's Q (Chen et al. 2016), which tells the code from a generated vector.
    """

    def __init__(self, generator: Generator, settings: GanSettings, team: Team) -> None:
        super().__init__()
        self._settings, self._team, shape = settings, team, generator.shape
        self.generator, self.critic = generator, mlp(shape.width + shape.context, 1, shape)
        self.recogniser = mlp(shape.width, shape.codes, shape) if shape.codes else nn.Sequential()
        self.average = copy.deepcopy(generator).requires_grad_(False)
        self.to(team.device)
        self._judging = [*self.critic.parameters(), *(generator.embedding.parameters() if shape.labels else ())]
        self._forging = [*generator.layers.parameters(), *self.recogniser.parameters()]
        self._forging += [generator.shortcut] if shape.given else []
        recorded = team.device.type == "cuda" and team.size == 1  # a graph would have to hold the exchange too
        self.optimisers = [
            Adam(self._judging, settings.critic_learning_rate, settings.betas, fused=True, capturable=recorded),
            Adam(self._forging, settings.generator_learning_rate, settings.betas, fused=True, capturable=recorded),
        ]
        self._play = Replayed(self._round) if recorded else self._round

    def play(self, number: int, real: Tensor, condition: Condition, draws: Draws) -> dict[str, Tensor]:
        """`real` is this worker's [rows, critic_steps, width], and `condition` has the same first two axes."""
        settings, shape, turns = self._settings, self.generator.shape, self._settings.critic_steps

        def codes(*axes: int) -> Tensor | None:
            return draws.uniform(*axes, shape.codes).argmax(-1) if shape.codes else None

        judging = draws.normal(turns, settings.noise_size), codes(turns), draws.uniform(turns, 1)
        forging = draws.normal(settings.noise_size), codes(), draws.normal(shape.width) if shape.codes else None
        decay = min(settings.average, number / (number + 9))  # a young average forgets its random start
        pull = real.new_full((), 1 - decay)
        return self._play(Round(real, condition.label, condition.given, *judging, *forging, pull))

    def _round(self, dealt: Round) -> dict[str, Tensor]:
        losses = self._train_critic(dealt) | self._train_generator(dealt)
        for kept, current in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            kept.lerp_(current.detach(), dealt.pull)
        return losses

    def _train_critic(self, dealt: Round) -> dict[str, Tensor]:
        settings, optimiser = self._settings, self.optimisers[0]
        condition = Condition(dealt.label, dealt.given, dealt.critic_code)
        with torch.no_grad():  # the generator stands still while the critic learns, so one pass serves
            fake = self.generator(dealt.critic_noise, condition)
        for turn in range(settings.critic_steps):
            optimiser.zero_grad()
            context = self.generator.context(_turn(condition, turn))
            rows = dealt.real[:, turn], fake[:, turn], dealt.mix[:, turn]
            terms = set_critic_gradients(self.critic, LEAK, *rows, settings.penalty, settings.batch_size, context)
            distance, penalty = self._team.add_up(self._judging, terms)
            optimiser.step()
        return {"wasserstein": distance, "penalty": penalty}

    def _train_generator(self, dealt: Round) -> dict[str, Tensor]:
        settings, optimiser = self._settings, self.optimisers[1]
        condition = _turn(Condition(dealt.label, dealt.given), 0)._replace(code=dealt.code)
        fake, context = self.generator(dealt.noise, condition), self.generator.context(condition)
        scores = self.critic(fake if context is None else torch.cat([fake, context.detach()], 1))
        terms = {"generator_loss": (1.0, -scores.sum())}
        if dealt.given is not None:
            terms["regression"] = settings.regression, (fake - dealt.real[:, 0]).square().mean(1).sum()
        if dealt.code is not None and dealt.blur is not None:
            # Without noise, the code could hide in a change too small for the decoder to see.
            logits = self.recogniser(fake + settings.code_noise * dealt.blur)
            terms["code_loss"] = settings.code_weight, F.cross_entropy(logits, dealt.code, reduction="sum")
        optimiser.zero_grad()
        total = torch.stack([weight * term for weight, term in terms.values()]).sum()
        (total / settings.batch_size).backward(inputs=self._forging)
        values = self._team.add_up(self._forging, torch.stack([term for _, term in terms.values()]))
        optimiser.step()
        return dict(zip(terms, values / settings.batch_size, strict=True))


def _turn(condition: Condition, turn: int) -> Condition:
    return condition.each(itemgetter((slice(None), turn)))
