"""Searching the training split's vectors, a shard at a time, for the nearest sentences."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from nlo_core.corpus.shards import read_shard, shard_names, vector_matrix
from nlo_core.storage.location import Location

# How many cosines are held at once: about a cache's worth on a CPU.
_CPU_COSINES, _GPU_COSINES = 2**21, 2**27


class Search(NamedTuple):
    queries: np.ndarray
    centre: np.ndarray | None = None
    """The point about which angles are measured. With none it is the origin, as in a vector database."""


class Nearest(NamedTuple):
    distances: np.ndarray
    """The distance to each nearest sentence, as 1 - cosine.

    About the training vectors' mean, that is 0 for the same vector, and about 1 for an unrelated one.
    """
    texts: np.ndarray


class NearestSearch:
    """Answers several searches in one pass over the shards that it is called with."""

    def __init__(self, corpus: Location, vectors: Location, searches: Sequence[Search], device: torch.device) -> None:
        self._corpus, self._vectors, self._searches, self._device = corpus, vectors, searches, device

    def __call__(self, names: Sequence[str]) -> list[Nearest]:
        return nearest_of(map(self._search_shard, names))

    def _search_shard(self, name: str) -> list[Nearest]:
        texts = read_shard(self._corpus / name, ["text"])["text"]
        stored, found = vector_matrix(read_shard(self._vectors / name, ["vector"])["vector"]), []
        at_once = max(1, (_CPU_COSINES if self._device.type == "cpu" else _GPU_COSINES) // len(stored))
        for queries, centre in self._searches:
            asked, known = (self._directions(each, centre) for each in (queries, stored))
            rows = torch.cat([_argmax(piece @ known.T) for piece in asked.split(at_once)])
            distances = (1 - (asked * known[rows]).sum(1)).clamp(min=0)
            found.append(Nearest(distances.cpu().numpy(), texts.take(rows.cpu().numpy()).to_numpy()))
        return found

    def _directions(self, vectors: np.ndarray, centre: np.ndarray | None) -> Tensor:
        values = torch.tensor(vectors, device=self._device).float()
        return F.normalize(values if centre is None else values - torch.tensor(centre).to(values))


def nearest_of(found: Iterable[list[Nearest]]) -> list[Nearest]:
    """Joins what was found in different shards. Of two that are as near, the earlier stays."""

    def nearer(first: Nearest, second: Nearest) -> Nearest:
        stays = first.distances <= second.distances
        return Nearest(*(np.where(stays, *pair) for pair in zip(first, second, strict=True)))

    return reduce(lambda firsts, seconds: [*map(nearer, firsts, seconds)], found)


def nearest_training(corpus: Location, vectors: Location, queries: np.ndarray) -> Nearest:
    """Find the nearest training sentence to each vector by the plain cosine, in this process."""
    return NearestSearch(corpus, vectors, [Search(queries)], torch.device("cpu"))(shard_names(corpus, "train"))[0]


def _argmax(cosines: Tensor) -> Tensor:
    """The column of each row's largest value. On a CPU, NumPy's is several times as fast as PyTorch's."""
    return cosines.argmax(1) if cosines.is_cuda else torch.from_numpy(cosines.numpy().argmax(1))
