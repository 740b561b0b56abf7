"""Training the WGAN-GP. One step is `critic_steps` updates of the critic and one of the generator."""

import copy
from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from nlo_core.config import GanSettings
from nlo_core.events import Point
from nlo_core.kernels.critic import set_critic_gradients
from nlo_core.metrics.moments import Moments, frechet_distance, neighbour_distance
from nlo_core.priors.wgan import LEAK, GanShape, Generator, mlp
from nlo_core.seeds import derive_seed
from nlo_core.training.batching import Batch, Shards
from nlo_core.training.team import Draws, Team, seeded_weights
from nlo_core.transform import Transform

_VALID_ROWS = 2048
_COLLAPSED_BELOW = 0.3
_WARN_FROM_STEP = 500


class Adversarial:
    """`average` is the moving average of the generator's weights: the network that is kept."""

    name = "gan"
    validate_steps = 250

    def __init__(
        self, settings: GanSettings, seed: int, transform: Transform, train: Shards, valid: Shards, team: Team
    ) -> None:
        self._settings, self._train, self._valid, self._team = settings, train, valid, team
        self._seed = derive_seed(seed, self.name)
        self._transform = transform.to(team.device)
        self.steps = self.steady_steps = settings.steps
        shape = GanShape(transform.width, settings.noise_size, settings.hidden, settings.layers)
        with seeded_weights(seed, self.name):
            self.generator, self.critic = Generator(shape), mlp(shape.width, 1, shape)
        self.average = copy.deepcopy(self.generator).requires_grad_(False)
        self.networks: nn.Module = nn.ModuleDict(
            {"generator": self.generator, "critic": self.critic, "average": self.average}
        ).to(team.device)
        self.optimisers: Sequence[Optimizer] = [
            Adam(self.critic.parameters(), settings.critic_learning_rate, settings.betas, fused=True),
            Adam(self.generator.parameters(), settings.generator_learning_rate, settings.betas, fused=True),
        ]

    def batches(self, start: int) -> Iterator[Batch]:
        return self._train.batches(self._settings.batch_size * self._settings.critic_steps, self._seed, start)

    def step(self, step: int, batch: Batch) -> dict[str, Tensor]:
        settings, team, size = self._settings, self._team, self._settings.batch_size
        critic_optimiser, generator_optimiser = self.optimisers
        draws = Draws(team, size, self._seed, step)
        # [rows, critic_steps, width]. The generator stands still while the critic learns, so one pass serves.
        real = self._transform(team.share(batch.vectors.view(size, settings.critic_steps, -1)))
        with torch.no_grad():
            fake = self.generator(draws.normal(settings.critic_steps, settings.noise_size))
        mix = draws.uniform(settings.critic_steps, 1)

        for turn in range(settings.critic_steps):
            terms = set_critic_gradients(
                self.critic, LEAK, real[:, turn], fake[:, turn], mix[:, turn], settings.penalty, size
            )
            distance, penalty = team.add_up(self.critic.parameters(), terms)
            critic_optimiser.step()

        loss = -self.critic(self.generator(draws.normal(settings.noise_size))).sum() / size
        generator_optimiser.zero_grad()
        loss.backward(inputs=list(self.generator.parameters()))
        (generator_loss,) = team.add_up(self.generator.parameters(), loss.unsqueeze(0))
        generator_optimiser.step()

        decay = min(settings.average, step / (step + 9))  # a young average forgets its random start
        for kept, current in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            kept.lerp_(current.detach(), 1 - decay)
        return {"wasserstein": distance, "penalty": penalty, "generator_loss": generator_loss}

    @cached_property
    def _real(self) -> Tensor:
        vectors: Tensor = self._transform(self._valid.sample(_VALID_ROWS, _VALID_ROWS)[0].vectors)
        return vectors

    @torch.no_grad()
    def validate(self) -> Point:
        """`spread` is near 1 when generated vectors lie as far from each other as real ones do."""
        real = self._real
        fake = self.average.sample(len(real), torch.Generator().manual_seed(self._seed))
        if not fake.isfinite().all():
            return {"output": torch.nan}
        point = {"frechet": frechet_distance(Moments.of([real]), Moments.of([fake]))}
        if len(real) > 1 and (spacing := neighbour_distance(real)) > 0:
            point["spread"] = neighbour_distance(fake) / spacing
        return point

    def warning(self, point: Point) -> str | None:
        if not (evidence := collapse(point)):
            return None
        return (
            f"The GAN may be collapsing: {evidence}. Lower gan.generator_learning_rate, or raise gan.critic_steps "
            "or gan.noise_size."
        )


def collapse(point: Point) -> str | None:
    """What shows a collapse at this point of a GAN's curve, if anything does."""
    if point["step"] < _WARN_FROM_STEP or point.get("spread", 1) >= _COLLAPSED_BELOW:
        return None
    return f"at step {point['step']:,.0f} its vectors lie only {point['spread']:.0%} as far apart as real ones"
