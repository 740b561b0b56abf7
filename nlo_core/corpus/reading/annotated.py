"""Text files whose lines hold more than sentences: subtitles, treebanks, and labels before the text.

Each is known by its first lines, whatever its name.
"""

import html
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from nlo_core.corpus.reading.table import Table

_TIMES = re.compile(r"\s*(\d+:)?\d+:\d\d[,.]\d+ *--?> *\d+:\d\d")
_STYLE = re.compile(r"</?[a-zA-Z\d][^<>]{0,100}>|\{\\[^{}]{0,100}\}")
_CONLLU_WORD = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")
_TAGGED_WORD = re.compile(r"\S+([ \t]\S+){0,3}?[ \t](O|[BIES]-\S+)")
_LABELS = {
    "fastText": re.compile(r"(?<!\S)__label__(\S+)(?: +,(?= ))?"),
    "TREC": re.compile(r"^\s*([A-Z]{2,}:[a-z_]+)\s"),
}


def is_subtitles(head: Sequence[str]) -> bool:
    filled = _filled(head)
    return sum(bool(_TIMES.match(line)) for line in filled) > len(filled) / 10


def is_conllu(head: Sequence[str]) -> bool:
    numbers = [line.partition("\t")[0] for line in _filled(head)]  # a table of ten columns does not count from 1 again
    restarts = numbers.count("1") > 1 or any(re.match(r"#\s*(text|sent_id)\s*=", line) for line in head[:500])
    return restarts and _nearly_all(map(_CONLLU_WORD.fullmatch, _filled(head)))


def is_conll(head: Sequence[str]) -> bool:
    return _nearly_all(map(_TAGGED_WORD.fullmatch, _filled(head))) and not all(map(str.strip, head))


def has_labels(name: str, head: Sequence[str]) -> bool:
    """Whether the lines have the labels of fastText or of TREC, whichever `name` is."""
    return _nearly_all(_LABELS[name].search(line) for line in head if line.strip())


def labelled_lines(name: str, lines: Iterable[str]) -> Table:
    """A table of `text` and `label`, where a label is the list of those that its line has."""
    pattern = _LABELS[name]
    rows = ({"text": pattern.sub(" ", line), "label": pattern.findall(line)} for line in lines)
    table = Table.of(f"lines with {name}'s labels", ["text", "label"], enumerate(rows, 1))
    return replace(table, label="label", typed=False)


def _filled(head: Sequence[str]) -> list[str]:
    return [line.strip("\n ") for line in head[:500] if line.strip() and not line.startswith("#")]


def _nearly_all(matches: Iterable[object]) -> bool:
    flags = [bool(match) for match in matches]
    return bool(flags) and sum(flags) >= 0.8 * len(flags)


def _blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    """The runs of lines between blank ones."""
    return (list(block) for filled, block in itertools.groupby(map(str.strip, lines), bool) if filled)


def cues(lines: Iterable[str]) -> Iterator[str]:
    """The text of each cue in a SubRip or WebVTT file. What stands before a cue's times is its number or name."""
    for block in _blocks(lines):
        starts = [at for at, line in enumerate(block) if _TIMES.match(line)]
        for start, end in itertools.zip_longest(starts, starts[1:]):
            text = block[start + 1 : end and end - block[end - 1].isdecimal()]
            yield html.unescape(_STYLE.sub("", " ".join(text)))


def treebank_sentences(lines: Iterable[str]) -> Iterator[str]:
    for block in _blocks(lines):
        comments = (re.match(r"#\s*text\s*=(.*)", line) for line in block)
        words = (line.split("\t") for line in block if re.match(r"\d+\t", line))
        written = next((match[1] for match in comments if match), None)
        yield written or "".join(cells[1] + " " * ("SpaceAfter=No" not in cells[-1]) for cells in words)


def tagged_sentences(lines: Iterable[str]) -> Iterator[str]:
    for block in _blocks(lines):
        if not block[0].startswith("-DOCSTART-"):
            yield " ".join(
                line.split()[0] for line in block if not line.startswith("# ") or _TAGGED_WORD.fullmatch(line)
            )
