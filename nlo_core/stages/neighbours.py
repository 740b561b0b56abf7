"""Pairs of sentences that follow each other in a document, with both in the training split."""

import numpy as np
import pyarrow as pa

from nlo_core.corpus.shards import read_shard, write_shard
from nlo_core.stages.plan import Plan
from nlo_core.storage import Location


def neighbours_folder(plan: Plan) -> Location:
    """It lasts only while the encoder trains."""
    return plan.encoder.folder / "neighbours"


def pair_neighbours(plan: Plan, name: str) -> int:
    """Write a shard whose `given_tokens` are the sentence before its `tokens`. Returns its rows."""
    rows = read_shard(plan.corpus.folder / name, ["document", "position"])
    document, position = (column.fill_null(-1).to_numpy() for column in rows.columns)
    first = np.flatnonzero((document[1:] == document[:-1]) & (position[1:] == position[:-1] + 1))
    if len(first):
        tokens = read_shard(plan.tokens.folder / name, ["tokens"])["tokens"]
        pairs = pa.table({"tokens": tokens.take(first + 1), "given_tokens": tokens.take(first)})
        write_shard(neighbours_folder(plan) / name, pairs)
    return len(first)
