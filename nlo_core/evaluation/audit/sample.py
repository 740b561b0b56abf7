"""The sentences that an audit tries to recover, with their stored vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from nlo_core.corpus.pairing import NO_VECTOR, pair
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.errors import NloError
from nlo_core.search.defences import Binary, Defence, Noise, evident_defence
from nlo_core.search.geometry import unit
from nlo_core.settings.seeds import choose

Encode = Callable[[list[str]], np.ndarray]

_POOL = 2000
"""Retrieval is measured among so many vectors."""
_CHECKED = 64
_LEAST_MATCHING = 0.9
"""The share of the checked sentences whose stored vector must be their own."""
_SAME, _TIE = 0.9995, 0.02
"""The cosine above which two vectors are one, and the margin within which two sentences fit a vector equally well."""


@dataclass(frozen=True)
class AuditSample:
    sentences: list[str]
    vectors: np.ndarray
    """The sentences' stored vectors."""
    pool: np.ndarray
    """More of the stored vectors, among which retrieval is measured."""
    total: int
    """How many sentences with a vector there are, of which these are a sample."""
    defence: Defence
    """What had been done to the vectors when they were stored, as far as that can be told."""
    notices: list[str]

    @classmethod
    def draw(
        cls, source: Source, stored: Vectors | None, encode: Encode | None, size: int | None, seed: int, pooled: bool
    ) -> Self:
        """`size` is `None` for all the sentences. With no `stored` vectors, `encode` makes them."""
        sentences = list(source.sentences())
        source.require_columns()
        rows = (
            np.arange(len(sentences)) if stored is None else pair(stored, [source], will_be_checked=bool(encode)).rows
        )
        usable, notices = np.flatnonzero(rows != NO_VECTOR), []
        if len(usable) < len(sentences):
            notices.append(f"{len(sentences) - len(usable):,} of the sentences have no vector, and are left out.")

        def chosen(count: int, name: str) -> tuple[list[str], np.ndarray]:
            places = usable[choose(len(usable), count, seed, name)]
            texts = [sentences[place] for place in places]
            if stored is not None:
                return texts, np.array(stored.matrix[rows[places]], np.float32)
            assert encode is not None
            return texts, encode(texts)

        texts, vectors = chosen(size or len(usable), "audit")
        defence = evident_defence(vectors)
        if stored is not None and encode is not None:
            checked, theirs = chosen(_CHECKED, "check")
            defence = _checked_defence(encode(checked), theirs, defence, f"{stored.name} and {source}")
        return cls(texts, vectors, chosen(_POOL, "pool")[1] if pooled else vectors, len(usable), defence, notices)


def _checked_defence(own: np.ndarray, stored: np.ndarray, evident: Defence, files: str) -> Defence:
    """Refuse vectors that are not these sentences'. Return what explains the difference that is left."""
    cosines = unit(stored) @ unit(own).T
    paired = np.diagonal(cosines)
    # Some encoders give any two texts a high cosine, so a vector must also fit its own sentence best.
    matching = (paired > _SAME) | ((paired > 0.3) & (paired > cosines.max(1) - _TIE * (1 - cosines.mean(1))))
    if matching.mean() < _LEAST_MATCHING:
        raise NloError(
            f"{files} do not match: of {len(own):,} sentences that were encoded, {int(matching.sum()):,} gave their "
            "stored vector. The rows are in another order, or another encoder made the vectors. An audit of such pairs "
            "would make the vectors look safe. Give a file that has each vector's text or id, and name its encoder."
        )
    if (typical := float(np.median(paired))) > _SAME or isinstance(evident, Binary):
        return evident
    return Noise(round(((typical**-2 - 1) / own.shape[1]) ** 0.5, 5))
