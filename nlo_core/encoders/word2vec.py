"""`word2vec`: the mean of a sentence's word vectors, which skip-gram learns (Mikolov et al. 2013) or a file brings."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np
import torch

from nlo_core.config import Word2vecSettings
from nlo_core.encoders.words import WordVectors, commonest_terms, terms
from nlo_core.errors import NloError
from nlo_core.parts import Part
from nlo_core.reading.word_vectors import read_word_vectors
from nlo_core.storage import Location


def require_gensim() -> ModuleType:
    try:
        import gensim
    except ImportError as error:
        raise NloError(
            'Training word2vec needs gensim. In a checkout of nlo, run `make install-all` or `pip install ".[words]"`.'
        ) from error
    return gensim


class Word2vecEncoder:
    kind = "word2vec"

    def __init__(self, part: Part, device: torch.device) -> None:
        self.words, _ = WordVectors.load(part)

    @classmethod
    def fit(cls, sentences: Sequence[str], settings: Word2vecSettings, seed: int, folder: Location) -> int:
        """Store the encoder as a part. Returns its width."""
        if len(commonest_terms(sentences, 2, settings.min_count)) < 2:
            raise NloError(f"Fewer than two words occur {settings.min_count} times or more. Lower word2vec.min_count.")
        learned = (
            require_gensim()
            .models.Word2Vec(
                [terms(sentence) for sentence in sentences],
                sg=1,
                vector_size=settings.width,
                window=settings.window,
                negative=settings.negatives,
                min_count=settings.min_count,
                max_final_vocab=settings.vocabulary,
                epochs=settings.epochs,
                seed=seed % 2**31,
                workers=1,  # threads would race, and a seed would no longer fix the result
            )
            .wv
        )
        WordVectors(list(learned.index_to_key), learned.vectors).save(folder, cls.kind, {})
        return settings.width

    @classmethod
    def copy_in(cls, file: Location, settings: Word2vecSettings, folder: Location) -> int:
        words = WordVectors(*read_word_vectors(file, settings.vocabulary))
        words.save(folder, cls.kind, {})
        return int(words.vectors.shape[1])

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        """Zero for a sentence with no known word."""
        counts = self.words.counts(sentences)
        return np.asarray(counts @ self.words.vectors / counts.sum(1).clip(min=1)[:, None], np.float32)
