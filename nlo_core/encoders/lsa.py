"""`lsa`: latent semantic analysis (Deerwester et al. 1990).

With the term-document matrix X ~ U S V' cut to a low rank, a term's vector is its row of U S. A sentence's is U' x for
its column x, which for a training sentence is its column of S V'.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
import torch
from pydantic import Field

from nlo_core.corpus.personal.output_filter import vocabulary_sentences
from nlo_core.encoders.kind import Encoder, EncoderKind
from nlo_core.encoders.words import WordVectors, commonest_terms, count_terms
from nlo_core.errors import NloError
from nlo_core.events import Summary
from nlo_core.settings.fields import Count, Section
from nlo_core.settings.run import Settings
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from nlo_core.training.cost import Cost, Sizes, embedding
from nlo_core.training.data import TrainingData

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class LsaSettings(Section):
    section = "lsa"

    width: Annotated[int, Field(ge=2)] = 128
    weighting: Literal["counts", "tfidf"] = "tfidf"
    vocabulary: Annotated[int, Field(ge=2)] = 50_000
    min_count: Count = 2
    sample: Count = 500_000


def _weighted(counts: "csr_array", idf: np.ndarray | None) -> "csr_array":
    """The counts as they are, or as tf-idf with each sentence at unit length."""
    if idf is None:
        return counts
    scaled = counts.multiply(idf).tocsr()
    lengths = np.sqrt(scaled.power(2).sum(1)).clip(min=1e-12)
    return scaled.multiply(1 / lengths[:, None]).tocsr()


class LsaEncoder:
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


class Lsa(EncoderKind):
    title, settings, has_words = "LSA", LsaSettings, True

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(LsaSettings)
        return Cost(embedding(sizes, own.width), width=own.width)

    def fit(self, settings: Settings, data: TrainingData, folder: Location) -> Summary:
        """Factorise the counts, and store the result.

        Its vectors are narrower than `lsa.width` if the matrix's rank is lower.
        """
        own, seed = settings.of(LsaSettings), derive_seed(settings.seed, "encoder")
        encoder = LsaEncoder.fit(vocabulary_sentences(data.folders["corpus"], own.sample), own, seed)
        encoder.words.save(folder, self.name, **encoder.arrays)
        return {}

    def load(self, part: Part, device: torch.device) -> Encoder:
        return LsaEncoder(*WordVectors.load(part))
