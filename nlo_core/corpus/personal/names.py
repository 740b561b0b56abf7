"""The rule that tells which words of a sentence look like the name of a person who is rare in the corpus.

The rule holds what may be written, and never what may not: the corpus's common words, and the names that many of its
sentences have. Whatever else looks like a name is refused. So the rule can travel with a model, and gives no name away.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import regex
from safetensors.numpy import load, save

from nlo_core.corpus.personal.name_lists import name_lists
from nlo_core.corpus.text import hash_text
from nlo_core.corpus.text_arrays import cut_by_token
from nlo_core.storage.location import Location

FEW = 5
"""A word or a name is rare if at most so many distinct sentences have it. Others are subjects of the corpus."""
PIECE = regex.compile(r"\p{L}[\p{L}\p{M}]*(?:['\u2019-]\p{Lu}[\p{L}\p{M}]*)*|[^ ]")
"""Matches a word, such as `O'Neill` or `Jean-Claude`, or else one character."""

_TITLES = frozenset({"mr", "mrs", "ms", "mx", "miss", "dr", "prof", "herr", "frau", "mme", "mlle", "sra"})
_PARTICLES = frozenset({"van", "von", "de", "der", "den", "del", "da", "di", "du", "la", "le", "al", "el", "bin"})
_INITIAL = regex.compile(r"\p{Lu}|(?![ai])\p{Ll}")
_UNLISTED_ENGLISH = frozenset({"an", "are", "came", "did", "had", "made", "said", "sat", "saw", "was", "went", "were"})
"""Very common words that the public list of English words lacks. Some are on the lists of names."""
_ENGLISH_ENDINGS = ("ed", "ing", "ly")
_SENTENCES_AT_ONCE = 100_000


@dataclass(frozen=True)
class NameRule:
    """All of its words are in lower case."""

    ordinary: Set[str]
    """The words that many sentences have in lower case."""
    common: Set[str]
    """The words that many sentences have in any case."""
    names: Set[str]
    """The pairs of words that look like a name and that many sentences have, with a space between the two."""
    cased: bool
    """Whether the corpus has capitals. If it has none, that a word is in lower case does not show it to be no name."""
    lists: dict[str, np.ndarray]
    """The sorted hashes of the public lists of given names, surnames and English words. A model keeps its own copy, so
    that it writes the same text whatever becomes of the package that they are from."""

    @classmethod
    def fit(cls, sentences: pa.Array) -> Self:
        """Fit the rule to distinct sentences."""
        lower, every, capitalised = Counter[str](), Counter[str](), 0
        for pieces in _in_chunks(sentences):
            is_word = np.array([piece[0].isalpha() for piece in pieces.distinct])[pieces.codes]
            is_lower = np.array([piece == piece.lower() for piece in pieces.distinct])[pieces.codes]
            lower.update(pieces.sentences_with_each_word(is_word & is_lower))
            every.update(pieces.sentences_with_each_word(is_word))
            capitalised += int(np.count_nonzero(np.bincount(pieces.rows[~is_lower])))
        rule = cls(_common(lower), _common(every), frozenset(), 2 * capitalised > len(sentences), _hashed_lists())
        pairs = Counter[str]()
        for pieces in _in_chunks(sentences):
            firsts, seconds, _ = rule._candidates(pieces)
            named = set(zip(pieces.rows[firsts].tolist(), pieces.pairs(firsts, seconds), strict=True))
            pairs.update(pair for _, pair in named)
        return replace(rule, names=_common(pairs))

    @classmethod
    def of_vocabulary(cls, words: Iterable[str]) -> Self:
        """The rule for a model whose corpus is not known, from its tokeniser's words. It allows no name."""
        words = list(words)
        ordinary = frozenset(word for word in words if word == word.lower())
        return cls(ordinary, ordinary, frozenset(), len(ordinary) < len(words), _hashed_lists())

    def save(self, folder: Location) -> None:
        sets = {"ordinary": self.ordinary, "capitalised": self.common - self.ordinary, "names": self.names}
        (folder / "allowed.json").write_json(
            {name: sorted(words) for name, words in sets.items()} | {"cased": self.cased}
        )
        (folder / "lists.safetensors").write_bytes(save(self.lists))

    @classmethod
    def load(cls, folder: Location) -> Self:
        allowed = (folder / "allowed.json").read_json()
        ordinary = frozenset(allowed["ordinary"])
        lists = load((folder / "lists.safetensors").read_bytes())
        return cls(
            ordinary, ordinary.union(allowed["capitalised"]), frozenset(allowed["names"]), allowed["cased"], lists
        )

    def find(self, sentences: pa.Array) -> Iterator[tuple[int, int, int]]:
        """Yield each rare name as its sentence's row, and the numbers of its first and last `PIECE` in that sentence.

        A name of three words gives two that overlap.
        """
        for number, pieces in enumerate(_in_chunks(sentences)):
            firsts, seconds, alone = self._candidates(pieces)
            rare = np.array([pair not in self.names for pair in pieces.pairs(firsts, seconds)], bool)
            firsts, lasts = np.concatenate([firsts[rare], alone]), np.concatenate([seconds[rare], alone])
            rows, starts = pieces.rows[firsts], pieces.starts[pieces.rows[firsts]]
            found = rows + number * _SENTENCES_AT_ONCE, firsts - starts, lasts - starts
            yield from zip(*(column.tolist() for column in found), strict=True)

    def _candidates(self, pieces: "_Pieces") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The places of the first and the second word of each pair that looks like a name, and of rare lone names."""
        traits, codes = self._traits(pieces.distinct), pieces.codes
        # Initials, particles and the periods of abbreviations stand inside a name, so the words round them are a pair.
        abbreviated = traits.period[codes] & pieces.follows((traits.title | traits.initial)[codes])
        places = np.flatnonzero(~(abbreviated | (traits.initial | traits.particle)[codes]))
        may_begin = (traits.title | traits.capital | traits.given | (traits.word & ~traits.common))[codes[places[:-1]]]
        firsts, seconds = places[:-1][may_begin], places[1:][may_begin]
        named = self._looks_like_name(traits.at(codes[firsts]), traits.at(codes[seconds]))
        named &= pieces.rows[firsts] == pieces.rows[seconds]
        rare = traits.capital & ~traits.common & ~traits.english & ~traits.title
        alone = (rare & (traits.given | traits.surname))[codes] | (rare[codes] & pieces.follows(abbreviated))
        return firsts[named], seconds[named], np.flatnonzero(alone)

    def _looks_like_name(self, first: "_Traits", second: "_Traits") -> np.ndarray:
        """For each pair of neighbouring words, whether it looks like a person's name."""
        unusual_first, unusual_second = (each.word & ~each.ordinary & ~each.english for each in (first, second))
        could_be_surname = second.word & ~second.english & (second.surname | ~(second.common | second.inflected))
        after_title = first.title & (second.capital | could_be_surname)
        listed = first.given & (unusual_first | unusual_second | second.surname)
        unlisted = unusual_first & ~(first.common & second.common) & (unusual_second | second.surname)
        with_capitals = first.capital & second.capital & (listed | unlisted)
        by_given_name = first.given & ~first.english & ~(first.ordinary & self.cased) & could_be_surname
        by_surname = unusual_first & ~first.common & ~first.inflected & unusual_second & ~second.common & second.surname
        without_capitals = ~first.capital & ~second.capital & (by_given_name | by_surname)
        named: np.ndarray = after_title | with_capitals | without_capitals
        return named

    def _traits(self, pieces: list[str]) -> "_Traits":
        lowered = [piece.lower() for piece in pieces]
        hashes = _hashes(lowered)

        def where(test: Callable[[str], object], words: list[str]) -> np.ndarray:
            return np.fromiter(map(test, words), bool, len(words))

        return _Traits(
            word=where(lambda piece: piece[0].isalpha(), pieces),
            capital=where(lambda piece: piece[0].isupper() and not piece.isupper(), pieces),
            initial=where(_INITIAL.fullmatch, pieces),
            period=where(".".__eq__, pieces),
            title=where(_TITLES.__contains__, lowered),
            particle=where(_PARTICLES.__contains__, pieces),
            inflected=where(lambda word: word.endswith(_ENGLISH_ENDINGS), lowered),
            ordinary=where(self.ordinary.__contains__, lowered),
            common=where(self.common.__contains__, lowered),
            **{name: _are_listed(hashes, listed) for name, listed in self.lists.items()},
        )


class _Traits(NamedTuple):
    """What is true of each of some pieces. Each field is an array of booleans."""

    word: np.ndarray
    capital: np.ndarray
    """It begins with a capital. A word that is all in capitals, such as an acronym, does not count."""
    initial: np.ndarray
    period: np.ndarray
    title: np.ndarray
    particle: np.ndarray
    inflected: np.ndarray
    """It ends as an English verb or adverb does, which few surnames do."""
    ordinary: np.ndarray
    common: np.ndarray
    given: np.ndarray
    surname: np.ndarray
    english: np.ndarray

    def at(self, indices: np.ndarray) -> "_Traits":
        return _Traits(*(trait[indices] for trait in self))


class _Pieces:
    """The matches of `PIECE` in some sentences, laid end to end. A match's number in that order is its place."""

    def __init__(self, sentences: pa.Array) -> None:
        cut = cut_by_token(sentences, lambda tokens: pa.array(map(_pieces_of, tokens), pa.list_(pa.string())))
        coded, offsets = cut.values.dictionary_encode(), cut.offsets.to_numpy()
        self.distinct: list[str] = coded.dictionary.to_pylist()
        self.codes: np.ndarray = coded.indices.to_numpy()
        """For each place, its piece's number in `distinct`."""
        self.starts: np.ndarray = offsets[:-1]
        """For each sentence, the place of its first piece."""
        self.rows = np.repeat(np.arange(len(sentences)), np.diff(offsets))
        """For each place, its sentence."""

    def sentences_with_each_word(self, counted: np.ndarray) -> dict[str, int]:
        """For each word in lower case, how many sentences have it at a place that is `counted`."""
        words = pa.array([piece.lower() for piece in self.distinct], pa.string()).dictionary_encode()
        size = max(1, len(words.dictionary))
        occurrences = np.sort(self.rows[counted] * size + words.indices.to_numpy()[self.codes[counted]])
        once_each = occurrences[np.diff(occurrences, prepend=-1) > 0]
        return dict(zip(words.dictionary.to_pylist(), np.bincount(once_each % size).tolist(), strict=False))

    def follows(self, marked: np.ndarray) -> np.ndarray:
        """For each place, whether the piece before it in its sentence is `marked`."""
        return np.roll(marked, 1) & (np.diff(self.rows, prepend=-1) == 0)

    def pairs(self, firsts: np.ndarray, seconds: np.ndarray) -> list[str]:
        codes = zip(self.codes[firsts].tolist(), self.codes[seconds].tolist(), strict=True)
        return [f"{self.distinct[first]} {self.distinct[second]}".lower() for first, second in codes]


def _pieces_of(token: str) -> list[str]:
    return [token] if token.isascii() and token.isalpha() else PIECE.findall(token)


def _in_chunks(sentences: pa.Array) -> Iterator[_Pieces]:
    return (_Pieces(sentences[at : at + _SENTENCES_AT_ONCE]) for at in range(0, len(sentences), _SENTENCES_AT_ONCE))


def _common(counts: Counter[str]) -> frozenset[str]:
    return frozenset(word for word, count in counts.items() if count > FEW)


def _hashes(words: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(hash_text, words), np.uint64).astype(np.uint32)


def _are_listed(hashes: np.ndarray, listed: np.ndarray) -> np.ndarray:
    """`np.isin` for a sorted list. That function would sort the whole list again for each few samples."""
    return np.searchsorted(listed, hashes, "right") > np.searchsorted(listed, hashes, "left")


@cache
def _hashed_lists() -> dict[str, np.ndarray]:
    lists = name_lists()
    named = {"given": lists.given, "surname": lists.surnames, "english": lists.ordinary | _UNLISTED_ENGLISH}
    return {name: np.unique(_hashes(words)) for name, words in named.items()}
