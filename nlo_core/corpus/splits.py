"""Which split a sentence belongs to: a function of its words alone, whatever the seed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from nlo_core.settings.run import CorpusSettings

SPLITS = ("train", "valid", "reference")


def too_long(sentence: str, settings: CorpusSettings, given: str | None = None) -> bool:
    """A pair is too long if either side is."""
    if len(sentence) > settings.max_characters or sentence.count(" ") >= settings.max_words:
        return True
    return given is not None and too_long(given, settings)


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

    def split(self, identity: int) -> str:
        # The held-out splits grow from opposite ends, so resizing one moves nothing into the other.
        position = identity / 2**64
        if position < self.reference_share:
            return "reference"
        return "valid" if position > 1 - self.valid_share else "train"
