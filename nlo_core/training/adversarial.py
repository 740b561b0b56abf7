"""Training the WGAN-GP on a corpus's vectors, with its labels and given sentences if it has any."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nlo_core.config import GanSettings
from nlo_core.events import Point
from nlo_core.metrics.moments import Moments, frechet_distance, neighbour_distance
from nlo_core.priors import Prior
from nlo_core.priors.gaussian import Gaussian
from nlo_core.priors.wgan import GanShape, Generator
from nlo_core.seeds import derive_seed
from nlo_core.steering import Condition
from nlo_core.training.batching import WINDOW_ROWS, Batch, Shards
from nlo_core.training.game import Game
from nlo_core.training.team import Draws, Team, seeded_weights
from nlo_core.transform import Transform

_VALID_ROWS = 2048
_COLLAPSED_BELOW = 0.3
_WARN_FROM_STEP = 500


class Adversarial:
    name = "gan"
    validate_steps = 250

    def __init__(
        self, settings: GanSettings, seed: int, transform: Transform, train: Shards, valid: Shards, team: Team
    ) -> None:
        self._settings, self._train, self._valid, self._team = settings, train, valid, team
        self._seed = derive_seed(seed, self.name)
        self.steps = self.steady_steps = settings.steps
        with seeded_weights(seed, self.name):
            self.game = Game(self._new_generator(transform), settings, team)
        self._transform = transform.to(team.device)
        self.networks: nn.Module = self.game
        self.optimisers: Sequence[Optimizer] = self.game.optimisers

    def _new_generator(self, transform: Transform) -> Generator:
        settings, train = self._settings, self._train
        counts = train.labels.counts if train.labels else {}
        sizes = (transform.width, settings.noise_size, settings.hidden, settings.layers)
        embedding = settings.label_embedding if counts else 0
        generator = Generator(GanShape(*sizes, list(counts), embedding, bool(train.given), settings.codes or 0))
        if counts:
            generator.label_counts.copy_(torch.tensor(list(counts.values())))
        if train.given:
            generator.givens = fit_givens(train, transform)
        return generator

    def batches(self, start: int) -> Iterator[Batch]:
        return self._train.batches(self._settings.batch_size * self._settings.critic_steps, self._seed, start)

    def step(self, step: int, batch: Batch) -> dict[str, Tensor]:
        def dealt(rows: Tensor) -> Tensor:
            return self._team.share(rows.unflatten(0, (self._settings.batch_size, self._settings.critic_steps)))

        condition = Condition(
            dealt(batch.labels) if self._train.labels else None,
            self._transform(dealt(batch.given.vectors)) if batch.given else None,
        )
        draws = Draws(self._team, self._settings.batch_size, self._seed, step)
        return self.game.play(step, self._transform(dealt(batch.vectors)), condition, draws)

    @cached_property
    def _real(self) -> Tensor:
        return held_out_vectors(self._valid, self._transform)

    @torch.no_grad()
    def validate(self) -> Point:
        return compare(self._real, self.game.average, self._seed)

    def warning(self, point: Point) -> str | None:
        if not (evidence := collapse(point)):
            return None
        return (
            f"The GAN may be collapsing: {evidence}. Lower gan.generator_learning_rate, or raise gan.critic_steps "
            "or gan.noise_size."
        )


def fit_givens(train: Shards, transform: Transform) -> Gaussian:
    """What a prior draws a given vector from, when it is given none."""
    return Gaussian.fit(Moments.of(transform(rows.given.vectors) for rows in train.scan(WINDOW_ROWS) if rows.given))


def held_out_vectors(valid: Shards, transform: Transform) -> Tensor:
    vectors: Tensor = transform(valid.sample(_VALID_ROWS, _VALID_ROWS)[0].vectors)
    return vectors


def compare(real: Tensor, generator: Prior, seed: int) -> Point:
    """`spread` is near 1 when generated vectors lie as far from each other as real ones do."""
    fake = generator.sample(len(real), torch.Generator().manual_seed(seed))
    if not fake.isfinite().all():
        return {"output": torch.nan}
    point = {"frechet": frechet_distance(Moments.of([real]), Moments.of([fake]))}
    if len(real) > 1 and (spacing := neighbour_distance(real)) > 0:
        point["spread"] = neighbour_distance(fake) / spacing
    return point


def collapse(point: Point) -> str | None:
    """What shows a collapse at this point of a GAN's curve, if anything does."""
    if point["step"] < _WARN_FROM_STEP or point.get("spread", 1) >= _COLLAPSED_BELOW:
        return None
    return f"at step {point['step']:,.0f} its vectors lie only {point['spread']:.0%} as far apart as real ones"
