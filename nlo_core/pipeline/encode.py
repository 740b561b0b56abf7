"""Encoding: sentences into vector shards, and what is fitted to those vectors in closed form."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from nlo_core.corpus.shards import (
    LARGEST_VALUE,
    read_shard,
    shard_names,
    shard_sizes,
    vector_column,
    vector_matrix,
    write_shard,
)
from nlo_core.corpus.splits import SPLITS
from nlo_core.corpus.survey import Corpus
from nlo_core.encoders.loading import load_encoder
from nlo_core.errors import DivergedError, RunFailedError
from nlo_core.metrics.moments import Moments
from nlo_core.networks.gaussian import Gaussian
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.prepare import limited
from nlo_core.pipeline.runner import Runner
from nlo_core.training.batching import Shards
from nlo_core.training.component import Summary

_MOMENT_ROWS = 131_072
_PIECES, _PIECE_ROWS, _ENOUGH_PIECES = "pieces", 1024, 256


class Piece(NamedTuple):
    """A shard's distinct sentences are cut into `of` equal pieces, and this is the one at `number`."""

    shard: str
    number: int
    of: int


def pieces(plan: Plan) -> list[Piece]:
    """A corpus of few shards would leave actors idle under a slow encoder, so there each shard is cut up."""
    names = shard_names(plan.corpus.folder, "train", "valid")
    most = max(1, _ENOUGH_PIECES // len(names)) if plan.pretrained else 1
    sizes = shard_sizes(plan.corpus.folder, names)
    counts = {name: min(most, math.ceil(size / _PIECE_ROWS)) for name, size in zip(names, sizes, strict=True)}
    return [Piece(name, number, count) for name, count in counts.items() for number in range(count)]


class ShardEncoder:
    def __init__(self, plan: Plan, device: torch.device) -> None:
        self._plan = plan
        self._encoder = load_encoder(plan.encoder.part, device)

    def __call__(self, piece: Piece) -> None:
        """Whichever worker finds all of a shard's pieces finished writes the shard."""
        target = self._plan.vectors.folder / piece.shard
        if target.exists():  # finished by a worker that died before it could say so
            return
        sides = {"text": "vector"} | ({"given": "given_vector"} if self._plan.survey.paired else {})
        rows = read_shard(self._plan.corpus.folder / piece.shard, ["id", *sides])
        # A repeated sentence is encoded once.
        texts = pa.concat_arrays([rows[side].combine_chunks() for side in sides]).dictionary_encode()
        if (vectors := self._distinct_vectors(piece, texts.dictionary.to_pylist())) is not None:
            columns = map(vector_column, np.split(vectors[texts.indices.to_numpy()], len(sides)))
            write_shard(target, pa.table({"id": rows["id"]} | dict(zip(sides.values(), columns, strict=True))))

    def _distinct_vectors(self, piece: Piece, texts: list[str]) -> np.ndarray | None:
        """`None` while other pieces are unfinished."""
        if piece.of == 1:
            return self._encode(texts)
        shares = np.array_split(np.arange(len(texts)), min(piece.of, len(texts)))
        files = [self._plan.vectors.folder / _PIECES / f"{piece.shard}.{number}" for number in range(len(shares))]
        if piece.number < len(shares) and not files[piece.number].exists():
            vectors = self._encode([texts[place] for place in shares[piece.number]])
            write_shard(files[piece.number], pa.table({"vector": vector_column(vectors)}))
        if not all(file.exists() for file in files):
            return None
        return np.concatenate([vector_matrix(read_shard(file)["vector"]) for file in files])

    def _encode(self, texts: list[str]) -> np.ndarray:
        vectors = self._encoder.encode(texts)
        if not (np.abs(vectors) <= LARGEST_VALUE).all():
            raise RunFailedError("The encoder gave values that half precision cannot hold. Choose another.")
        return vectors


def build_vectors(plan: Plan, runner: Runner) -> Summary:
    done = set(shard_names(plan.vectors.folder, "train", "valid"))
    runner.map_with(partial(ShardEncoder, plan), [piece for piece in pieces(plan) if piece.shard not in done])
    (plan.vectors.folder / _PIECES).delete()
    return {"width": plan.encoder.summary()["width"]}


def copy_vectors(plan: Plan, corpus: Corpus) -> Summary:
    """The user's own, into shards. The reference's are kept too, as nothing can encode them later."""
    assert corpus.vectors is not None
    rows = np.concatenate([limited(plan), np.arange(plan.survey.sentences, len(corpus.vectors))])  # of each id
    for name in shard_names(plan.corpus.folder, *SPLITS):
        ids = read_shard(plan.corpus.folder / name, ["id"])["id"]
        vectors = corpus.vectors.matrix[rows[ids.to_numpy()]].astype(np.float32)
        write_shard(plan.vectors.folder / name, pa.table({"id": ids, "vector": vector_column(vectors)}))
    return {"width": corpus.vectors.width}


def build_transform(plan: Plan) -> Summary:
    transform = Transform(plan.vectors.summary()["width"])
    moments = _moments(plan, transform)
    deviation = float(moments.covariance.diagonal().mean().clamp(min=0).sqrt())
    if deviation < 1e-5:
        raise DivergedError(
            "The encoder has collapsed: it gives every sentence the same vector. Lower encoder.noise or "
            "encoder.learning_rate, or choose another encoder."
        )
    own = plan.settings.vectors
    (Transform.fit(moments, own.whiten) if own.standardise else transform).save(plan.transform.part)
    return {"deviation": deviation}


def build_gaussian(plan: Plan) -> Summary:
    Gaussian.fit(_moments(plan, Transform.load(plan.transform.part))).save(plan.gaussian.part)
    return {}


def _moments(plan: Plan, transform: Transform) -> Moments:
    windows = Shards("train", vectors=plan.vectors.folder).scan(_MOMENT_ROWS)
    return Moments.of(transform(piece) for window in windows for piece in window.vectors.split(4096))
