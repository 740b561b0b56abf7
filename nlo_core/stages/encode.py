"""Encoding: sentences into vector shards, and what is fitted to those vectors in closed form."""

from functools import partial

import numpy as np
import pyarrow as pa
import torch

from nlo_core.corpus.shards import read_shard, shard_names, vector_column, write_shard
from nlo_core.encoders import load_encoder
from nlo_core.errors import DivergedError, RunFailedError
from nlo_core.metrics.moments import Moments
from nlo_core.priors.gaussian import Gaussian
from nlo_core.stages.plan import Plan
from nlo_core.stages.runner import Runner
from nlo_core.stages.stage import Summary
from nlo_core.training.batching import Shards
from nlo_core.transform import Transform

_MOMENT_ROWS = 131_072


class ShardEncoder:
    def __init__(self, plan: Plan, device: torch.device) -> None:
        self._plan = plan
        self._encoder = load_encoder(plan.encoder.part, device)

    def __call__(self, name: str) -> None:
        target = self._plan.vectors.folder / name
        if target.exists():  # finished by a worker that died before it could say so
            return
        rows = read_shard(self._plan.corpus.folder / name, ["id", "text", "given"])
        given = {"given_vector": self._encode(rows["given"])} if self._plan.survey.paired else {}
        write_shard(target, pa.table({"id": rows["id"], "vector": self._encode(rows["text"])} | given))

    def _encode(self, column: pa.ChunkedArray) -> pa.Array:
        texts = column.combine_chunks().dictionary_encode()  # a repeated sentence is encoded once
        vectors = self._encoder.encode(texts.dictionary.to_pylist())
        if not (np.abs(vectors) <= np.finfo(np.float16).max).all():
            raise RunFailedError("The encoder gave values that half precision cannot hold. Choose another.")
        return vector_column(vectors[texts.indices.to_numpy()])


def build_vectors(plan: Plan, runner: Runner) -> Summary:
    names = shard_names(plan.corpus.folder, "train", "valid")
    done = set(shard_names(plan.vectors.folder, "train", "valid"))
    runner.map_with(partial(ShardEncoder, plan), [name for name in names if name not in done])
    return {"width": plan.encoder.summary()["width"]}


def build_transform(plan: Plan) -> Summary:
    transform = Transform(plan.vectors.summary()["width"])
    moments = _moments(plan, transform)
    deviation = float(moments.covariance.diagonal().mean().clamp(min=0).sqrt())
    if deviation < 1e-5:
        raise DivergedError(
            "The encoder has collapsed: it gives every sentence the same vector. Lower encoder.noise or "
            "encoder.learning_rate, or choose another encoder."
        )
    (Transform.fit(moments) if plan.settings.vectors.standardise else transform).save(plan.transform.part)
    return {"deviation": deviation}


def build_gaussian(plan: Plan) -> Summary:
    Gaussian.fit(_moments(plan, Transform.load(plan.transform.part))).save(plan.gaussian.part)
    return {}


def _moments(plan: Plan, transform: Transform) -> Moments:
    windows = Shards("train", vectors=plan.vectors.folder).scan(_MOMENT_ROWS)
    return Moments.of(transform(piece) for window in windows for piece in window.vectors.split(4096))
