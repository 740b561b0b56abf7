"""`ppca`: a mixture of low-rank Gaussians for each label. Its network is in `networks/`, as the GAN uses it too."""

from dataclasses import asdict

import torch

from nlo_core.events import Summary
from nlo_core.networks.ppca import Ppca, PpcaSettings, PpcaShape
from nlo_core.networks.prior import Prior
from nlo_core.priors.kind import PriorKind, fit_low_rank_mixture
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.data import TrainingData


class PpcaKind(PriorKind):
    title, settings, takes_labels = "PPCA mixture", PpcaSettings, True

    def has_mixture(self, settings: Settings) -> bool:
        return True

    def fit(self, settings: Settings, data: TrainingData, folder: Location) -> Summary:
        mixture = fit_low_rank_mixture(settings, data)
        save_part(folder, self.name, asdict(mixture.shape), mixture)
        return {"components": mixture.shape.components}

    def load(self, part: Part, device: torch.device) -> Prior:
        return part.restore(Ppca(PpcaShape(**part.config))).to(device)
