"""Finding the personal values of one sentence. Whether a name is rare is for `census.py` to say."""

from collections.abc import Iterator, Set
from typing import Literal, NamedTuple

import regex

from nlo_core.corpus.personal.name_lists import name_lists

Kind = Literal["emails", "numbers", "names"]

WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*(?:['\u2019](?=\p{Lu})[\p{L}\p{M}]+)?")
_ASCII_LETTERS = "".join(chr(code).lower() if chr(code).isalpha() else " " for code in range(128))
"""A table for `str.translate`, which lowers each letter and turns anything else into a space."""
_DIGIT = regex.compile(r"\d")
_EMAIL = regex.compile(r"[\w.%+'-]{1,64} ?@ ?[\w-]+(?:\.[\w-]+)*\.\p{L}{2,}\b")
_NUMBER = regex.compile(
    r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{1,3}\b)?"  # an IBAN in groups of four
    r"|\b[A-Za-z]{0,8}\d(?:[A-Za-z]{0,8}\d| ?[-./()] ?\(?\d| \d){5,}+[A-Za-z]*"
)
_LEAST_DIGITS = 7
_NO_IDENTIFIER = regex.compile(
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4})(?: \d\d?)?"  # a date, perhaps before a time
    r"|[12]\d{3}(?: ?[-/ ] ?[12]\d{3})"  # two years
    r"|\d{1,3}(?:[ .]\d{3})*[ .]?000|\d{1,6}\.\d\d?|\d\.\d+"  # an amount
)
_CUE = regex.compile(
    r"(?i:\b(?:mr|mrs|ms|mx|miss|dr|prof|herr|frau|mme|sra?)\b\.?|\b(?:sur)?name(?: is| was|['\u2019]s|[:?])"
    r"|\b(?:dear|regards|sincerely|signed|call me|named)\b,?"
    r"|\b(?:directed|posted|submitted|written) by:?) $"
)
_ANY_CUE = regex.compile(_CUE.pattern.removesuffix("$"))
_WEAK_CUE = regex.compile(r"(?i:\b(?:i am|i['\u2019]m|this is|hi|hello|thanks|says|said|asked|told)\b[,:]?) $")
_SPEAKS = regex.compile(r""": ?["'\u201c]| (?:says|said|asked|shouted|replied|wrote)\b""")
_CUE_CHARACTERS = 20
_LONGEST_SMALL_WORD, _LEAST_HEADLINE = 3, 4
"""A headline capitalises every word of over three letters, and has at least four of those."""
_POSTAL_CODE = regex.compile(r"\d{5}")
"""An address or a signature is capitalised like a headline, but has a postal code or a telephone number."""
_JOINERS = regex.compile(r"[ -]|\. ?| (?:van|von|de[rnl]?|d[aiu]|l[ae]|al|el|bin)(?: de[rn]?| la)? ")


class Value(NamedTuple):
    kind: Kind
    start: int
    end: int
    key: str
    """The same for every way of writing the value: in lower case, and of a number only its digits."""


def lower_words(text: str) -> list[str]:
    """Each match of `WORD`, in lower case. Most sentences have no name, and this is the quick way to tell."""
    if text.isascii() and "'" not in text:
        return text.translate(_ASCII_LETTERS).split()
    return [word.lower() for word in WORD.findall(text)]


def emails_and_numbers(text: str) -> list[Value]:
    """E-mail addresses, and numbers of seven digits or more that are no date or amount, such as phones and accounts."""
    found = [
        Value("emails", match.start(), match.end(), match[0].lower().replace(" ", ""))
        for match in (_EMAIL.finditer(text) if "@" in text else ())
    ]
    for match in _NUMBER.finditer(text) if _DIGIT.search(text) else ():
        digits = regex.sub(r"\D", "", match[0])
        if (
            len(digits) >= _LEAST_DIGITS
            and not _NO_IDENTIFIER.fullmatch(match[0])
            and not overlaps(match.span(), found)
        ):
            found.append(Value("numbers", match.start(), match.end(), digits))
    return found


def is_uncased(text: str) -> bool:
    """Whether its capitals say nothing of names: it has none, has nothing else, or is a headline in title case."""
    if text.islower() or text.isupper():
        return True
    long_words = [word for word in WORD.findall(text) if len(word) > _LONGEST_SMALL_WORD]
    if len(long_words) < _LEAST_HEADLINE or any(word[0].islower() for word in long_words) or _POSTAL_CODE.search(text):
        return False
    return sum(word.lower() in name_lists().ordinary for word in long_words) > 1


def names(text: str, ordinary: Set[str]) -> Iterator[Value]:
    """The runs of words that may be a person's name. `ordinary` holds the corpus's common words in lower case."""
    lists, uncased = name_lists(), is_uncased(text)

    def is_ordinary(word: str) -> bool:
        return word.lower() in ordinary or word.lower() in lists.ordinary

    for run in _runs(text, ordinary, uncased):
        # A sentence's first word, a title or a greeting is capitalised too, and is no part of the name.
        while run and is_ordinary(run[0][0]) and (run[0][0].lower() not in lists.given or _is_cue(run[0])):
            run = run[1:]
        if run and _is_cue(run[0]):
            run = run[1:]
        words = [match[0].lower() for match in run if len(match[0]) > 1]
        if not words:
            continue
        unusual = [word for word in words if not is_ordinary(word)]
        before = text[max(0, run[0].start() - _CUE_CHARACTERS) : run[0].start()]
        if len(run) == 1:
            capitalised = not uncased
            listed = words[0] in lists.given or (capitalised and run[0].start() > 0 and words[0] in lists.surnames)
            cued = capitalised and (_WEAK_CUE.search(before) or _SPEAKS.match(text, run[0].end()))
            likely = bool(unusual and (listed or cued))
        else:
            given, surname = words[0] in lists.given, words[-1] in lists.surnames
            likely = (
                len(unusual) > 1
                or (given and surname)
                or (bool(unusual) and (given or surname or len(words) < len(run)))
            )
        if likely or _CUE.search(before):
            yield Value("names", run[0].start(), run[-1].end(), " ".join(match[0].lower() for match in run))


def _runs(text: str, ordinary: Set[str], uncased: bool) -> Iterator[list[regex.Match]]:
    """Runs of capitalised words. In `uncased` text, a word counts if it is listed as a name or follows a cue."""
    lists, run = name_lists(), list[regex.Match]()
    has_cue = uncased and bool(_ANY_CUE.search(text))
    if uncased and not has_cue:
        unusual = {word for word in lower_words(text) if word not in ordinary}
        if lists.given.isdisjoint(unusual) and lists.surnames.isdisjoint(unusual):
            return
    for match in WORD.finditer(text):
        word = match[0].lower() if uncased else match[0]
        if uncased:
            if word in ordinary or word in lists.ordinary or len(word) < 3:
                continue
            cued = has_cue and (run or _CUE.search(text[: match.start()][-_CUE_CHARACTERS:]))
            if not (cued or word in lists.given or word in lists.surnames):
                continue
        elif not word[0].isupper() or word == "I":
            continue
        gap = text[run[-1].end() : match.start()] if run else ""
        if run and not (_JOINERS.fullmatch(gap) and (gap[0] != "." or len(run[-1][0]) == 1)):
            yield run
            run = []
        run.append(match)
    if run:
        yield run


def _is_cue(word: regex.Match) -> bool:
    return bool(_CUE.fullmatch(f"{word[0]} ") or _WEAK_CUE.fullmatch(f"{word[0]} "))


def overlaps(span: tuple[int, int], values: list[Value]) -> bool:
    return any(value.start < span[1] and span[0] < value.end for value in values)
