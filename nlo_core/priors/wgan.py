"""`wgan`: the paper's WGAN-GP. Its networks, step and settings are in `networks/`, as a baseline uses them too."""

from collections.abc import Iterator, Set
from dataclasses import asdict, replace

import numpy as np
import torch
from torch import Tensor

from nlo_core.corpus.survey import Survey
from nlo_core.events import Point
from nlo_core.networks.conditions import Condition
from nlo_core.networks.ppca import PpcaSettings
from nlo_core.networks.prior import Prior, collapse_evidence
from nlo_core.networks.sphere import Sphere
from nlo_core.networks.wgan import GanShape, Generator
from nlo_core.networks.wgan_step import LABEL_SETTINGS, PAIR_SETTINGS, GanSettings, WganStep
from nlo_core.priors.kind import PriorKind, PriorObjective, fit_low_rank_mixture
from nlo_core.settings.key import Key
from nlo_core.settings.run import Settings
from nlo_core.storage.parts import Part
from nlo_core.training.batching import Batch
from nlo_core.training.component import Panel
from nlo_core.training.cost import Cost, Layers, Sizes, linear
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import Draws, WorkerGroup

_SPHERE_ROWS = 1024


class WganObjective(PriorObjective):
    validate_steps = 250

    def __init__(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> None:
        own = self._settings = settings.of(GanSettings)
        super().__init__(own.section, own.steps, settings.seed, data, workers)
        mixture = fit_low_rank_mixture(settings, data) if own.mixture else None
        sizes = self._transform.width, self._transform.width if mixture else own.noise_size, own.hidden, own.layers
        embedding = own.label_embedding if self._labels else 0
        conditions = list(self._labels), embedding, bool(self._train.pairs), own.codes or 0
        shape, sphere = GanShape(*sizes, *conditions), None
        if mixture:
            if own.sphere:
                sphere = Sphere.fit(self._train.sample(_SPHERE_ROWS, _SPHERE_ROWS)[0].vectors, self._host_transform)
            shape = replace(shape, mixture=asdict(mixture.shape), correction=own.correction, sphere=sphere is not None)
        generator = Generator(shape)
        generator.mixture, generator.sphere = mixture, sphere
        self._fit_conditions(generator)
        self.networks = self.gan = WganStep(generator, own, workers)
        self.optimisers, self.average = self.gan.optimisers, self.gan.average

    def batches(self, start: int) -> Iterator[Batch]:
        rows, turns = self._settings.batch_size, self._settings.critic_steps

        def share(batch: np.ndarray) -> np.ndarray:
            return self._workers.local_rows(batch.reshape(rows, turns)).ravel()

        return self._train.batches(rows * turns, self._seed, start, share)

    def step(self, step: int, batch: Batch) -> dict[str, Tensor]:
        workers, turns = self._workers, self._settings.critic_steps

        def by_update(rows: Tensor) -> Tensor:
            return workers.to_device(rows.unflatten(0, (len(rows) // turns, turns)))

        condition = Condition(
            workers.local_rows(by_update(batch.labels)) if self._train.labels else None,
            self._transform(by_update(batch.given.vectors)) if batch.given else None,
        )
        draws = Draws(self._workers, self._settings.batch_size, self._seed, step)
        return self.gan.step(step, self._transform(by_update(batch.vectors)), condition, draws)

    def warning(self, point: Point) -> str | None:
        if not (evidence := collapse_evidence(point)):
            return None
        return f"The GAN may be collapsing: {evidence}. Lower gan.generator_learning_rate, or raise gan.critic_steps."


class Wgan(PriorKind):
    title, settings, takes_labels, takes_given = "GAN", GanSettings, True, True
    panels = (
        Panel("GAN: the critic's view", "distance", ("wasserstein",)),
        Panel("GAN: against held-out vectors", "share of real vectors' variance", ("frechet",)),
    )

    def ignored(self, settings: Settings, survey: Survey) -> Set[str]:
        return (set() if survey.labelled else LABEL_SETTINGS) | (set() if survey.paired else PAIR_SETTINGS)

    def has_mixture(self, settings: Settings) -> bool:
        return settings.of(GanSettings).mixture

    def key(self, settings: Settings, survey: Survey) -> Key:
        fixed, late = super().key(settings, survey)
        return Key(
            {**fixed, **(settings.of(PpcaSettings).in_effect() if settings.of(GanSettings).mixture else {})}, late
        )

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(GanSettings)
        hidden = [own.hidden] * (own.layers - 1)
        inputs = sizes.width if own.mixture else own.noise_size
        generator, critic = linear(inputs, *hidden, sizes.width), linear(sizes.width, *hidden, 1)
        # An update of the critic trains on real, generated and mixed vectors. Its vectors cost a forward pass.
        trained = critic.repeated(3 * own.critic_steps + 1) + generator.repeated(1 + own.critic_steps / 3)
        updated = replace(
            trained, weights=own.critic_steps * critic.weights + generator.weights, calls=trained.calls / 2
        )
        if not own.mixture:
            return Cost(generator, updated, own.steps, own.batch_size)
        mixture = settings.of(PpcaSettings)
        axes = min(mixture.rank, sizes.width) * sizes.width  # which are read for each vector that is drawn
        draws = Layers(0, axes + sizes.width**2, axes / 4, 2).repeated((own.critic_steps + 1) / 3)
        fitting = mixture.fitting_products(sizes.sentences, sizes.width)
        return Cost(generator, updated + draws, own.steps, own.batch_size, preparation=fitting)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        return WganObjective(settings, data, workers)

    def load(self, part: Part, device: torch.device) -> Prior:
        return Generator.load(part, device)
