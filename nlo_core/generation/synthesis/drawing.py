"""Drawing sentences in numbered chunks. A chunk depends only on the request, so any process may draw it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from nlo_core.corpus.text import identity
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import Outlines
from nlo_core.networks.conditions import Steering
from nlo_core.settings.seeds import derive_seed, random_stream
from nlo_core.storage.model_folder import ModelFolder

Label = str | None
"""`None` for a model without labels."""

_LEAST_CHUNK, _MOST_CHUNK = 256, 4096


class Sentence(NamedTuple):
    text: str
    label: Label
    identity: int


@dataclass(frozen=True)
class SynthesisRequest:
    model: ModelFolder
    quotas: Mapping[Label, int]
    strategy: Strategy
    seed: int

    @property
    def count(self) -> int:
        return sum(self.quotas.values())

    @property
    def chunk_size(self) -> int:
        return min(_MOST_CHUNK, max(_LEAST_CHUNK, self.count))


def apportion(count: int, weights: Mapping[Label, float]) -> dict[Label, int]:
    """Whole shares that add up to `count`, by the largest remainders. A label with no share is left out."""
    exact = np.array([*weights.values()], float) * count / sum(weights.values())
    shares = exact.astype(int)
    shares[np.argsort(shares - exact, kind="stable")[: count - shares.sum()]] += 1
    return {label: int(share) for label, share in zip(weights, shares, strict=True) if share}


class ChunkSampler:
    def __init__(self, request: SynthesisRequest, device: torch.device) -> None:
        self._request = request
        self._outlines = Outlines.of(request.model, device)

    def __call__(self, number: int) -> list[Sentence]:
        request, shares = self._request, apportion(self._request.chunk_size, self._request.quotas)
        wanted = [label for label in request.quotas for _ in range(shares.get(label, 1))]
        labels = [wanted[place] for place in random_stream(request.seed, "labels", number).permutation(len(wanted))]
        steering = Steering([label for label in labels if label is not None])
        texts = self._outlines.sample(
            len(labels), request.strategy, derive_seed(request.seed, "chunk", number), steering
        )
        return [Sentence(text, label, identity(text)) for text, label in zip(texts, labels, strict=True)]
