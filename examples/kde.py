"""A prior from outside nlo: a kernel density estimate, which draws a training vector and adds Gaussian noise.

docs/components.md shows how to train with it.
"""

import torch
from torch import Tensor, nn

from nlo_core.events import Summary
from nlo_core.networks.conditions import UNCONDITIONAL, Condition, Controls
from nlo_core.networks.prior import Prior, line
from nlo_core.networks.transform import Transform
from nlo_core.priors.kind import PriorKind
from nlo_core.settings.fields import Count, Positive, Section
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.data import TrainingData


class KdeSettings(Section):
    section = "kde"  # so its keys are kde.bandwidth and kde.sample
    bandwidth: Positive = 0.5
    sample: Count = 10_000


class KernelDensity(nn.Module):
    """The network that is stored in the model, and sampled from."""

    controls = Controls()  # it takes no label, given sentence or code

    def __init__(self, rows: int, width: int, bandwidth: float) -> None:
        super().__init__()
        self.centres = nn.Buffer(torch.zeros(rows, width))
        self.bandwidth = bandwidth

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        """[count, width]. All randomness comes from `generator`, which is on the CPU."""
        centres = self.centres[torch.randint(len(self.centres), [count], generator=generator)]
        return centres + self.bandwidth * torch.randn(centres.shape, generator=generator).to(centres)

    def path(self, points: int, generator: torch.Generator, condition: Condition) -> Tensor:
        """For `nlo interpolate` with no sentences."""
        return line(self.sample(2, generator), points)


class Kde(PriorKind):
    """The class that `--prior` names. It fits the network, and loads it again."""

    title = "kernel density"
    settings = KdeSettings

    def fit(self, settings: Settings, data: TrainingData, folder: Location) -> Summary:
        kde = settings.of(KdeSettings)
        train, _ = data.vectors()  # the training and validation splits
        (rows,) = train.sample(kde.sample, size=train.rows)  # as a single batch
        centres = Transform.load(data.part("transform"))(rows.vectors)  # into the decoder's units
        shape = {"rows": len(centres), "width": centres.shape[1], "bandwidth": kde.bandwidth}
        network = KernelDensity(**shape)
        network.centres.copy_(centres)
        save_part(folder, self.name, shape, network)
        return {}

    def load(self, part: Part, device: torch.device) -> Prior:
        return part.restore(KernelDensity(**part.config)).to(device)
