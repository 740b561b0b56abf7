"""What a prior's file has to define. `networks/prior.py` has the protocol that its network follows."""

import copy
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nlo_core.corpus.survey import Survey
from nlo_core.errors import NloError
from nlo_core.events import Point
from nlo_core.metrics.moments import Moments
from nlo_core.networks.gaussian import Gaussian
from nlo_core.networks.ppca import Ppca, PpcaSettings
from nlo_core.networks.prior import Prior, compare_vectors
from nlo_core.networks.transform import Transform
from nlo_core.settings.key import digest
from nlo_core.settings.run import Settings
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from nlo_core.training.batching import WINDOW_ROWS, Shards
from nlo_core.training.component import Component
from nlo_core.training.data import TrainingData
from nlo_core.training.warm_start import start_prior_from
from nlo_core.training.workers import WorkerGroup

_VALID_ROWS = 2048
_LEAST_SAMPLE = 500
_last_mixture: dict[str, Ppca] = {}


class PriorKind(Component):
    takes_labels = takes_given = False
    """Whether it can be conditioned on a label, and on a given sentence. A corpus that has those needs one that can."""

    def load(self, part: Part, device: torch.device) -> Prior:
        raise NotImplementedError

    def has_mixture(self, settings: Settings) -> bool:
        """Whether its network is or holds a `Ppca`, which can be widened so that it copies less."""
        return False

    def check(self, settings: Settings, survey: Survey) -> None:
        if survey.paired and not self.takes_given:
            raise NloError(f"The {self.name} prior takes no given sentence. For pairs, choose another --prior.")
        if survey.labelled and not self.takes_labels:
            raise NloError(
                f"The {self.name} prior takes no labels. Add --label-column @none, or choose another --prior."
            )


def sample_by_label(train: Shards, rows: int) -> list[Tensor]:
    """Sample about `rows` training vectors, shared out between the labels. A rare one is sought in the whole split."""
    if not train.labels:
        return [torch.cat([window.vectors for window in train.scan(rows)])]
    counts = train.labels.counts.values()
    lacking = [min(count, max(_LEAST_SAMPLE, count * rows // train.rows)) for count in counts]
    found: list[list[Tensor]] = [[] for _ in counts]
    for window in train.scan(train.rows):
        for label, own in enumerate(found):
            vectors = window.vectors[window.labels == label]
            if lacking[label] < len(vectors):  # at even intervals, as a window is in the corpus's order
                vectors = vectors[torch.linspace(0, len(vectors) - 1, lacking[label]).long()]
            own.append(vectors)
            lacking[label] -= len(vectors)
        if not any(lacking):
            break
    return [torch.cat(own) for own in found]


def fit_low_rank_mixture(settings: Settings, data: TrainingData) -> Ppca:
    """The mixture that is a prior of its own, and that the GAN can start from.

    The process keeps the last one, since each rung of each of a sweep's trials would otherwise fit it again.
    """
    own, seed = settings.of(PpcaSettings), derive_seed(settings.seed, "mixture")
    sources = [(str(data.folders[name]), data.summaries[name]) for name in ("vectors", "transform")]
    if (key := digest([sources, own.in_effect(), seed])) not in _last_mixture:
        transform, (train, _) = Transform.load(data.part("transform")), data.vectors()
        groups = [transform(group) for group in sample_by_label(train, own.sample)]
        _last_mixture.clear()
        _last_mixture[key] = Ppca.fit(groups, dict(train.labels.counts) if train.labels else {}, own, seed)
    return copy.deepcopy(_last_mixture[key])


class PriorObjective:
    """The common part of an `Objective` that trains a prior at a constant rate, and keeps its moving average."""

    networks: nn.Module
    optimisers: Sequence[Optimizer]
    average: Any
    """The prior that is validated and saved."""

    def __init__(self, name: str, steps: int, seed: int, data: TrainingData, workers: WorkerGroup) -> None:
        self.name, self.steps, self.steady_steps = name, steps, steps
        self._seed, self._workers = derive_seed(seed, name), workers
        self._train, self._valid = data.vectors()
        self._labels = self._train.labels.counts if self._train.labels else {}
        self._host_transform = Transform.load(data.part("transform"))
        self._transform = copy.deepcopy(self._host_transform).to(workers.device)
        self._earlier = data.part("init") / name if "init" in data.folders else None

    def _fit_conditions(self, prior: Any) -> None:
        """Set what it draws a label and a given vector from, when it is not told them.

        With `--init`, its weights first become those of that model's prior of the same kind, if it has one.
        """
        if self._earlier and self._earlier.exists():
            start_prior_from(prior, Part.open(self._earlier), list(self._labels), self.name)
        if self._labels:
            prior.label_counts.copy_(torch.tensor(list(self._labels.values())))
        if self._train.pairs:
            givens = (rows.given.vectors for rows in self._train.scan(WINDOW_ROWS) if rows.given)
            prior.givens = Gaussian.fit(Moments.of(map(self._host_transform, givens)))

    @cached_property
    def _held_out(self) -> Tensor:
        return self._transform.forward(self._valid.sample(_VALID_ROWS, _VALID_ROWS)[0].vectors)

    @torch.no_grad()
    def validate(self) -> Point:
        return compare_vectors(self._held_out, self.average, self._seed)

    def warning(self, point: Point) -> str | None:
        return None

    def save(self, folder: Location) -> None:
        self.average.save(folder)
