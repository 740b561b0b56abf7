"""One step of the WGAN-GP: `critic_steps` updates of the critic, and one of the generator."""

import copy
from operator import itemgetter
from typing import Annotated, Any, ClassVar, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Adam

from nlo_core.kernels.critic import set_critic_gradients
from nlo_core.kernels.cuda_graph import CudaGraphStep
from nlo_core.networks.conditions import Condition
from nlo_core.networks.wgan import LEAK, Generator, mlp
from nlo_core.settings.fields import Count, NonNegative, Positive, Section, Share
from nlo_core.training.workers import Draws, WorkerGroup


class GanSettings(Section):
    section = "gan"
    switches_off: ClassVar[dict[str, dict[str, Any]]] = {"noise_size": {"mixture": False}}

    layers: Annotated[int, Field(ge=2)] = 4
    hidden: Count = 128
    noise_size: Count = 64
    critic_steps: Count = 5
    penalty: NonNegative = 1
    generator_learning_rate: Positive = 4e-4
    critic_learning_rate: Positive = 1e-3
    betas: tuple[Share, Share] = (0.5, 0.9)
    batch_size: Count = 128
    steps: Count = 2000
    average: Share = 0.995
    label_embedding: Count = 128
    regression: NonNegative = 3
    codes: Annotated[int, Field(ge=2, le=100)] | None = None
    code_weight: NonNegative = 3
    code_noise: NonNegative = 0.5
    mixture: bool = True
    correction: Positive = 0.03
    sphere: bool = True

    def overruled(self) -> dict[str, str]:
        reasons = {"noise_size": "gan.mixture gives the generator its input"}
        reasons = reasons if self.mixture else dict.fromkeys(("correction", "sphere"), "gan.mixture is off")
        return reasons | ({} if self.codes else dict.fromkeys(("code_weight", "code_noise"), "gan.codes is not set"))


LABEL_SETTINGS, PAIR_SETTINGS = {"label_embedding"}, {"regression"}
CODE_SETTINGS = {"codes", "code_weight", "code_noise"}
"""The settings that count only with labels, with pairs, and with an InfoGAN code."""


class StepInputs(NamedTuple):
    """All that differs from one step to the next. The first six are [rows, critic_steps, ...]."""

    real: Tensor
    label: Tensor | None
    given: Tensor | None
    critic_noise: Tensor
    critic_code: Tensor | None
    mix: Tensor
    noise: Tensor
    code: Tensor | None
    code_noise: Tensor | None
    average_weight: Tensor
    """How far the average moves towards the generator."""


class WganStep(nn.Module):
    """`average` is the moving average of the generator's weights: the network that is kept.

    `recogniser` is InfoGAN's Q (Chen et al. 2016), which tells the code from a generated vector.
    """

    def __init__(self, generator: Generator, settings: GanSettings, workers: WorkerGroup) -> None:
        super().__init__()
        self._settings, self._workers, shape = settings, workers, generator.shape
        self.generator, self.critic = generator, mlp(shape.width + shape.context, 1, shape)
        self.recogniser = mlp(shape.width, shape.codes, shape) if shape.codes else nn.Sequential()
        self.average = copy.deepcopy(generator).requires_grad_(False)
        self.to(workers.device)
        self._critic_weights = [*self.critic.parameters(), *(generator.embedding.parameters() if shape.labels else ())]
        self._generator_weights = [*generator.layers.parameters(), *self.recogniser.parameters()]
        self._generator_weights += [generator.shortcut] if shape.given else []
        graphed = workers.device.type == "cuda" and workers.size == 1  # a CUDA graph could not hold the all-reduce
        self.optimisers = [
            Adam(self._critic_weights, settings.critic_learning_rate, settings.betas, fused=True, capturable=graphed),
            Adam(
                self._generator_weights,
                settings.generator_learning_rate,
                settings.betas,
                fused=True,
                capturable=graphed,
            ),
        ]
        self._update = CudaGraphStep(self._update_all) if graphed else self._update_all

    def step(self, number: int, real: Tensor, condition: Condition, draws: Draws) -> dict[str, Tensor]:
        """`real` is this worker's [rows, critic_steps, width], and `condition` has the same first two axes."""
        settings, shape, updates = self._settings, self.generator.shape, self._settings.critic_steps

        def codes(*axes: int) -> Tensor | None:
            return draws.uniform(*axes, shape.codes).argmax(-1) if shape.codes else None

        def noise(labels: Tensor | None, *axes: int) -> Tensor:
            if (mixture := self.generator.mixture) is None:
                return draws.normal(*axes, settings.noise_size)
            return mixture.forward(draws.normal(*axes, mixture.noise_size), draws.uniform(*axes), labels)

        for_critic = noise(condition.label, updates), codes(updates), draws.uniform(updates, 1)
        for_generator = (
            noise(_of_update(condition, 0).label),
            codes(),
            draws.normal(shape.width) if shape.codes else None,
        )
        decay = min(settings.average, number / (number + 9))  # lower at first, to forget the random start
        average_weight = real.new_full((), 1 - decay)
        return self._update(
            StepInputs(real, condition.label, condition.given, *for_critic, *for_generator, average_weight)
        )

    def _update_all(self, inputs: StepInputs) -> dict[str, Tensor]:
        losses = self._train_critic(inputs) | self._train_generator(inputs)
        for kept, current in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            kept.lerp_(current.detach(), inputs.average_weight)
        return losses

    def _train_critic(self, inputs: StepInputs) -> dict[str, Tensor]:
        settings, optimiser = self._settings, self.optimisers[0]
        condition = Condition(inputs.label, inputs.given, inputs.critic_code)
        with torch.no_grad():  # the generator does not change while the critic learns, so one pass serves
            fake = self.generator(inputs.critic_noise, condition)
        for update in range(settings.critic_steps):
            optimiser.zero_grad()
            context = self.generator.context(_of_update(condition, update))
            rows = inputs.real[:, update], fake[:, update], inputs.mix[:, update]
            terms = set_critic_gradients(self.critic, LEAK, *rows, settings.penalty, settings.batch_size, context)
            distance, penalty = self._workers.all_reduce(self._critic_weights, terms)
            optimiser.step()
        return {"wasserstein": distance, "penalty": penalty}

    def _train_generator(self, inputs: StepInputs) -> dict[str, Tensor]:
        settings, optimiser = self._settings, self.optimisers[1]
        condition = _of_update(Condition(inputs.label, inputs.given), 0)._replace(code=inputs.code)
        fake, context = self.generator(inputs.noise, condition), self.generator.context(condition)
        scores = self.critic(fake if context is None else torch.cat([fake, context.detach()], 1))
        terms = {"generator_loss": (1.0, -scores.sum())}
        if inputs.given is not None:
            terms["regression"] = settings.regression, (fake - inputs.real[:, 0]).square().mean(1).sum()
        if inputs.code is not None and inputs.code_noise is not None:
            # Without noise, the code could hide in a change too small for the decoder to see.
            logits = self.recogniser(fake + settings.code_noise * inputs.code_noise)
            terms["code_loss"] = settings.code_weight, F.cross_entropy(logits, inputs.code, reduction="sum")
        optimiser.zero_grad()
        total = torch.stack([weight * term for weight, term in terms.values()]).sum()
        (total / settings.batch_size).backward(inputs=self._generator_weights)
        values = self._workers.all_reduce(self._generator_weights, torch.stack([term for _, term in terms.values()]))
        optimiser.step()
        return dict(zip(terms, values / settings.batch_size, strict=True))


def _of_update(condition: Condition, update: int) -> Condition:
    return condition.each(itemgetter((slice(None), update)))
