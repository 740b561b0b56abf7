"""The table of formats: how each is recognised, and how it is read. `--format` names one of them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import IO, NamedTuple, NoReturn

from nlo_core.corpus.reading import annotated, json_rows, markup
from nlo_core.corpus.reading.delimited import has_tab_columns, read_delimited, starts_with_header
from nlo_core.corpus.reading.files import MAX_LINE_CHARACTERS, File
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.parquet import ARROW, read_arrow, read_parquet
from nlo_core.corpus.reading.sheets import SHEETS, read_sheet
from nlo_core.corpus.reading.table import Table
from nlo_core.corpus.reading.tmx import read_tmx
from nlo_core.corpus.reading.wmt_xml import is_wmt_xml, read_wmt_xml
from nlo_core.corpus.text import without_colours
from nlo_core.errors import NloError
from nlo_core.settings.table import one_of

_HEAD_LINES, _HEAD_CHARACTERS = 5000, 500_000
_JSON_LINES = (".jsonl", ".ndjson")


class Lines(NamedTuple):
    """Text with a sentence, or a piece of prose, on each line."""

    format: str
    head: list[str]
    """The first lines, which show how the text is escaped and wrapped."""
    lines: Iterator[str]


class Segments(NamedTuple):
    """Sentences that follow one another, each with the number of its document."""

    format: str
    segments: Iterator[tuple[int, str]]


Content = Table | Lines | Segments


@dataclass
class Opened(ExitStack):
    """A file that is being read, as bytes or as lines. A pipe cannot be opened twice, so its first lines are kept."""

    file: File
    options: ReadOptions
    place: Callable[[], str] = field(default=str)
    """Says how far reading has got, for the message if the file turns out to be damaged."""

    def __post_init__(self) -> None:
        super().__init__()

    def stream(self, *, seekable: bool = True) -> IO[bytes]:
        return self.enter_context(self.file.opened(seekable=seekable, place=self.place))

    @cached_property
    def _peeked(self) -> tuple[list[str], Iterator[str]]:
        whole = self.file.suffix == ".json" or self.options.format == "json"
        limit = json_rows.MAX_DOCUMENT_CHARACTERS if whole else MAX_LINE_CHARACTERS
        return _peek(self.file.lines(self.options.encoding, limit))

    @cached_property
    def head(self) -> list[str]:
        return [*map(without_colours, self._peeked[0])]

    @property
    def raw_lines(self) -> Iterator[str]:
        return self._peeked[1]

    @property
    def lines(self) -> Iterator[str]:
        return map(without_colours, self.raw_lines)


class Format(NamedTuple):
    read: Callable[[Opened], Content]
    suffixes: Sequence[str] = ()
    """A file with one of these has this format, unless a format before it in the table takes the file."""
    looks_like: Callable[[Opened], bool] = lambda _: False
    """Whether a file with any other name has it."""


def _annotated(name: str, test: Callable[[list[str]], bool], sentences: Callable[..., Iterator[str]]) -> Format:
    return Format(
        lambda it: Lines(name, [], sentences(it.lines)),
        looks_like=lambda it: it.file.suffix not in (".csv", ".tsv") and test(it.head),
    )


def _labelled(name: str) -> Format:
    return Format(
        lambda it: annotated.labelled_lines(name, it.lines),
        looks_like=lambda it: it.file.suffix != ".csv" and annotated.has_labels(name, it.head),
    )


def _has_json_lines(it: Opened) -> bool:
    is_list = "".join(it.head).lstrip().startswith("[")
    return json_rows.is_json_lines(it.head) or (it.file.suffix in _JSON_LINES and not is_list)


def _document(name: str, parse: Callable[[File, Iterator[str]], object], it: Opened) -> Table:
    return json_rows.table_of_sentences(it.file, name, parse(it.file, it.lines), it.options)


def _refuse_page(it: Opened) -> NoReturn:
    raise NloError(
        f"{it.file.shown} is XML or HTML of a kind that nlo does not read. Save its text as a .txt file. To take "
        "its lines for sentences all the same, give --format text."
    )


FORMATS = {
    # A file has the first format that takes it.
    "sheet": Format(lambda it: read_sheet(it.file, it.options), SHEETS),
    "parquet": Format(lambda it: read_parquet(it.stream()), (".parquet", ".pq")),
    "arrow": Format(lambda it: read_arrow(it.stream()), ARROW),
    "tmx": Format(lambda it: read_tmx(it.file, it.stream(seekable=False)), (".tmx",)),
    "yaml": Format(partial(_document, "YAML", json_rows.parse_yaml), (".yaml", ".yml")),
    "jsonl": Format(lambda it: json_rows.read_json_lines(it.file, it.lines), looks_like=_has_json_lines),
    "json": Format(partial(_document, "JSON", json_rows.parse_json), (".json", *_JSON_LINES)),
    "subtitles": _annotated("subtitles", annotated.is_subtitles, annotated.cues),
    "conllu": _annotated("CoNLL-U", annotated.is_conllu, annotated.treebank_sentences),
    "conll": _annotated("CoNLL", annotated.is_conll, annotated.tagged_sentences),
    "fasttext": _labelled("fastText"),
    "trec": _labelled("TREC"),
    "csv": Format(
        lambda it: read_delimited(it.file, it.lines, it.options),
        (".csv", ".tsv", ".tab"),
        lambda it: starts_with_header(it.head, it.options),
    ),
    "sgml": Format(
        lambda it: Segments("WMT SGML", markup.segments(it.file, it.lines)),
        (".sgm", ".sgml"),
        lambda it: markup.is_sgml(it.head),
    ),
    "wmt": Format(lambda it: read_wmt_xml(it.file, it.lines), looks_like=lambda it: is_wmt_xml(it.head)),
    "xml": Format(_refuse_page, (".xml",), lambda it: markup.is_page(it.head)),
    "gutenberg": Format(
        lambda it: Lines("Project Gutenberg's text", *_peek(markup.book_lines(it.lines))),
        looks_like=lambda it: markup.is_gutenberg(it.head),
    ),
    "tsv": Format(
        lambda it: read_delimited(it.file, it.lines, it.options, "\t"), looks_like=lambda it: has_tab_columns(it.head)
    ),
    "text": Format(lambda it: Lines("text", it.head, it.raw_lines), looks_like=lambda _: True),
}


def read_content(it: Opened) -> Content:
    if (asked := it.options.format) is None:
        return next(each for each in FORMATS.values() if it.file.suffix in each.suffixes or each.looks_like(it)).read(
            it
        )
    if asked not in FORMATS or asked == "xml":
        raise NloError(f"--format takes {one_of([name for name in FORMATS if name != 'xml'])}; got {asked!r}.")
    return FORMATS[asked].read(it)


def _peek(lines: Iterator[str]) -> tuple[list[str], Iterator[str]]:
    """The first lines, and all of them."""
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if len(head) == _HEAD_LINES or (size > _HEAD_CHARACTERS and len(head) > 1):
            break
    return head, itertools.chain(head, lines)
