"""`word2vec`: the mean of a sentence's word vectors, which skip-gram learns (Mikolov et al. 2013) or a file brings."""

from collections.abc import Sequence
from types import ModuleType
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from nlo_core.corpus.personal.output_filter import vocabulary_sentences
from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.corpus.reading.word_vectors import read_word_vectors
from nlo_core.encoders.kind import Encoder, EncoderKind, Identity, PretrainedKind
from nlo_core.encoders.words import WordVectors, commonest_terms, terms
from nlo_core.errors import NloError
from nlo_core.events import Summary
from nlo_core.settings.fields import Count, Section
from nlo_core.settings.run import Settings
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from nlo_core.training.cost import Cost, Sizes, embedding
from nlo_core.training.data import TrainingData

_FILE = "word vectors"
"""The key of a file's checksum in its identity."""


class Word2vecSettings(Section):
    section = "word2vec"

    width: Annotated[int, Field(ge=2)] = 128
    window: Count = 5
    negatives: Count = 5
    epochs: Count = 20
    vocabulary: Annotated[int, Field(ge=2)] = 300_000
    min_count: Count = 2
    sample: Count = 200_000


def require_gensim() -> ModuleType:
    try:
        import gensim
    except ImportError as error:
        raise NloError(
            'Training word2vec needs gensim. In a checkout of nlo, run `pip install -e ".[words]"`.'
        ) from error
    return gensim


class Word2vecEncoder:
    def __init__(self, part: Part) -> None:
        self.words, _ = WordVectors.load(part)

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        """Zero for a sentence with no known word."""
        counts = self.words.counts(sentences)
        return np.asarray(counts @ self.words.vectors / counts.sum(1).clip(min=1)[:, None], np.float32)


class Word2vec(EncoderKind):
    title, settings, has_words = "word2vec", Word2vecSettings, True
    late_settings = frozenset()

    def check_installed(self) -> None:
        require_gensim()

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(Word2vecSettings)
        return Cost(embedding(sizes, own.width), width=own.width)

    def fit(self, settings: Settings, data: TrainingData, folder: Location) -> Summary:
        own = settings.of(Word2vecSettings)
        sentences = vocabulary_sentences(data.folders["corpus"], own.sample)
        if len(commonest_terms(sentences, 2, own.min_count)) < 2:
            raise NloError(f"Fewer than two words occur {own.min_count} times or more. Lower word2vec.min_count.")
        learned = require_gensim().models.Word2Vec(
            [terms(sentence) for sentence in sentences],
            sg=1,
            vector_size=own.width,
            window=own.window,
            negative=own.negatives,
            min_count=own.min_count,
            max_final_vocab=own.vocabulary,
            epochs=own.epochs,
            seed=derive_seed(settings.seed, "encoder") % 2**31,
            workers=1,  # threads would race, and a seed would no longer fix the result
        )
        WordVectors(list(learned.wv.index_to_key), learned.wv.vectors).save(folder, self.name)
        return {}

    def load(self, part: Part, device: torch.device) -> Encoder:
        return Word2vecEncoder(part)


class WordVectorFile(PretrainedKind):
    """Word vectors from the user's file. Once it is copied in, it is stored and loaded as the kind above."""

    title, settings, own_keys = "word vectors", Word2vecSettings, frozenset({"vocabulary"})

    def identify(self, name: str, vectors: Vectors | None) -> Identity | None:
        return {_FILE: file.sha256()} if (file := Location.parse(name)).is_file() else None

    def recognises(self, name: str, identity: Identity) -> bool:
        return _FILE in identity

    def copy_in(self, settings: Settings, identity: Identity, folder: Location) -> None:
        file, most = Location.parse(settings.encoder.name), settings.of(Word2vecSettings).vocabulary
        WordVectors(*read_word_vectors(file, most)).save(folder, "word2vec")
