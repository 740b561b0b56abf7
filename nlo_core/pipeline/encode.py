"""Encoding: sentences into vector shards, and what is fitted to those vectors in closed form."""

import math
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from nlo_core.corpus.shards import (
    LARGEST_VALUE,
    read_shard,
    shard_names,
    shard_sizes,
    vector_column,
    write_shard,
)
from nlo_core.corpus.splits import SPLITS
from nlo_core.corpus.survey import Corpus
from nlo_core.encoders.loading import load_encoder
from nlo_core.errors import DivergedError, RunFailedError
from nlo_core.metrics.moments import Moments
from nlo_core.networks.gaussian import Gaussian
from nlo_core.networks.transform import Transform
from nlo_core.pipeline.memory import encoding_bytes
from nlo_core.pipeline.pieces import Piece, PieceFiles
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.prepare import limited
from nlo_core.pipeline.runner import Runner, Stream
from nlo_core.storage.location import Location
from nlo_core.training.batching import Shards
from nlo_core.training.component import Summary

_MOMENT_ROWS = 131_072
_PIECE_ROWS, _ENOUGH_PIECES = 1024, 256


def pieces(plan: Plan) -> list[Piece]:
    """A corpus of few shards would leave actors idle under a slow encoder, so there each shard is cut up."""
    names = shard_names(plan.corpus.folder, "train", "valid")
    most = max(1, _ENOUGH_PIECES // len(names)) if plan.pretrained else 1
    sizes = shard_sizes(plan.corpus.folder, names)
    counts = {name: min(most, math.ceil(size / _PIECE_ROWS)) for name, size in zip(names, sizes, strict=True)}
    return [Piece(name, number, count) for name, count in counts.items() for number in range(count)]


class BatchEncoder:
    """From a table of `text` to one of `vector`."""

    def __init__(self, part: Location, device: torch.device) -> None:
        self._encoder = load_encoder(part, device)

    def __call__(self, batch: pa.Table) -> pa.Table:
        vectors = self._encoder.encode(batch["text"].to_pylist())
        if not (np.abs(vectors) <= LARGEST_VALUE).all():
            raise RunFailedError("The encoder gave values that half precision cannot hold. Choose another.")
        return pa.table({"vector": vector_column(vectors)})


def build_vectors(plan: Plan, runner: Runner) -> Summary:
    files = PieceFiles(plan.corpus.folder, plan.vectors.folder, plan.survey.paired)
    done = set(shard_names(plan.vectors.folder, "train", "valid"))
    # A shard's first piece is always encoded again, so that some worker comes to write the shard.
    left = [each for each in pieces(plan) if each.shard not in done and not (each.number and files.file(each).exists())]
    runner.stream(Stream(files.read, partial(BatchEncoder, plan.encoder.part), files.write), left, encoding_bytes(plan))
    files.unfinished.delete()
    return {"width": plan.encoder.summary()["width"]}


def copy_vectors(plan: Plan, corpus: Corpus) -> Summary:
    """The user's own, into shards. The reference's are kept too, as nothing can encode them later."""
    assert corpus.vectors is not None
    rows: np.ndarray | None = None  # of each id, where the two differ
    if plan.settings.corpus.limit:
        rows = np.concatenate([limited(plan), np.arange(plan.survey.sentences, len(corpus.vectors))])
    for name in shard_names(plan.corpus.folder, *SPLITS):
        ids = read_shard(plan.corpus.folder / name, ["id"])["id"]
        vectors = corpus.vectors.matrix[ids.to_numpy() if rows is None else rows[ids.to_numpy()]].astype(np.float32)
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
