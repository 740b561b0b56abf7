"""A vector for each word: what bag-of-words encoders store, and what word analogies are tested on."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
from safetensors.numpy import load, save

from nlo_core.corpus.text import WORD_PATTERN, split_words
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def terms(sentence: str, pattern: str = WORD_PATTERN) -> list[str]:
    """A sentence's lower-cased words, without punctuation."""
    return [word for word in split_words(sentence, pattern) if any(map(str.isalnum, word))]


def commonest_terms(sentences: Iterable[str], size: int, min_count: int) -> list[str]:
    counts = Counter(term for sentence in sentences for term in terms(sentence))
    return [term for term, count in counts.most_common(size) if count >= min_count]


def count_terms(sentences: Sequence[str], rows: dict[str, int], size: int, pattern: str = WORD_PATTERN) -> "csr_array":
    """[sentences, size]: how often each sentence has each term."""
    from scipy.sparse import csr_array

    found = [[rows[term] for term in terms(sentence, pattern) if term in rows] for sentence in sentences]
    columns = np.array([row for own in found for row in own], np.int64)
    starts = np.cumsum([0, *map(len, found)])
    counts = csr_array((np.ones(len(columns), np.float32), columns, starts), shape=(len(sentences), size))
    counts.sum_duplicates()
    return counts


@dataclass(frozen=True)
class WordVectors:
    words: list[str]
    """The words, in any case. Of several spellings of a word, the first stands for it."""
    vectors: np.ndarray
    pattern: str = WORD_PATTERN
    """The regular expression that finds these words in a sentence."""

    @classmethod
    def of_embeddings(cls, tokeniser: Tokeniser, table: np.ndarray) -> Self:
        """The word vectors of those tokens of an embedding table that are whole words."""
        words = tokeniser.whole_words()
        return cls(list(words), table[list(words.values())])

    @cached_property
    def rows(self) -> dict[str, int]:
        """The row of each lower-cased word."""
        return {word.lower(): row for row, word in reversed(list(enumerate(self.words)))}

    def counts(self, sentences: Sequence[str]) -> "csr_array":
        return count_terms(sentences, self.rows, len(self.words), self.pattern)

    def save(self, folder: Location, kind: str, **more: np.ndarray) -> None:
        arrays = {
            name: np.ascontiguousarray(array, np.float32) for name, array in {"vectors": self.vectors, **more}.items()
        }
        (folder / "words.json").write_json(self.words)
        (folder / "weights.safetensors").write_bytes(save(arrays))
        save_part(folder, kind, {"width": self.vectors.shape[1], "word_pattern": self.pattern})

    @classmethod
    def load(cls, part: Part) -> tuple[Self, dict[str, np.ndarray]]:
        """Load stored word vectors, with the other arrays that were saved beside them."""
        arrays = load((part.folder / "weights.safetensors").read_bytes())
        words = (part.folder / "words.json").read_json()
        return cls(words, arrays.pop("vectors"), part.config["word_pattern"]), arrays
