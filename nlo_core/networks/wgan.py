"""The WGAN-GP's networks (Gulrajani et al. 2017). `wgan_step.py` trains them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.networks.conditions import UNCONDITIONAL, Condition, Controls
from nlo_core.networks.gaussian import Gaussian
from nlo_core.networks.ppca import Ppca, PpcaShape
from nlo_core.networks.prior import line
from nlo_core.networks.sphere import Sphere
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part

LEAK = 0.2


@dataclass(frozen=True)
class GanShape:
    width: int
    noise_size: int
    hidden: int
    layers: int
    """Linear layers, the output layer among them."""
    labels: Sequence[str] = ()
    label_embedding: int = 0
    given: bool = False
    codes: int = 0
    mixture: dict[str, Any] | None = None
    """The shape of the mixture whose draws it takes in place of noise, and to which it adds a correction."""
    correction: float = 1
    """The factor on that correction."""
    sphere: bool = False
    """Whether its vectors are projected onto the sphere that real ones lie on."""

    @property
    def context(self) -> int:
        """The width of the label's embedding and the given vector, which both networks take."""
        return self.label_embedding + self.width * self.given


def mlp(inputs: int, outputs: int, shape: GanShape) -> nn.Sequential:
    # No batch norm: it would tie a sample's penalty, and a worker's gradient, to the rest of the batch.
    layers: list[nn.Module] = []
    for size in [inputs] + [shape.hidden] * (shape.layers - 2):
        layers += [nn.Linear(size, shape.hidden), nn.LeakyReLU(LEAK)]
    return nn.Sequential(*layers, nn.Linear(shape.hidden, outputs))


class Generator(nn.Module):
    """What a condition leaves open is drawn: a label by its share, a given vector from a Gaussian, a code evenly."""

    def __init__(self, shape: GanShape) -> None:
        super().__init__()
        self.shape = shape
        self.controls = Controls(tuple(shape.labels), shape.given, shape.codes)
        self.layers = mlp(shape.noise_size + shape.context + shape.codes, shape.width, shape)
        self.mixture = Ppca(PpcaShape(**shape.mixture)) if shape.mixture else None
        if self.mixture is not None:  # so that it starts as the mixture itself
            for weights in self.layers[-1].parameters():
                nn.init.zeros_(weights)
        self.sphere = Sphere(shape.width) if shape.sphere else None
        if shape.labels:
            self.embedding = nn.Embedding(len(shape.labels), shape.label_embedding)
            self.label_counts = nn.Buffer(torch.ones(len(shape.labels)))
        if shape.given:
            self.givens = Gaussian(shape.width)
            # How much of the given vector goes straight through, for each label. Narrow layers could not carry it.
            self.shortcut = nn.Parameter(torch.zeros(max(1, len(shape.labels)), shape.width))

    def context(self, condition: Condition) -> Tensor | None:
        """The label's embedding and the given vector, which the critic sees too."""
        parts = [] if condition.label is None else [self.embedding(condition.label)]
        parts += [] if condition.given is None else [condition.given]
        return torch.cat(parts, -1) if parts else None

    def forward(self, noise: Tensor, condition: Condition = UNCONDITIONAL) -> Tensor:
        parts = [noise]
        if (context := self.context(condition)) is not None:
            parts.append(context.detach())  # only the critic updates the embedding
        if condition.code is not None:
            parts.append(F.one_hot(condition.code, self.shape.codes).to(noise))
        vectors: Tensor = self.layers(torch.cat(parts, -1))
        vectors = vectors if self.mixture is None else noise + self.shape.correction * vectors
        if condition.given is not None:
            gains = self.shortcut[0] if condition.label is None else F.embedding(condition.label, self.shortcut)
            vectors = vectors + gains * condition.given
        return vectors if self.sphere is None else self.sphere.forward(vectors)

    def draw(self, count: int, generator: torch.Generator, asked: Condition) -> tuple[Tensor, Condition]:
        """Noise, and `asked` with its gaps filled. A seed gives the same noise whatever is asked."""
        shape, weight = self.shape, next(self.parameters())
        noise = torch.randn(count, shape.noise_size, generator=generator)
        drawn = Condition(
            torch.multinomial(self.label_counts.cpu(), count, True, generator=generator) if shape.labels else None,
            self.givens.sample(count, generator) if shape.given else None,
            torch.randint(shape.codes, (count,), generator=generator) if shape.codes else None,
        )
        whole = Condition(*(other if own is None else own for own, other in zip(asked, drawn, strict=True)))
        if self.mixture is not None:
            noise = self.mixture.sample(count, generator, Condition(whole.label))
        return noise.to(weight), whole.each(lambda part: part.to(weight.device))

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        return self.forward(*self.draw(count, generator, condition))

    def path(self, points: int, generator: torch.Generator, condition: Condition) -> Tensor:
        if self.mixture is not None:  # whose two draws must have one label
            condition = self.draw(1, generator, condition.rows(0, 1))[1]
        ends, whole = self.draw(2, generator, condition.rows(0, 2))
        return self.forward(line(ends, points), whole.rows(0, 1).rows(0, points))

    def save(self, folder: Location) -> None:
        save_part(folder, "wgan", asdict(self.shape), self)

    @classmethod
    def load(cls, part: Part, device: torch.device) -> Self:
        return part.restore(cls(GanShape(**part.config))).to(device)
