"""Which split a sentence belongs to: a function of its words alone, whatever the seed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.settings.run import CorpusSettings

SPLITS = ("train", "valid", "reference")


def too_long(sentence: str, settings: CorpusSettings, given: str | None = None) -> bool:
    """A pair is too long if either side is."""
    if len(sentence) > settings.max_characters or sentence.count(" ") >= settings.max_words:
        return True
    return given is not None and too_long(given, settings)


def too_long_rows(rows: pa.Table, settings: CorpusSettings) -> np.ndarray:
    """`too_long` of each row's `text` and `given`."""
    found = np.zeros(len(rows), bool)
    for side in (rows["text"], rows["given"].fill_null("")):
        found |= pc.utf8_length(side).to_numpy() > settings.max_characters
        found |= pc.count_substring(side, " ").to_numpy() >= settings.max_words
    return found


@dataclass(frozen=True)
class Splitter:
    valid_share: float
    reference_share: float

    @classmethod
    def of(cls, settings: CorpusSettings, sentences: int, brought: Mapping[str, object]) -> Self:
        """Shares for a corpus of this size. A split that is `brought` as a file takes no share."""

        def share(split: str, wanted: float, cap: int | None) -> float:
            return 0 if split in brought else min(wanted, (cap or sentences) / sentences)

        return cls(
            share("valid", settings.valid_share, settings.max_valid),
            share("reference", settings.reference_share, settings.max_reference),
        )

    def split(self, identities: np.ndarray) -> np.ndarray:
        # The held-out splits grow from opposite ends, so resizing one moves nothing into the other.
        positions = identities / 2.0**64
        others = np.where(positions > 1 - self.valid_share, "valid", "train")
        return np.where(positions < self.reference_share, "reference", others)
