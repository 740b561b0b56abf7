"""The Frechet distance between two sets of sentences, under an encoder that no system was trained to satisfy."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from nlo_core.encoders.lsa import LsaEncoder, LsaSettings
from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.encoders.words import commonest_terms
from nlo_core.metrics.moments import Moments, frechet_distance

_LSA = LsaSettings(width=64)
_LSA_SENTENCES, _HUB_SENTENCES = 20_000, 5000


class FrechetScorer:
    def __init__(self, reference: Sequence[str], hub_name: str | None, device: torch.device) -> None:
        """With no `hub_name`, the encoder is LSA, fitted to the reference. Sentences must be in random order."""
        self._most = _HUB_SENTENCES if hub_name else _LSA_SENTENCES
        reference = reference[: self._most]
        self._encode: Callable[[Sequence[str]], np.ndarray] | None = None
        if hub_name:
            self._encode = HubEncoder.named(hub_name, device).encode
        elif len(commonest_terms(reference, 2, _LSA.min_count)) == 2:
            self._encode = LsaEncoder.fit(reference, _LSA, seed=0).encode
        self._real = self._moments(reference)

    def distance(self, sentences: Sequence[str]) -> float | None:
        """The squared Frechet distance to the reference, as a share of the reference's variance.

        `None` if the reference has too few words for LSA.
        """
        fake = self._moments(sentences[: self._most])
        return frechet_distance(self._real, fake) if self._real and fake else None

    def _moments(self, sentences: Sequence[str]) -> Moments | None:
        return Moments.of([torch.from_numpy(self._encode(sentences))]) if self._encode else None
