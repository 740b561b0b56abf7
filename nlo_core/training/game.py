"""The WGAN-GP's game. One round is `critic_steps` updates of the critic and one of the generator."""

import copy
from operator import itemgetter

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Adam

from nlo_core.config import GanSettings
from nlo_core.kernels.critic import set_critic_gradients
from nlo_core.priors.wgan import LEAK, Generator, mlp
from nlo_core.steering import Condition
from nlo_core.training.team import Draws, Team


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
        self.optimisers = [
            Adam(self._judging, settings.critic_learning_rate, settings.betas, fused=True),
            Adam(self._forging, settings.generator_learning_rate, settings.betas, fused=True),
        ]

    def play(self, number: int, real: Tensor, condition: Condition, draws: Draws) -> dict[str, Tensor]:
        """`real` is this worker's [rows, critic_steps, width], and `condition` has the same first two axes."""
        losses = self._train_critic(real, condition, draws)
        losses |= self._train_generator(real[:, 0], _turn(condition, 0), draws)
        decay = min(self._settings.average, number / (number + 9))  # a young average forgets its random start
        for kept, current in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            kept.lerp_(current.detach(), 1 - decay)
        return losses

    def _train_critic(self, real: Tensor, condition: Condition, draws: Draws) -> dict[str, Tensor]:
        settings, optimiser, turns = self._settings, self.optimisers[0], self._settings.critic_steps
        with torch.no_grad():  # the generator stands still while the critic learns, so one pass serves
            fake = self.generator(draws.normal(turns, settings.noise_size), self._with_code(condition, draws, turns))
        mix = draws.uniform(turns, 1)
        for turn in range(turns):
            optimiser.zero_grad()
            context = self.generator.context(_turn(condition, turn))
            rows = real[:, turn], fake[:, turn], mix[:, turn]
            terms = set_critic_gradients(self.critic, LEAK, *rows, settings.penalty, settings.batch_size, context)
            distance, penalty = self._team.add_up(self._judging, terms)
            optimiser.step()
        return {"wasserstein": distance, "penalty": penalty}

    def _train_generator(self, real: Tensor, condition: Condition, draws: Draws) -> dict[str, Tensor]:
        settings, optimiser = self._settings, self.optimisers[1]
        noise, condition = draws.normal(settings.noise_size), self._with_code(condition, draws)
        fake, context = self.generator(noise, condition), self.generator.context(condition)
        scores = self.critic(fake if context is None else torch.cat([fake, context.detach()], 1))
        terms = {"generator_loss": (1.0, -scores.sum())}
        if condition.given is not None:
            terms["regression"] = settings.regression, (fake - real).square().mean(1).sum()
        if condition.code is not None:
            # Without noise, the code could hide in a change too small for the decoder to see.
            logits = self.recogniser(fake + settings.code_noise * draws.normal(fake.shape[1]))
            terms["code_loss"] = settings.code_weight, F.cross_entropy(logits, condition.code, reduction="sum")
        optimiser.zero_grad()
        total = torch.stack([weight * term for weight, term in terms.values()]).sum()
        (total / settings.batch_size).backward(inputs=self._forging)
        values = self._team.add_up(self._forging, torch.stack([term for _, term in terms.values()]))
        optimiser.step()
        return dict(zip(terms, values / settings.batch_size, strict=True))

    def _with_code(self, condition: Condition, draws: Draws, *shape: int) -> Condition:
        codes = self.generator.shape.codes
        return condition._replace(code=draws.uniform(*shape, codes).argmax(-1)) if codes else condition


def _turn(condition: Condition, turn: int) -> Condition:
    return condition.each(itemgetter((slice(None), turn)))
