"""What `text.py` computes for one sentence, for an Arrow array of them. The results are the same, and come sooner."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.corpus.text import NEEDS_RESPELLING, RESPELLINGS, clean, hash_text, words_as_spelt

# Printable ASCII without the & of an escape, Latin letters and common punctuation. No normal form changes them.
_PLAIN = r"[!-%'-~\x{a1}-\x{2ff}\x{2010}-\x{2027}]+"
_CLEAN_LINE = rf"\A({_PLAIN}( {_PLAIN})*)?\z"


def clean_all(texts: pa.Array, cleaner: Callable[[str], str]) -> pa.Array:
    """Calls `cleaner` only on the texts that are not plainly clean already. A null becomes empty."""
    texts = pc.ascii_trim(texts.fill_null("").cast(pa.string()), " \n")
    doubtful = pc.invert(pc.match_substring_regex(texts, _CLEAN_LINE))
    cleaned = pa.array([cleaner(text) for text in texts.filter(doubtful).to_pylist()], pa.string())
    return pc.replace_with_mask(texts, doubtful, cleaned) if len(cleaned) else texts


def words_of(sentences: pa.Array, *, tokenized: bool = False) -> pa.ListArray:
    """The `protocol_words` of each cleaned sentence in an Arrow array."""

    def words(tokens: list[str]) -> pa.ListArray:
        return pa.array([_words_of_token(token, tokenized) for token in tokens], pa.list_(pa.string()))

    return cut_by_token(sentences if tokenized else _respelt(sentences), words)


def _respelt(sentences: pa.Array) -> pa.Array:
    affected = pc.match_substring_regex(sentences, NEEDS_RESPELLING)
    texts = sentences.filter(affected)
    for pattern, replacement in RESPELLINGS.items():
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    return pc.replace_with_mask(sentences, affected, texts) if len(texts) else sentences


def cut_by_token(sentences: pa.Array, cut: Callable[[list[str]], pa.ListArray]) -> pa.ListArray:
    """Apply `cut`, whose pieces never span a space, to each sentence.

    It is given each distinct run of other characters once.
    """
    tokens = pc.split_pattern(sentences, " ")
    coded = tokens.values.dictionary_encode()
    pieces = cut(coded.dictionary.to_pylist()).take(coded.indices)
    return pa.ListArray.from_arrays(pieces.offsets.take(tokens.offsets), pieces.values)


@lru_cache(2**16)
def _words_of_token(token: str, tokenized: bool) -> tuple[str, ...]:
    return tuple(words_as_spelt(clean(token.lower()), tokenized))


def identities(sentences: pa.Array) -> np.ndarray:
    """The `identity` of each sentence in an Arrow array."""
    return np.fromiter(map(hash_text, pc.binary_join(words_of(sentences), " ").to_pylist()), np.uint64)
