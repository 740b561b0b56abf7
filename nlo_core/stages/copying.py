"""Finding what samples copy from the training split, a shard at a time."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from nlo_core.corpus.shards import read_shard, shard_names, write_shard
from nlo_core.corpus.text import protocol_words
from nlo_core.metrics.overlap import copied_from, union
from nlo_core.stages.plan import Plan
from nlo_core.storage import Location

if TYPE_CHECKING:  # these tasks do not wait for torch
    from nlo_core.stages.runner import Runner


def find_copied(plan: Plan, wanted: np.ndarray, runner: "Runner") -> np.ndarray:
    """Those of the sorted hashes `wanted` that are of a training sentence, or of one of its 4-grams."""
    file = plan.evaluation.folder / "wanted.parquet"
    write_shard(file, pa.table({"hash": wanted}))
    shards = [plan.corpus.folder / name for name in shard_names(plan.corpus.folder, "train")]
    copied = union(runner.map(partial(_copied_from_shard, file), shards))
    file.delete()
    return copied


def _copied_from_shard(wanted: Location, shard: Location) -> np.ndarray:
    training = [protocol_words(text) for text in read_shard(shard, ["text"])["text"].to_pylist()]
    return copied_from(training, read_shard(wanted)["hash"].to_numpy())
