"""Which columns of a table hold the sentences, the label and the given sentence."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import regex

from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.table import Table, has_path, key
from nlo_core.corpus.text import UNSPACED
from nlo_core.errors import NloError

PLAIN_NAMES = ("text", "sentence", "sentences", "translation.en")
"""Names that mean nothing but sentences."""
_LIKELY_NAMES = ("raw", "review", "caption", "content", "comment", "message", "tweet", "utterance", "body", "en")
_PAIRS = [
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("#1 string", "#2 string"),
    ("question1", "question2"),
    ("question", "sentence"),
]
KNOWN_NAMES = {*PLAIN_NAMES, *_LIKELY_NAMES, *(name for pair in _PAIRS for name in pair)}

_ID_NAME = re.compile(r"(.*[._ -])?(ids?|uuid)|idx|index|key|row|unnamed: 0|__index_level_0__")
LABEL_NAMES = ("label", "labels", "category", "class", "intent", "target", "sentiment")

NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*([eE][-+]?\d+|%)?|\[[-+\d\s.,eE]+\]")
"""A number, a date, or a printed list of numbers. None of them is a column's name."""
_WORDS = regex.compile(rf"\p{{L}}\S*+\s\S++\s\S|[{UNSPACED}]{{4}}")
_SENTENCE = regex.compile(r"\p{L}{2}\s?\p{Sentence_Terminal}\s*$")
_LISTED = 30


@dataclass(frozen=True)
class Columns:
    """The columns that were chosen from a table, by their names in the file."""

    text: list[str]
    label: str | None
    given: str | None
    pair: bool
    """Whether the table has the layout of a data set of sentence pairs."""


def choose(file: File, table: Table, options: ReadOptions) -> Columns:
    def find(name: str, option: str) -> str:
        found = [each for each in table.names if key(each) == key(name)]
        if not found and name.isdecimal() and 1 <= int(name) <= len(table.names):
            return find(table.names[int(name) - 1], option)
        found = found or [each for each in table.names if has_path(f"{table.path}.{each}", name)]
        found = found or [each for each in table.names if key(each).startswith(f"{key(name)}.")]
        if not found and key(name) == key(table.path) and len(table.names) == 1:  # a plain list
            return table.names[0]
        if len(found) != 1:
            problem = f"has {len(found)} columns named {name!r}" if found else f"has no column {name!r} for {option}"
            raise NloError(f"{file.shown} {problem}. {_listing(table, option)}")
        return found[0]

    asked = options.label_in_table if options.label_column else table.label
    present = any(has_path(f"{table.path}.{name}", asked or "") for name in table.names)
    if asked and options.keep_unlabelled and not asked.isdecimal() and not present:
        asked = None  # a file of unlabelled rows, beside the labelled one
    label = find(asked, "--label-column") if asked else None
    given = find(options.given_column, "--given-column") if options.given_column else None
    keys = {key(name) for name in table.names}
    pair = next((pair for pair in _PAIRS if keys >= set(pair)), ())
    taken = {key(name) for name in (label, given) if name}
    wanted = (
        options.columns or [name for name in pair if name not in taken] or [table.text or _guess(file, table, taken)]
    )
    return Columns(list(dict.fromkeys(find(name, "--column") for name in wanted)), label, given, bool(pair))


def id_columns(names: Iterable[str]) -> list[str]:
    """Those of the columns whose names say that they identify a row."""
    return [name for name in names if _ID_NAME.fullmatch(key(name))]


def has_words(cell: object) -> bool:
    """Three or more, or some characters of a script that has no spaces."""
    return isinstance(cell, str) and bool(_WORDS.search(" ".join(cell[:200].split())))


def holds_sentences(cell: object) -> bool:
    """Whether the cell is a list of sentences, and not a list of one sentence's words."""
    return isinstance(cell, list) and all(isinstance(item, str) for item in cell) and any(map(has_words, cell))


def _is_sentence(cell: object) -> bool:
    return isinstance(cell, str) and bool(_SENTENCE.search(cell[-20:]))


def mostly(flags: Iterable[bool]) -> bool:
    counted = list(flags)
    return 2 * sum(counted) > len(counted)


def _guess(file: File, table: Table, taken: set[str]) -> str:
    filled = {
        name: [cell for row in table.head if (cell := row.get(name)) is not None and str(cell).strip()]
        for name in map(key, table.names)
        if name not in taken
    }
    wordy = [name for name, cells in filled.items() if mostly(map(has_words, cells))]
    wordy = wordy or [name for name, cells in filled.items() if mostly(map(holds_sentences, cells))]
    # A few long cells that spilled over do not make a column of sentences.
    wordy = [name for name in wordy if 10 * len(filled[name]) >= max(len(filled[each]) for each in wordy)]
    if wordy:  # a phrase book starts with sentences of one word, beside a column of credits
        wordy += [name for name, cells in filled.items() if name not in wordy and mostly(map(_is_sentence, cells))]
    # A name alone decides only while the column is not plainly something else, such as the sentences' numbers.
    plain = [
        name
        for name in PLAIN_NAMES
        if name in filled and not (wordy and mostly(bool(NUMBER.fullmatch(str(cell).strip())) for cell in filled[name]))
    ]
    likely = [name for name in _LIKELY_NAMES if name in filled]
    if len(candidates := plain or wordy or likely or list(filled)) == 1:
        return candidates[0]
    raise NloError(f"It is not clear which column of {file.shown} holds the sentences. {_listing(table)}")


def _listing(table: Table, option: str = "--column") -> str:
    names = [repr(name[:60]) for name in table.names[:_LISTED]] + ["..."] * (len(table.names) > _LISTED)
    return f"Its columns are {', '.join(names)}. Choose with {option} NAME, or its number from 1."
