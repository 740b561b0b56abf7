"""Text files whose lines hold more than sentences: subtitles, treebanks, and labels before the text.

Each is known by its first lines, whatever its name.
"""

import html
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from nlo_core.corpus.reading.table import Row, Table

_TIMES = re.compile(r"\s*(\d+:)?\d+:\d\d[,.]\d+ *--?> *\d+:\d\d")
_STYLE = re.compile(r"</?[a-zA-Z\d][^<>]{0,100}>|\{\\[^{}]{0,100}\}")
_CONLLU_WORD = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){9}")
_TAGGED_WORD = re.compile(r"\S+([ \t]\S+){0,3}?[ \t](O|[BIES]-\S+)")
_FASTTEXT = re.compile(r"(?<!\S)__label__(\S+)(?: +,(?= ))?")
_TREC = re.compile(r"^\s*([A-Z]{2,}:[a-z_]+)\s")


def without_annotations(head: Sequence[str]) -> tuple[str, Callable[[Iterable[str]], Iterator[str]]] | None:
    """The name of a format that spreads a sentence over lines, and what turns those into one line a sentence."""
    filled = [line.strip("\n ") for line in head[:500] if line.strip() and not line.startswith("#")]
    if sum(bool(_TIMES.match(line)) for line in filled) > len(filled) / 10:
        return "subtitles", _cues
    numbers = [line.partition("\t")[0] for line in filled]  # a table of ten columns does not count from 1 again
    restarts = numbers.count("1") > 1 or any(re.match(r"#\s*(text|sent_id)\s*=", line) for line in head[:500])
    if restarts and _nearly_all(_CONLLU_WORD.fullmatch(line) for line in filled):
        return "CoNLL-U", _treebank_sentences
    if _nearly_all(_TAGGED_WORD.fullmatch(line) for line in filled) and not all(map(str.strip, head)):
        return "CoNLL", _tagged_sentences
    return None


def labelled_lines(head: Sequence[str], lines: Iterable[str]) -> Table | None:
    """A table of `text` and `label`. Of several labels on one line, the first counts."""
    for name, pattern in (("fastText", _FASTTEXT), ("TREC", _TREC)):
        if _nearly_all(pattern.search(line) for line in head if line.strip()):
            rows = ((number, _labelled(pattern, line)) for number, line in enumerate(lines, 1))
            return replace(Table.of(f"lines with {name}'s labels", ["text", "label"], rows), label="label")
    return None


def _labelled(pattern: re.Pattern[str], line: str) -> Row:
    return {"text": pattern.sub(" ", line), "label": match[1] if (match := pattern.search(line)) else None}


def _nearly_all(matches: Iterable[object]) -> bool:
    flags = [bool(match) for match in matches]
    return bool(flags) and sum(flags) >= 0.8 * len(flags)


def _blocks(lines: Iterable[str]) -> Iterator[list[str]]:
    """The runs of lines between blank ones."""
    return (list(block) for filled, block in itertools.groupby(map(str.strip, lines), bool) if filled)


def _cues(lines: Iterable[str]) -> Iterator[str]:
    """The text of each cue in a SubRip or WebVTT file. What stands before a cue's times is its number or name."""
    for block in _blocks(lines):
        starts = [at for at, line in enumerate(block) if _TIMES.match(line)]
        for start, end in itertools.zip_longest(starts, starts[1:]):
            text = block[start + 1 : end and end - block[end - 1].isdecimal()]
            yield html.unescape(_STYLE.sub("", " ".join(text)))


def _treebank_sentences(lines: Iterable[str]) -> Iterator[str]:
    for block in _blocks(lines):
        comments = (re.match(r"#\s*text\s*=(.*)", line) for line in block)
        words = (line.split("\t") for line in block if re.match(r"\d+\t", line))
        written = next((match[1] for match in comments if match), None)
        yield written or "".join(cells[1] + " " * ("SpaceAfter=No" not in cells[-1]) for cells in words)


def _tagged_sentences(lines: Iterable[str]) -> Iterator[str]:
    for block in _blocks(lines):
        if not block[0].startswith("-DOCSTART-"):
            yield " ".join(
                line.split()[0] for line in block if not line.startswith("# ") or _TAGGED_WORD.fullmatch(line)
            )
