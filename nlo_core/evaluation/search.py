"""Searching the training split, a shard at a time, for what samples copy and for their nearest sentences."""

from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nlo_core.corpus.shards import MapShards, read_shard, shard_names, vector_column, vector_matrix, write_shard
from nlo_core.corpus.text import protocol_words
from nlo_core.metrics.overlap import copied_from, union
from nlo_core.settings.run import TEXT_VERSION
from nlo_core.storage.location import Location

_WANTED, _QUERIES = "wanted.parquet", "queries.parquet"
_QUERIES_AT_ONCE = 512


class Nearest(NamedTuple):
    distances: np.ndarray
    """1 - cosine. About the training vectors' mean, that is 0 for the same vector, and about 1 for an unrelated one."""
    texts: np.ndarray


def search_training(
    corpus: Location,
    vectors: Location,
    scratch: Location,
    wanted: np.ndarray,
    queries: np.ndarray,
    centre: np.ndarray,
    map_shards: MapShards,
    version: int = TEXT_VERSION,
) -> tuple[np.ndarray, Nearest]:
    """Which sorted hashes of `wanted` are of a training sentence or 4-gram, and each query's nearest sentence.

    Of a pair, both sides can be copied.
    The tasks read both from files in `scratch`. They import no torch, so they start quickly.
    """
    write_shard(scratch / _WANTED, pa.table({"hash": wanted}))
    write_shard(scratch / _QUERIES, pa.table({"vector": vector_column(queries)}))
    found = map_shards(partial(_search_shard, corpus, vectors, scratch, centre, version), shard_names(corpus, "train"))
    for name in (_WANTED, _QUERIES):
        (scratch / name).delete()
    return union(copied for copied, _ in found), reduce(_nearer, (nearest for _, nearest in found))


def nearest_training(corpus: Location, vectors: Location, queries: np.ndarray, map_shards: MapShards) -> Nearest:
    """By the plain cosine, as a vector database would look them up."""
    nearest = partial(_nearest_in, corpus, vectors, queries.astype(np.float32), np.zeros(queries.shape[1], np.float32))
    return reduce(_nearer, map_shards(nearest, shard_names(corpus, "train")))


def _search_shard(
    corpus: Location, vectors: Location, scratch: Location, centre: np.ndarray, version: int, name: str
) -> tuple[np.ndarray, Nearest]:
    texts = [
        text for side in read_shard(corpus / name, ["text", "given"]).columns for text in side.drop_null().to_pylist()
    ]
    wanted, queries = (read_shard(scratch / file).column(0) for file in (_WANTED, _QUERIES))
    copied = copied_from([protocol_words(text, version=version) for text in texts], wanted.to_numpy())
    if not len(queries):
        return copied, Nearest(np.empty(0), np.empty(0, object))
    return copied, _nearest_in(corpus, vectors, vector_matrix(queries), centre, name)


def _nearest_in(corpus: Location, vectors: Location, queries: np.ndarray, centre: np.ndarray, name: str) -> Nearest:
    texts = read_shard(corpus / name, ["text"])["text"].to_numpy()
    asked, known = (
        _directions(each, centre) for each in (queries, vector_matrix(read_shard(vectors / name)["vector"]))
    )
    starts = range(0, len(asked), _QUERIES_AT_ONCE)
    rows = np.concatenate([(asked[start : start + _QUERIES_AT_ONCE] @ known.T).argmax(1) for start in starts])
    return Nearest((1 - (asked * known[rows]).sum(1)).clip(min=0), texts[rows])


def _directions(vectors: np.ndarray, centre: np.ndarray) -> np.ndarray:
    centred: np.ndarray = vectors.astype(np.float32) - centre
    centred /= np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-12)
    return centred


def _nearer(first: Nearest, second: Nearest) -> Nearest:
    return Nearest(*(np.where(first.distances <= second.distances, *pair) for pair in zip(first, second, strict=True)))
