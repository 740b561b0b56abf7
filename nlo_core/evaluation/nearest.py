"""Finding the training sentences that are nearest to some vectors, a shard at a time, so memory stays bounded."""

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
_REPEATS = 10
"""A corpus may repeat a sentence, so this many of a shard's rows are looked at for each distinct one that is wanted."""


class Search(NamedTuple):
    """Some vectors whose nearest training sentences are wanted."""

    queries: np.ndarray
    """(queries, width), as the encoder gives them."""
    centre: np.ndarray | None = None
    """The point about which angles are measured. With none it is the origin, as in a vector database."""


class Nearest(NamedTuple):
    """The distinct training sentences nearest to each query, the nearest first. Each array is (queries, count)."""

    distances: np.ndarray
    """The distance to each sentence, as 1 - cosine. It is infinite in places for which no other sentence was left.

    About the training vectors' mean, it is 0 for the same vector, and about 1 for an unrelated one.
    """
    texts: np.ndarray
    labels: np.ndarray


class NearestSearch:
    """Answers several searches, each for `count` sentences a query, in one pass over the shards that it is given."""

    def __init__(
        self, corpus: Location, vectors: Location, searches: Sequence[Search], device: torch.device, count: int = 1
    ) -> None:
        self._corpus = corpus
        self._vectors = vectors
        self._searches = searches
        self._device = device
        self._count = count

    def __call__(self, names: Sequence[str]) -> list[Nearest]:
        return join_nearest(map(self._search_shard, names), self._count)

    def _search_shard(self, name: str) -> list[Nearest]:
        table = read_shard(self._corpus / name, ["text", "label"])
        stored = vector_matrix(read_shard(self._vectors / name, ["vector"])["vector"])
        at_once = max(1, (_CPU_COSINES if self._device.type == "cpu" else _GPU_COSINES) // len(stored))
        results = []
        for search in self._searches:
            queries, known = (self._directions(vectors, search.centre) for vectors in (search.queries, stored))
            rows = torch.cat([self._best_columns(piece @ known.T) for piece in queries.split(at_once)])
            distances = (1 - (queries.unsqueeze(1) * known[rows]).sum(2)).clamp(min=0)
            matches = table.take(rows.flatten().cpu().numpy())
            texts, labels = (column.to_numpy().reshape(rows.shape) for column in matches.columns)
            results.append(_keep_nearest(Nearest(distances.cpu().numpy(), texts, labels), self._count))
        return results

    def _directions(self, vectors: np.ndarray, centre: np.ndarray | None) -> Tensor:
        values = torch.tensor(vectors, device=self._device).float()
        return F.normalize(values if centre is None else values - torch.tensor(centre).to(values))

    def _best_columns(self, cosines: Tensor) -> Tensor:
        """From `cosines` (queries, rows), return (queries, kept): the rows that may be among a query's nearest."""
        if self._count > 1:
            return cosines.topk(min(_REPEATS * self._count, cosines.shape[1])).indices
        # On a CPU, NumPy's argmax is several times as fast as PyTorch's.
        return (cosines.argmax(1) if cosines.is_cuda else torch.from_numpy(cosines.numpy().argmax(1))).unsqueeze(1)


def join_nearest(results: Iterable[list[Nearest]], count: int = 1) -> list[Nearest]:
    """Join the results of the same searches in different shards. Of two equally near sentences, the earlier wins."""

    def join(first: Nearest, second: Nearest) -> Nearest:
        return _keep_nearest(Nearest(*map(np.hstack, zip(first, second, strict=True))), count)

    return reduce(lambda firsts, seconds: [*map(join, firsts, seconds)], results)


def nearest_training(corpus: Location, vectors: Location, queries: np.ndarray, count: int = 1) -> Nearest:
    """Find the `count` training sentences nearest to each of `queries` by the plain cosine, in this process."""
    search = NearestSearch(corpus, vectors, [Search(queries)], torch.device("cpu"), count)
    return search(shard_names(corpus, "train"))[0]


def _keep_nearest(matches: Nearest, count: int) -> Nearest:
    """Keep each query's `count` nearest matches, counting a repeated sentence once."""

    def in_order(unordered: Nearest) -> Nearest:
        order = unordered.distances.argsort(1, kind="stable")
        return Nearest(*(np.take_along_axis(array, order, 1) for array in unordered))

    distances, texts, labels = in_order(matches)
    is_repeat = np.tril(texts[:, :, None] == texts[:, None, :], -1).any(2)
    distinct = in_order(Nearest(np.where(is_repeat, np.inf, distances), texts, labels))
    return Nearest(*(array[:, :count] for array in distinct))
