"""Draws a sample again if it copies a training sentence, or an earlier sample of the same request.

Training sentences are recognised by a Bloom filter with a single hash, which holds no text and never misses one. By
design it also takes about one other sentence in nine for one, so that a model's folder cannot prove that a sentence was
in its corpus. Such a mistake is independent of the wording, so it costs only time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
from safetensors.numpy import load, save

from nlo_core.corpus.shards import MapShards, read_shard, training_groups
from nlo_core.corpus.text_arrays import identities
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part

PART = "copy_filter"
"""The filter's name among a model's parts."""
_FILE = "bits.safetensors"
_ATTEMPTS, _REDRAWS_A_SAMPLE = 30, 2
"""Limits for a decoding that has too few sentences to offer: on one sample's attempts, and on their mean number."""

Draw = Callable[[Sequence[int], int], list[str]]
"""Writes a sample for each of some rows of a request, from a seed."""


@dataclass(frozen=True)
class CopyFilter:
    bits: np.ndarray
    """One byte for each training sentence. A sentence's hash chooses one of all the bits."""

    @classmethod
    def fit(cls, corpus: Location, sentences: int, map_shards: MapShards) -> Self:
        """Fit the filter to the training split, of so many `sentences`, in the folder of a `corpus` stage."""
        bits = np.zeros(sentences, np.uint8)
        for places, masks in map_shards(partial(_bits_of_shards, corpus, sentences), training_groups(corpus)):
            np.bitwise_or.at(bits, places, masks)
        return cls(bits)

    def save(self, folder: Location) -> None:
        (folder / _FILE).write_bytes(save({"bits": self.bits}))
        save_part(folder, PART, {})

    @classmethod
    def load(cls, folder: Location) -> Self:
        return cls(load((Part.open(folder).folder / _FILE).read_bytes())["bits"])

    def copy_rate(self, lines: Sequence[str]) -> float:
        """The share of the lines that are copies of either kind, estimated by allowing for the filter's mistakes."""
        distinct, mistaken = np.unique(_hashes(lines)), np.bitwise_count(self.bits).mean() / 8
        new = min(len(distinct), np.sum(~self._has(distinct)) / (1 - mistaken))
        return 1 - float(new) / len(lines)

    def redrawn(self, lines: Sequence[str], draw: Draw, seed: int) -> list[str]:
        """The lines, with a new one for each copy. Case and spacing do not make a sentence new.

        If a decoding writes little but copies, as greedy decoding of a language model does, some of them stay.
        """
        lines, hashes, left = list(lines), _hashes(lines), _REDRAWS_A_SAMPLE * len(lines) + _ATTEMPTS
        for attempt in range(_ATTEMPTS):
            is_repeat = np.ones(len(lines), bool)
            is_repeat[np.unique(hashes, return_index=True)[1]] = False
            rows = np.flatnonzero(is_repeat | self._has(hashes))[:left].tolist()
            if not rows:
                break
            drawn = draw(rows, derive_seed(seed, PART, attempt))
            hashes[rows], left = _hashes(drawn), left - len(rows)
            for row, line in zip(rows, drawn, strict=True):
                lines[row] = line
        return lines

    def _has(self, hashes: np.ndarray) -> np.ndarray:
        places, masks = _bits_of(hashes, len(self.bits))
        found: np.ndarray = self.bits[places] & masks > 0
        return found


def _hashes(lines: Sequence[str]) -> np.ndarray:
    return identities(pa.array(lines, pa.string()))


def _bits_of(hashes: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each hash, which of a filter's `size` bytes has its bit, and the mask of that bit."""
    places, bits = np.divmod(hashes % np.uint64(8 * size), np.uint64(8))
    return places.astype(np.uint32), np.uint8(1) << bits.astype(np.uint8)


def _bits_of_shards(corpus: Location, size: int, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Of a pair, both sides can be copied."""
    shards = pa.concat_tables(read_shard(corpus / name, ["text", "given"]) for name in names)
    sides = [identities(side.drop_null().combine_chunks()) for side in shards.columns]
    return _bits_of(np.concatenate(sides), size)
