"""The stage `vectors`: the frozen encoder's vector for each sentence, in shards that match the corpus's."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import pyarrow as pa
import torch

from nlo_core.corpus.shards import LARGEST_VALUE, read_shard, shard_names, shard_sizes, vector_column, write_shard
from nlo_core.corpus.splits import SPLITS
from nlo_core.corpus.survey import Corpus
from nlo_core.encoders.loading import load_encoder
from nlo_core.errors import RunFailedError
from nlo_core.events import Summary
from nlo_core.kernels.products import tensor_cores
from nlo_core.pipeline.memory import model_bytes
from nlo_core.pipeline.pieces import Piece, PieceFiles
from nlo_core.pipeline.runner import Runner, Stream
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind, require_files
from nlo_core.pipeline.stages.corpus import SHARD_ROWS, limited
from nlo_core.storage.location import Location

_PIECE_ROWS, _ENOUGH_PIECES = 1024, 256
_BYTES_A_VALUE = 12
"""An actor holds a shard's vectors in several forms at once, which come to this much for each number."""


class VectorsStage(StageKind):
    name = "vectors"
    title = "Encode"
    uses_pool = True

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["corpus", "encoder"]

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        if stage.spec.encoder.can_encode:
            _encode(stage, runner)
        else:
            _copy_ready_made(stage, require_files(stage, corpus))
        return {"width": stage.ancestors["encoder"].summary()["width"]}


def pieces(stage: Stage) -> list[Piece]:
    """The units of encoding. A corpus of few shards would leave actors idle under a slow encoder, so it is cut up."""
    corpus = stage.ancestors["corpus"].folder
    names = shard_names(corpus, "train", "valid")
    most = max(1, _ENOUGH_PIECES // len(names)) if stage.spec.pretrained else 1
    sizes = shard_sizes(corpus, names)
    counts = {name: min(most, math.ceil(size / _PIECE_ROWS)) for name, size in zip(names, sizes, strict=True)}
    return [Piece(name, number, count) for name, count in counts.items() for number in range(count)]


class BatchEncoder:
    """Turns a table with the column `text` into one with the column `vector`."""

    def __init__(self, part: Location, device: torch.device) -> None:
        self._encoder, self._on_gpu = load_encoder(part, device), device.type == "cuda"

    def __call__(self, batch: pa.Table) -> pa.Table:
        with tensor_cores() if self._on_gpu else nullcontext():  # the vectors are stored in half precision anyway
            vectors = self._encoder.encode(batch["text"].to_pylist())
        if not (np.abs(vectors) <= LARGEST_VALUE).all():
            raise RunFailedError("The encoder gave values that half precision cannot hold. Choose another.")
        return pa.table({"vector": vector_column(vectors)})


def _encode(stage: Stage, runner: Runner) -> None:
    encoder, paired = stage.ancestors["encoder"], stage.spec.survey.paired
    files = PieceFiles(stage.ancestors["corpus"].folder, stage.folder, paired)
    left = files.missing(pieces(stage))
    memory = model_bytes([encoder]) + _BYTES_A_VALUE * SHARD_ROWS * encoder.summary()["width"] * (1 + paired)
    runner.stream(Stream(files.read, partial(BatchEncoder, encoder.part), files.write), left, memory)
    files.unfinished.folder.delete()


def _copy_ready_made(stage: Stage, corpus: Corpus) -> None:
    """Put the user's own vectors into shards. The reference's are kept too, as nothing can encode them later."""
    assert corpus.vectors is not None
    shards = stage.ancestors["corpus"].folder
    row_of_id: np.ndarray | None = None  # only `corpus.limit` makes a sentence's id differ from its row in the file
    if stage.settings.corpus.limit:
        row_of_id = np.concatenate([limited(stage.spec), np.arange(stage.spec.survey.sentences, len(corpus.vectors))])
    for name in shard_names(shards, *SPLITS):
        ids = read_shard(shards / name, ["id"])["id"]
        rows = ids.to_numpy() if row_of_id is None else row_of_id[ids.to_numpy()]
        vectors = corpus.vectors.matrix[rows].astype(np.float32)
        write_shard(stage.folder / name, pa.table({"id": ids, "vector": vector_column(vectors)}))
