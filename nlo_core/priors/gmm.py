"""`gmm`: a mixture of Gaussians for each label, fitted by expectation-maximisation.

Components differ only along the leading principal axes, so their size does not grow with the square of a wide
encoder's width. One Gaussian covers the other axes.
"""

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from nlo_core.events import Summary
from nlo_core.metrics.moments import Moments
from nlo_core.networks.conditions import UNCONDITIONAL, Condition, Controls, draw_labels
from nlo_core.networks.prior import Prior, line
from nlo_core.networks.transform import Transform
from nlo_core.priors.kind import PriorKind, sample_by_label
from nlo_core.settings.fields import Count, Number, Section
from nlo_core.settings.run import Settings
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.data import TrainingData

_LEAST_ROWS = 50
"""The fewest vectors for each component. With fewer, it would store training sentences."""


class GmmSettings(Section):
    section = "gmm"

    components: Annotated[int, Field(ge=1, le=4096), Number] = 32
    rank: Annotated[int, Field(ge=1, le=512), Number] = 64
    spread: Annotated[float, Field(ge=1e-4), Number] = 0.001
    sample: Count = 100_000


@dataclass(frozen=True)
class MixtureShape:
    width: int
    rank: int
    components: Sequence[int]
    """The number of components for each label, or one number if there are no labels."""
    labels: Sequence[str] = ()


class Mixture(nn.Module):
    def __init__(self, shape: MixtureShape) -> None:
        super().__init__()
        self.shape, self.controls, total = shape, Controls(tuple(shape.labels)), sum(shape.components)
        self.label_counts = nn.Buffer(torch.ones(len(shape.components)))
        self.ends = nn.Buffer(torch.zeros(total, dtype=torch.float64))
        """Label k's components share out the interval from k to k + 1 by their weights."""
        self.means = nn.Buffer(torch.zeros(total, shape.width))
        self.roots = nn.Buffer(torch.zeros(total, shape.rank, shape.rank))
        self.axes = nn.Buffer(torch.zeros(shape.width, shape.width))
        """The principal axes, as rows. Those after the first `rank` are scaled by their deviation."""

    @classmethod
    def fit(
        cls, groups: Sequence[Tensor], labels: Sequence[str], components: int, rank: int, spread: float, seed: int
    ) -> Self:
        """`groups` has each label's vectors. `spread` is a share of their mean variance, added to each component's."""
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.mixture import GaussianMixture

        rows, within = sum(map(len, groups)), Moments.of(group - group.mean(0) for group in groups)
        variances, axes = (each.flip(-1).float() for each in torch.linalg.eigh(within.covariance))
        sizes = [max(1, min(round(components * len(group) / rows), len(group) // _LEAST_ROWS)) for group in groups]
        rank = min(rank, len(variances))
        mixture = cls(MixtureShape(len(variances), rank, sizes, labels))
        mixture.axes.copy_(axes.T)
        mixture.axes[rank:] *= variances[rank:, None].clamp(min=0).sqrt()
        mixture.label_counts.copy_(torch.tensor([len(group) for group in groups]))
        added = max(spread * float(variances[:rank].mean()), 1e-12)
        for label, (group, size) in enumerate(zip(groups, sizes, strict=True)):
            own = slice(sum(sizes[:label]), sum(sizes[: label + 1]))
            if len(group) < _LEAST_ROWS:  # too few to estimate a covariance, so it gets the labels' pooled one
                mixture.ends[own], mixture.means[own] = label + 1, group.mean(0)
                mixture.roots[own] = (variances[:rank].clamp(min=0) + added).sqrt().diag()
                continue
            fitted = GaussianMixture(size, reg_covar=added, tol=0.02, max_iter=30, random_state=seed % 2**32)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                fitted.fit(((group - group.mean(0)) @ axes[:, :rank]).numpy())
            running = torch.from_numpy(fitted.weights_).double().cumsum(0)
            mixture.ends[own] = label + running / running[-1]
            mixture.means[own] = group.mean(0) + torch.from_numpy(fitted.means_).float() @ axes[:, :rank].T
            mixture.roots[own] = torch.linalg.cholesky(torch.from_numpy(fitted.covariances_).double()).mT
        return mixture

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        device, rank = self.means.device, self.shape.rank
        noise = torch.randn(count, self.shape.width, generator=generator).to(device)
        uniform = torch.rand(count, generator=generator).to(device, torch.float64)
        labels = draw_labels(self.label_counts, count, generator, condition.label)
        chosen = torch.searchsorted(self.ends, labels + uniform, right=True)
        for component in chosen.unique():
            rows = chosen == component
            noise[rows, :rank] = noise[rows, :rank] @ self.roots[component]
        return self.means[chosen] + noise @ self.axes

    def path(self, points: int, generator: torch.Generator, condition: Condition) -> Tensor:
        """Each component is linear in its noise, so this is the line between two draws."""
        label = draw_labels(self.label_counts, 1, generator, condition.rows(0, 1).label)
        return line(self.sample(2, generator, Condition(label.expand(2))), points)


class Gmm(PriorKind):
    title, settings, takes_labels = "mixture", GmmSettings, True

    def fit(self, settings: Settings, data: TrainingData, folder: Location) -> Summary:
        own, transform, (train, _) = settings.of(GmmSettings), Transform.load(data.part("transform")), data.vectors()
        counts = train.labels.counts if train.labels else {}
        groups = [transform(group) for group in sample_by_label(train, own.sample)]
        seed = derive_seed(settings.seed, self.name)
        mixture = Mixture.fit(groups, list(counts), own.components, own.rank, own.spread, seed)
        if counts:
            mixture.label_counts.copy_(torch.tensor(list(counts.values())))
        save_part(folder, self.name, asdict(mixture.shape), mixture)
        return {"components": sum(mixture.shape.components)}

    def load(self, part: Part, device: torch.device) -> Prior:
        return part.restore(Mixture(MixtureShape(**part.config))).to(device)
