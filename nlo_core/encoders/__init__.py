"""Sentence to vector. A new encoder is a file here and a line in `ENCODERS`."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import torch

from nlo_core.encoders.external import ExternalEncoder
from nlo_core.encoders.gru import GruEncoder
from nlo_core.encoders.pretrained import PretrainedEncoder
from nlo_core.parts import Part
from nlo_core.storage import Location


class Encoder(Protocol):
    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        """float32 [sentences, width] for one or more cleaned sentences."""


ENCODERS: dict[str, Callable[[Part, torch.device], Encoder]] = {
    ExternalEncoder.kind: ExternalEncoder,
    GruEncoder.kind: GruEncoder,
    PretrainedEncoder.kind: PretrainedEncoder,
}


def load_encoder(folder: Location, device: torch.device) -> Encoder:
    part = Part.open(folder)
    return part.choose(ENCODERS)(part, device)
