"""Searching the training split for the sentences and 4-grams that samples copy."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from nlo_core.corpus.shards import MapShards, read_shard, training_groups
from nlo_core.corpus.text_arrays import words_of
from nlo_core.metrics.overlap import Hashes, copied_from, copy_rates
from nlo_core.storage.location import Location


def find_copies(corpus: Location, wanted: np.ndarray, map_shards: MapShards) -> np.ndarray:
    """Find which of the sorted hashes `wanted` the training text has. Of a pair, both sides can be copied."""
    bits = reduce(np.bitwise_or, map_shards(partial(_copied_bits, corpus, wanted), training_groups(corpus)))
    copied: np.ndarray = wanted[np.unpackbits(bits, count=len(wanted)).astype(bool)]
    return copied


def copy_rate(corpus: Location, samples: Sequence[list[str]]) -> float:
    """The share of the samples, each given as its words, that are training sentences. It is found in this process."""
    hashes = Hashes.of(samples)
    copied = find_copies(corpus, hashes.copyable(), lambda work, groups: list(map(work, groups)))
    return copy_rates(hashes, copied)["copy_rate"] or 0.0


def _copied_bits(corpus: Location, wanted: np.ndarray, names: Sequence[str]) -> np.ndarray:
    found = np.zeros(len(wanted), bool)
    for name in names:
        for side in read_shard(corpus / name, ["text", "given"]).columns:
            copied = copied_from(words_of(side.drop_null().combine_chunks()), wanted)
            found[np.searchsorted(wanted, copied)] = True
    return np.packbits(found)
