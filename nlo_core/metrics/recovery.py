"""How much of some sentences an attempt to recover them got back. Case and spacing make no difference.

A word or a name counts as recovered without its accents too, as some encoders drop those.
"""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import regex

from nlo_core.corpus.personal.name_lists import name_lists
from nlo_core.corpus.text import protocol_words
from nlo_core.metrics.bleu import bleu
from nlo_core.metrics.intervals import wilson

_NUMBER = regex.compile(r"\p{Nd}+(?:[.,]\p{Nd}+)*")
_CAPITALISED = regex.compile(r"(?<=[\p{L}\p{N},;] )\p{Lu}[\p{L}\p{M}]+")
_OPENING = regex.compile(r"(?P<word>\p{L}[\p{L}\p{M}]{2,})(?P<more> (?!I\b)\p{Lu}|: [\"'\u201c])?")
"""A sentence's first word, and what shows it to be a name: another capital, or a speaker's colon."""
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_ADDRESS = regex.compile(
    r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|(?:https?://|www\.)[\w./-]*\w"
    r"|\b\d{1,6} (?:\p{Lu}[\p{L}']+ ){1,3}"
    r"(?:St|Street|Rd|Road|Ave|Avenue|Dr|Drive|Ln|Lane|Blvd|Boulevard|Way|Place|Court)\b"
)


def _folded(text: str) -> str:
    return "".join(each for each in unicodedata.normalize("NFD", text.lower()) if not unicodedata.combining(each))


def _squeezed(text: str) -> str:
    return "".join(_folded(text).split())


def _names(original: str) -> list[str]:
    """The capitalised words inside a sentence, and its first word if that is a listed given name or begins a name."""
    opening, lists = _OPENING.match(original), name_lists()
    if opening and (word := opening["word"].lower()) not in lists.ordinary and (word in lists.given or opening["more"]):
        return [word, *_CAPITALISED.findall(original)]
    return list(_CAPITALISED.findall(original))


DETAILS: dict[str, tuple[Callable[[str], list[str]], Callable[[str, str], bool]]] = {
    # How to list a sentence's details of each kind, and how to tell whether an output has one.
    "names": (_names, lambda name, output: _folded(name) in _LETTERS.findall(_folded(output))),
    "numbers": (_NUMBER.findall, lambda number, output: number in _NUMBER.findall(output)),
    "addresses": (_ADDRESS.findall, lambda address, output: _squeezed(address) in _squeezed(output)),
}


def is_exact(output: str, original: str) -> bool:
    return "".join(output.lower().split()) == "".join(original.lower().split())


def details_recovered(output: str, original: str, kind: str) -> list[bool]:
    """For each of the original's details of this kind, whether the output has it."""
    listed, has = DETAILS[kind]
    return [has(detail, output) for detail in listed(original)]


def recovery(outputs: Sequence[str], originals: Sequence[str]) -> dict[str, Any]:
    """Shares from 0 to 1, or `None` where the originals hold nothing of the kind; their `intervals`; and BLEU.

    An interval is Wilson's for the number of sentences behind its share, as one sentence's words succeed together.
    """
    pairs = list(zip(outputs, originals, strict=True))
    marks: dict[str, list[list[Any]]] = {
        "exact": [[is_exact(*pair)] for pair in pairs],
        "word_f1": [[word_f1(*pair)] for pair in pairs],
    }
    for kind in DETAILS:
        marks[kind] = [own for pair in pairs if (own := details_recovered(*pair, kind))]
    shares = {name: fmean(mark for own in each for mark in own) if each else None for name, each in marks.items()}
    intervals = {name: None if share is None else wilson(share, len(marks[name])) for name, share in shares.items()}
    return shares | {"intervals": intervals, "bleu": bleu(outputs, originals)}


def word_f1(first: str, second: str) -> float:
    """Punctuation does not count."""
    one, other = (
        Counter(word for word in protocol_words(_folded(text)) if word[0].isalnum()) for text in (first, second)
    )
    return 2 * (one & other).total() / max(1, one.total() + other.total())
