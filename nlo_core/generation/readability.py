"""Whether a model can read a text. An encoder gives a vector for anything, and the decoder a fluent sentence for it."""

from collections.abc import Sequence
from functools import cache

import regex
import torch

from nlo_core.corpus.text import clean, split_words
from nlo_core.corpus.tokenisers import WordTokeniser, load_tokeniser
from nlo_core.generation.systems import Outlines, Parts, constraints_of

_MOST_UNKNOWN = 0.5
"""The largest share of a text's words that may be unknown. Text like the corpus has a few, such as names."""
_CAPITALS_PIECES = 1.5
"""A text in capitals is foreign to the model if it takes this many times the tokens that it takes in lower case."""
_SAME_VECTOR = 0.99
"""At this cosine between a text's vector and that of its lower case, the encoder ignores case."""
_LETTER = regex.compile(r"\p{L}")
_PUNCTUATION = regex.compile(r"\p{P}+")


class Readability:
    """It judges by the model's own parts, so a bare model folder gives the same answers as its run."""

    def __init__(self, parts: Parts, outlines: Outlines) -> None:
        self._outlines = outlines
        self._tokeniser = load_tokeniser(parts.part("tokeniser"))
        self._corpus_words = set(split_words(" ".join(constraints_of(parts).words)))
        self._knows = cache(self._is_known)

    def problem(self, text: str) -> str | None:
        """Say in a sentence why the model cannot read the text, or return `None` if it can."""
        text = clean(text)
        tokens = self._tokeniser.split(text) if isinstance(self._tokeniser, WordTokeniser) else split_words(text)
        words = [token for token in tokens if not _PUNCTUATION.fullmatch(token)] or tokens
        unknown = sum(not self._knows(word) for word in words)
        if unknown > _MOST_UNKNOWN * len(words):
            known = "none of the" if unknown == len(words) else f"only {len(words) - unknown:,} of the {len(words):,}"
            return f"The model knows {known} words in {_quoted(text)}, so what it writes may be unrelated."
        if self._has_foreign_capitals(text):
            as_typed, lowered = self._outlines.vectors([text, text.lower()])
            if torch.cosine_similarity(as_typed, lowered, dim=0) < _SAME_VECTOR:
                return f"{_quoted(text)} is in capitals, which the model has hardly seen. Type it as the corpus would."
            text = text.lower()
        if not self._outlines.can_write(text):
            return f"{_quoted(text)} is longer than any sentence that the model learned from, so part of it is lost."
        return None

    def warning(self, texts: Sequence[str]) -> str | None:
        """One warning for all of the texts that the model cannot read, or `None` if there is no such text."""
        problems = [problem for text in texts if (problem := self.problem(text))]
        if not problems or len(texts) == 1:
            return next(iter(problems), None)
        return f"The model cannot read {len(problems):,} of the {len(texts):,} sentences. {problems[0]}"

    def _has_foreign_capitals(self, text: str) -> bool:
        if sum(map(str.isupper, text)) <= sum(map(str.islower, text)):
            return False
        as_typed, lowered = self._tokeniser.encode([text, text.lower()])
        return len(as_typed) > _CAPITALS_PIECES * len(lowered)

    def _is_known(self, word: str) -> bool:
        if self._corpus_words and _LETTER.search(word) and not isinstance(self._tokeniser, WordTokeniser):
            return word in self._corpus_words
        ids = self._tokeniser.encode([word])[0][:-1]
        if isinstance(self._tokeniser, WordTokeniser):
            return WordTokeniser.UNKNOWN not in self._tokeniser.decode([ids])[0]
        # No list has numbers, symbols, or the words of a script without spaces. Subwords spell what the corpus lacks
        # with one token for each byte, and one more for the space before it.
        return len(ids) <= len(word.encode())


def _quoted(text: str, most_characters: int = 40) -> str:
    return f'"{text}"' if len(text) <= most_characters else f'"{text[:most_characters].rstrip()}..."'
