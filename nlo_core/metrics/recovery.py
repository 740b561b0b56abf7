"""How much of some sentences an attempt to recover them got back."""

from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean

import regex

from nlo_core.corpus.text import identity, protocol_words
from nlo_core.metrics.bleu import bleu

_NUMBER = regex.compile(r"\p{Nd}+(?:[.,]\p{Nd}+)*")
_NAME = regex.compile(r"(?<=[\p{L}\p{N},;] )\p{Lu}[\p{L}\p{M}]+")
"""A capitalised word inside a sentence. It finds none in lower-cased text, or in a script without capitals."""
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")


def recovery(outputs: Sequence[str], originals: Sequence[str]) -> dict[str, float | None]:
    """Shares from 0 to 1, whatever the case; `None` where the originals hold nothing of the kind. And BLEU."""
    pairs = list(zip(outputs, originals, strict=True))

    def found(wanted: Callable[[str], list[str]], among: Callable[[str], list[str]]) -> float | None:
        marks = [each.lower() in among(output.lower()) for output, original in pairs for each in wanted(original)]
        return fmean(marks) if marks else None

    return {
        "exact": fmean(identity(output) == identity(original) for output, original in pairs),
        "word_f1": fmean(word_f1(*pair) for pair in pairs),
        "numbers": found(_NUMBER.findall, _NUMBER.findall),
        "names": found(_NAME.findall, _LETTERS.findall),
        "bleu": bleu(outputs, originals),
    }


def word_f1(first: str, second: str) -> float:
    """Punctuation does not count."""
    one, other = (Counter(word for word in protocol_words(text) if word[0].isalnum()) for text in (first, second))
    return 2 * (one & other).total() / max(1, one.total() + other.total())
