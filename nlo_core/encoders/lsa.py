"""`lsa`: latent semantic analysis (Deerwester et al. 1990).

With the term-document matrix X ~ U S V' cut to a low rank, a term's vector is its row of U S. A sentence's is U' x for
its column x, which for a training sentence is its column of S V'.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import torch

from nlo_core.config import LsaSettings
from nlo_core.encoders.words import WordVectors, commonest_terms, count_terms
from nlo_core.errors import NloError
from nlo_core.parts import Part
from nlo_core.storage import Location

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def _weighted(counts: "csr_array", idf: np.ndarray | None) -> "csr_array":
    """As they are, or tf-idf with each sentence at unit length."""
    if idf is None:
        return counts
    scaled = counts.multiply(idf).tocsr()
    lengths = np.sqrt(scaled.power(2).sum(1)).clip(min=1e-12)
    return scaled.multiply(1 / lengths[:, None]).tocsr()


class Lsa:
    def __init__(self, words: WordVectors, arrays: dict[str, np.ndarray]) -> None:
        self.words, self.arrays = words, arrays
        self._basis, self._idf = words.vectors / arrays["singular_values"], arrays.get("idf")

    @classmethod
    def fit(cls, sentences: Sequence[str], settings: LsaSettings, seed: int) -> Self:
        from sklearn.utils.extmath import randomized_svd

        if len(words := commonest_terms(sentences, settings.vocabulary, settings.min_count)) < 2:
            raise NloError(f"Fewer than two words occur {settings.min_count} times or more. Lower lsa.min_count.")
        counts = count_terms(sentences, {word: row for row, word in enumerate(words)}, len(words))
        idf = 1 + np.log(len(sentences) / (counts > 0).sum(0)) if settings.weighting == "tfidf" else None
        matrix = _weighted(counts, idf).T.astype(np.float64)
        basis, values, _ = randomized_svd(matrix, min(settings.width, *matrix.shape), random_state=seed % 2**32)
        kept = values > 1e-6 * values[0]
        arrays = {"singular_values": values[kept]} | ({} if idf is None else {"idf": idf})
        return cls(WordVectors(words, (basis * values)[:, kept]), arrays)

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        return np.asarray(_weighted(self.words.counts(sentences), self._idf) @ self._basis, np.float32)


class LsaEncoder:
    kind = "lsa"

    def __init__(self, part: Part, device: torch.device) -> None:
        lsa = Lsa(*WordVectors.load(part))
        self.words, self._lsa = lsa.words, lsa

    @classmethod
    def fit(cls, sentences: Sequence[str], settings: LsaSettings, seed: int, folder: Location) -> int:
        """Store the encoder as a part. Returns its width, which is less than asked for if the matrix's rank is."""
        lsa = Lsa.fit(sentences, settings, seed)
        lsa.words.save(folder, cls.kind, {}, **lsa.arrays)
        return int(lsa.words.vectors.shape[1])

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        return self._lsa.encode(sentences)
