"""Pairs of sentences that follow each other in a document, with both in the training split."""

import numpy as np
import pyarrow as pa

from nlo_core.corpus.shards import read_shard, write_shard
from nlo_core.storage.location import Location


def pair_neighbours(corpus: Location, tokens: Location, target: Location, name: str) -> int:
    """Write a shard whose `given_tokens` are the sentence before its `tokens`. Returns its rows."""
    rows = read_shard(corpus / name, ["document", "position"])
    document, position = (column.fill_null(-1).to_numpy() for column in rows.columns)
    first = np.flatnonzero((document[1:] == document[:-1]) & (position[1:] == position[:-1] + 1))
    if len(first):
        ids = read_shard(tokens / name, ["tokens"])["tokens"]
        pairs = pa.table({"tokens": ids.take(first + 1), "given_tokens": ids.take(first)})
        write_shard(target / name, pairs)
    return len(first)
