"""`external`: stands for an encoder that nlo cannot call, whose vectors the user brought."""

from collections.abc import Sequence

import numpy as np
import torch

from nlo_core.errors import NloError
from nlo_core.parts import Part


class ExternalEncoder:
    kind = "external"

    def __init__(self, part: Part, device: torch.device) -> None:
        pass

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        raise NloError(
            "This model was trained with --vectors, so it has no encoder to call. Embed the sentences with your own, "
            "and give the result to `nlo decode` without --candidates."
        )
