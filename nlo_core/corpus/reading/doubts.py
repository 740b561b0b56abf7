"""Signs that what was read as sentences holds something else too. They give warnings, and change nothing."""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.corpus.reading.columns import has_words, mostly
from nlo_core.corpus.reading.files import File

_LEAST_LINES = 4
_AFFIXES = {
    "start with a label": re.compile(r"^(\[[^\[\]]{1,30}\]|<[^<>]{1,30}>|[\w.-]{1,40}\s?[:;,|]|[-+]?\d+(?=\s))"),
    "end in a label": re.compile(r"([;,|@]\s?[\w-]{1,40}|(?<=[.!?] )[-+]?\d)$"),
}
_MARKS = {
    "start with a time or a date": re.compile(r"^\W?\d{1,4}[-/:.]\d\d?[-/:.\]\s]"),
    "start with a number": re.compile(r"^\d+[.):,;|]?\s?\D"),
    "have several fields": re.compile(r"\|\|\||\+\+\+\$\+\+\+| => | ::: "),
}
_TAG = re.compile(r"O|[BIES]-\S+")
_LANGUAGE = re.compile(r"\.(ar|cs|de|el|en|es|et|fi|fr|hi|hu|it|ja|ko|nl|pl|pt|ro|ru|sv|th|tr|uk|vi|zh|src|tgt|trg)")
_SUBWORD_MARKS = {
    "@@": re.compile(r"\w@@ \w"),
    "##": re.compile(r"\w ##[a-z]"),
    "\u0120": re.compile(" \u0120"),
    "\u2581": re.compile(" \u2581"),
}
"""Marks of subword pieces that reading has not undone."""
_SPELLINGS = {"tokenised": r"(?i)[a-z] n't\b|[a-z]n 't\b|``", "ordinary": "(?i)[a-z]n['\u2019]t\\b"}
_LEAST_MIXED_SENTENCES, _LEAST_MIXED_SHARE = 3, 0.001
"""Each spelling must show in so many of the sentences. Most sentences show neither."""


def subword_mark(texts: Sequence[str]) -> str | None:
    """The mark of subword pieces that many of a file's first lines have, if there is one."""
    for mark, pattern in _SUBWORD_MARKS.items():
        if sum(bool(pattern.search(text)) for text in texts) > max(1, len(texts) / 10):
            return mark
    return None


def count_spellings(texts: pa.ChunkedArray) -> Counter[str]:
    """How many of the sentences show that they have been `tokenised`, and how many that they are `ordinary` text."""
    return Counter(
        {name: pc.sum(pc.match_substring_regex(texts, shows)).as_py() or 0 for name, shows in _SPELLINGS.items()}
    )


def mixes_spellings(counts: Counter[str], sentences: int) -> bool:
    return min(counts[name] for name in _SPELLINGS) >= max(_LEAST_MIXED_SENTENCES, _LEAST_MIXED_SHARE * sentences)


def doubt_about(texts: Sequence[str]) -> str | None:
    """What nearly all of a text file's first lines do that sentences would not, as the end of a sentence."""
    if len(texts) < _LEAST_LINES:
        return None
    for what, pattern in (_AFFIXES | _MARKS).items():
        found = Counter(match[0] for text in texts if (match := pattern.search(text[:2000])))
        if found.total() >= 0.9 * len(texts) and (what in _MARKS or len(found) <= len(texts) / 2):
            return f"{what}, such as {' and '.join(repr(each.strip()) for each, _ in found.most_common(2))}"
    return None


def kind_of(file: File, texts: Sequence[str]) -> str | None:
    """What a file holds, roughly, as a phrase. The files of one corpus should agree."""
    if len(texts) < _LEAST_LINES:
        return None
    if mostly(all(map(_TAG.fullmatch, text.split())) for text in texts):
        return "tags"
    if not mostly(map(has_words, texts)) and (
        len(set(texts)) <= len(texts) / 2 or all(" " not in each for each in texts)
    ):
        return "labels"
    return f"sentences in {file.suffix[1:]!r}" if _LANGUAGE.fullmatch(file.suffix) else "sentences"
