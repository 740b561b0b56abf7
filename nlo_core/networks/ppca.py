"""A mixture of probabilistic principal component analysers (Tipping and Bishop 1999), fitted to k-means clusters.

A general-purpose encoder's vectors lie near many small flat pieces, each with directions of its own. So each component
has its own leading axes, and all share one covariance for what those leave out:

    vector = mean[k] + scale * (z @ axes[k] + residual * e @ shared),   z ~ N(0, I_rank),   e ~ N(0, I_width)
"""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Self

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.networks.conditions import UNCONDITIONAL, Condition, Controls, draw_labels
from nlo_core.networks.prior import line
from nlo_core.settings.fields import Count, NonNegative, Number, Positive, Section

_ROWS_AN_AXIS = 3
"""A component has at most one axis for so many vectors. With as many axes as vectors, it would hold them all."""
_LEAST_ROWS = 10
"""A smaller cluster joins another. The mean of a label with under half as many gets noise, as it is close to each."""
_MOST_COMPONENTS = 1024
_ROWS_AT_ONCE = 1024
_ITERATIONS = 30


class PpcaSettings(Section):
    """The defaults are the winner of `nlo sweep --space ppca` on BANKING77."""

    section = "ppca"

    rows: Annotated[int, Field(ge=2 * _LEAST_ROWS), Number] = 40
    rank: Annotated[int, Field(ge=1, le=256), Number] = 64
    residual: NonNegative = 0.83
    scale: Positive = 0.95
    sample: Count = 100_000

    def fitting_products(self, sentences: int, width: int) -> float:
        """The work of a fit, in multiplications. It takes about three times as long as those of k-means would."""
        rows = min(sentences, self.sample)
        return 3 * _ITERATIONS * rows * min(rows / self.rows, _MOST_COMPONENTS) * width


@dataclass(frozen=True)
class PpcaShape:
    width: int
    rank: int
    components: int
    labels: Sequence[str] = ()


class Ppca(nn.Module):
    def __init__(self, shape: PpcaShape) -> None:
        super().__init__()
        self.shape, self.controls = shape, Controls(tuple(shape.labels))
        self.label_counts = nn.Buffer(torch.ones(max(1, len(shape.labels))))
        self.ends = nn.Buffer(torch.zeros(shape.components, dtype=torch.float64))
        """Label k's components share out the interval from k to k + 1 by their weights."""
        self.means = nn.Buffer(torch.zeros(shape.components, shape.width))
        self.axes = nn.Buffer(torch.zeros(shape.components, shape.rank, shape.width))
        """Each is scaled by its deviation. Those that a small component lacks are zero."""
        self.shared = nn.Buffer(torch.zeros(shape.width, shape.width))
        """The square root of the shared covariance."""

    @classmethod
    def fit(cls, groups: Sequence[Tensor], counts: dict[str, int], settings: PpcaSettings, seed: int) -> Self:
        """`groups` has a sample of each label's vectors, and `counts` each label's rows in the whole corpus."""
        rows = max(settings.rows, sum(map(len, groups)) // _MOST_COMPONENTS)
        by_label = [_clusters(group, round(len(group) / rows), seed) for group in groups]
        clusters, width = [cluster for own in by_label for cluster in own], groups[0].shape[1]
        mixture = cls(PpcaShape(width, min(settings.rank, width), len(clusters), list(counts)))
        if counts:
            mixture.label_counts.copy_(torch.tensor(list(counts.values())))
        sizes = (torch.tensor([len(cluster) for cluster in own], dtype=torch.float64).cumsum(0) for own in by_label)
        mixture.ends.copy_(torch.cat([label + running / running[-1] for label, running in enumerate(sizes)]))
        left_out = torch.zeros(width, width, dtype=torch.float64)
        for number, cluster in enumerate(clusters):
            mixture.means[number] = cluster.mean(0)
            centred = cluster - mixture.means[number]
            rank = min(mixture.shape.rank, len(cluster) // _ROWS_AN_AXIS)
            _, lengths, axes = torch.linalg.svd(centred, full_matrices=False)
            scaled = lengths[:, None] * axes
            mixture.axes[number, :rank] = settings.scale * scaled[:rank] / len(cluster) ** 0.5
            left_out += scaled[rank:].T @ scaled[rank:]
        variances, directions = torch.linalg.eigh(left_out / sum(map(len, clusters)))
        root = (directions * variances.clamp(min=0).sqrt() @ directions.T).float()
        mixture.shared.copy_(settings.scale * settings.residual * root)
        generator = torch.Generator().manual_seed(seed)
        for number, cluster in enumerate(clusters):
            if len(cluster) < _LEAST_ROWS // 2:
                mixture.means[number] += torch.randn(width, generator=generator) @ root
        return mixture

    @property
    def noise_size(self) -> int:
        return self.shape.rank + self.shape.width

    def forward(self, noise: Tensor, uniform: Tensor, labels: Tensor | None) -> Tensor:
        """(..., width), from normal `noise` (..., noise_size) and from `uniform` (...), which picks the component."""
        chosen = torch.searchsorted(self.ends, uniform.double() + (0 if labels is None else labels), right=True)
        chosen, (own, shared) = chosen.flatten(), noise.flatten(0, -2).split([self.shape.rank, self.shape.width], 1)
        # A weighted bag sums each component's axes where they lie. Gathering them first takes eight times as long.
        rows = chosen[:, None] * self.shape.rank + torch.arange(self.shape.rank, device=chosen.device)
        along = F.embedding_bag(rows, self.axes.flatten(0, 1), per_sample_weights=own.contiguous(), mode="sum")
        return (self.means[chosen] + along + shared @ self.shared).view(*uniform.shape, self.shape.width)

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        noise, uniform = (
            torch.randn(count, self.noise_size, generator=generator),
            torch.rand(count, generator=generator),
        )
        labels = draw_labels(self.label_counts, count, generator, condition.label)
        return self.forward(noise.to(self.means.device), uniform.to(self.means.device), labels)

    def path(self, points: int, generator: torch.Generator, condition: Condition) -> Tensor:
        """Each component is linear in its noise, so this is the line between two draws."""
        label = draw_labels(self.label_counts, 1, generator, condition.rows(0, 1).label)
        return line(self.sample(2, generator, Condition(label.expand(2))), points)


def widen(prior: object, scale: float = 1, residual: float = 1) -> None:
    """Change the mixture that a prior is or holds, as if its settings of these names had been so many times larger."""
    assert isinstance(prior, nn.Module)
    for mixture in (module for module in prior.modules() if isinstance(module, Ppca)):
        mixture.axes.mul_(scale)
        mixture.shared.mul_(scale * residual)


def _clusters(vectors: Tensor, count: int, seed: int) -> list[Tensor]:
    """At most `count` k-means clusters. The vectors of one that is too small go to the nearest of the others."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    if count < 2:
        return [vectors]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # fewer distinct vectors than clusters
        fitted = KMeans(count, init="random", n_init=1, max_iter=_ITERATIONS, random_state=seed % 2**32).fit(
            vectors.numpy()
        )
    sizes = torch.from_numpy(fitted.labels_).bincount(minlength=count)
    centres = torch.from_numpy(fitted.cluster_centers_)[sizes >= min(_LEAST_ROWS, int(sizes.max()))]
    nearest = torch.cat([torch.cdist(rows, centres).argmin(1) for rows in vectors.split(8 * _ROWS_AT_ONCE)])
    return [vectors[nearest == number] for number in nearest.unique()]
