"""Reading one file as sentences, in whichever format it has."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.corpus.reading import annotated, markup, prose
from nlo_core.corpus.reading.chats import by_turn
from nlo_core.corpus.reading.columns import choose
from nlo_core.corpus.reading.delimited import has_tab_columns, read_delimited, starts_with_header
from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.json_rows import MAX_DOCUMENT_CHARACTERS, is_json_lines, read_json, read_json_lines
from nlo_core.corpus.reading.labels import spell
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.parquet import ARROW, read_arrow, read_parquet
from nlo_core.corpus.reading.sheets import SHEETS, read_sheet
from nlo_core.corpus.reading.table import HEAD_ROWS, Row, Table, key
from nlo_core.corpus.text import clean, without_colours
from nlo_core.corpus.text_arrays import clean_all

_HEAD_LINES, _HEAD_CHARACTERS = 5000, 500_000
_BATCH_ROWS, _BATCH_CHARACTERS = 8192, 4_000_000
_NO_CONSENSUS = {"-": "", "-1": ""}
"""How SNLI and its like mark a pair that has no label."""


class Record(NamedTuple):
    text: str
    label: str | None = None
    given: str | None = None
    document: int | None = None
    """Where sentences follow one another, a number that those of one document share."""


BATCH = pa.schema(
    dict.fromkeys(("text", "label", "given"), pa.string()) | dict.fromkeys(("document", "position"), pa.int64())
)
"""The fields of `Record`, and a sentence's position in its document."""
Parsed = Iterator[Record | pa.Array]
"""A reader yields records, or else arrays of cleaned sentences that have nothing but the file's label."""


@dataclass
class Reading:
    """One pass over a file. What it finds is filled in as `batches` goes."""

    file: File
    options: ReadOptions
    label: str | None = None
    """The label of every sentence, where the file's name gives one."""
    format: str = "text"
    columns: dict[str, list[str]] = field(default_factory=dict)
    """A table's column names: all that were `found`, and those chosen as `text`, `label` and `given`."""
    rows: int = 0
    """Lines, segments or rows of a table, without its header."""
    dropped: Counter[str] = field(default_factory=Counter)

    warnings: list[str] = field(default_factory=list)

    def batches(self) -> Iterator[pa.Table]:
        """Yield the file's sentences in batches of at most `BATCH`. Their sentences are cleaned, and never empty."""
        for are_records, parsed in itertools.groupby(self._parse(), lambda item: isinstance(item, Record)):
            tables = self._from_records if are_records else partial(map, self._from_array)
            yield from filter(len, tables(parsed))

    def _from_array(self, texts: pa.Array) -> pa.Table:
        kept = texts.filter(pc.not_equal(texts, ""))
        self.dropped["empty"] += len(texts) - len(kept)
        labels = pa.repeat(pa.scalar(self.label, pa.string()), len(kept))
        return pa.table([kept, labels, *(pa.nulls(len(kept), kind) for kind in BATCH.types[2:])], schema=BATCH)

    def _from_records(self, records: Iterable[Record]) -> Iterator[pa.Table]:
        def counted(record: Record) -> bool:
            self.dropped["empty"] += not record.text
            return bool(record.text)

        documents = itertools.groupby(filter(counted, records), lambda record: record.document)
        rows = ((*record, None if at is None else place) for at, own in documents for place, record in enumerate(own))
        while batch := list(itertools.islice(rows, HEAD_ROWS)):
            yield pa.table([list(column) for column in zip(*batch, strict=True)], schema=BATCH)

    def _parse(self) -> Parsed:
        file, suffix = self.file, self.file.suffix
        if suffix in SHEETS:
            yield from self._from_table(read_sheet(file, self.options))
            return
        if suffix in (".parquet", ".pq", *ARROW):
            with file.opened(seekable=True, place=lambda: f" past row {self.rows:,}" if self.rows else "") as stream:
                yield from self._from_table(read_arrow(stream) if suffix in ARROW else read_parquet(stream))
            return
        encoding = self.options.encoding
        head, lines = _peek(
            file.lines(encoding, MAX_DOCUMENT_CHARACTERS) if suffix == ".json" else file.lines(encoding)
        )
        by_line = suffix in (".jsonl", ".ndjson")
        raw = lines
        head, lines = [*map(without_colours, head)], map(without_colours, lines)
        if is_json_lines(head) or (by_line and not "".join(head).lstrip().startswith("[")):
            yield from self._from_table(read_json_lines(file, lines))
        elif by_line or suffix == ".json":
            yield from self._from_table(read_json(file, lines, self.options))
        elif suffix not in (".csv", ".tsv") and (found := annotated.without_annotations(head)):
            self.format = found[0]
            yield from self._from_lines([], found[1](lines))
        elif suffix != ".csv" and (table := annotated.labelled_lines(head, lines)):
            yield from self._from_table(table)
        elif suffix in (".csv", ".tsv", ".tab") or starts_with_header(head, self.options):
            yield from self._from_table(read_delimited(file, lines, self.options))
        elif suffix in (".sgm", ".sgml"):
            self.format = "WMT SGML"
            for document, text in markup.segments(file, lines):
                self.rows += 1
                yield Record(clean(text), self.label, None, document)
        elif has_tab_columns(head):
            yield from self._from_table(read_delimited(file, lines, self.options, "\t"))
        elif self.options.prose:
            yield from self._from_lines(head, lines)
        else:
            yield from self._from_plain_lines(head, raw)

    def _from_plain_lines(self, head: list[str], lines: Iterator[str]) -> Parsed:
        moses = markup.is_moses(head)
        self.format = "Moses-escaped text" if moses else self.format
        size = min(_BATCH_ROWS, 1 + _BATCH_CHARACTERS * len(head) // (1 + sum(map(len, head))))
        batches = iter(lambda: list(itertools.islice(lines, size)), [])
        return self._cleaned((pa.array(batch, pa.string()) for batch in batches), markup.unescape if moses else str)

    def _cleaned(self, batches: Iterable[pa.Array], unescape: Callable[[str], str] = str) -> Parsed:
        for texts in batches:
            self.rows += len(texts)
            yield clean_all(texts, lambda text: clean(unescape(without_colours(text))))

    def _from_lines(self, head: list[str], lines: Iterable[str]) -> Iterator[Record]:
        def counted(lines: Iterable[str]) -> Iterator[str]:
            for line in lines:
                self.rows += 1
                yield line

        if markup.is_moses(head):
            self.format, lines = "Moses-escaped text", map(markup.unescape, lines)
        if not self.options.prose:
            return (Record(clean(line), self.label) for line in counted(lines))
        self.format = "prose"
        return (Record(text, self.label, None, 0) for text in prose.sentences(counted(lines), head))

    def _from_table(self, table: Table) -> Parsed:
        table = by_turn(self.file, table, self.options)
        self.format, self.warnings = table.format, table.warnings
        if not table.head:
            return
        chosen = choose(self.file, table, self.options)
        roles: dict[str, list[str | None]] = {"text": [*chosen.text], "label": [chosen.label], "given": [chosen.given]}
        self.columns = {"found": table.names} | {role: [n for n in names if n] for role, names in roles.items()}
        texts, labels, givens = ([key(name) for name in self.columns[role]] for role in roles)
        classes = (_NO_CONSENSUS if chosen.pair else {}) | dict(table.classes.get(labels[0], {}) if labels else {})
        if len(texts) == 1 and texts[0] in table.strings and not (labels or givens or self.options.prose):
            yield from self._cleaned(table.strings[texts[0]]())
            return

        for number, row in table.rows([*texts, *labels, *givens]):
            self.rows += 1
            if row is None:
                self.dropped["title"] += 1
                continue
            place = f"{table.unit} {number:,}"
            cells = [self._text(row, name, place) for name in texts]
            label, given = self.label, None
            if labels:
                written = spell(self._text(row, labels[0], place))
                label = spell(classes.get(written, written)) or (None if self.options.keep_unlabelled else "")
            if givens:
                given = clean(self._text(row, givens[0], place))
            for at, cell in enumerate(cells):
                if "" in (label, given) and clean(cell):
                    self.dropped["unlabelled" if label == "" else "no_given"] += 1
                elif self.options.prose and clean(cell):
                    lines, document = cell.split("\n"), self.rows * len(cells) + at
                    yield from (Record(text, label, given, document) for text in prose.sentences(lines, lines[:5000]))
                else:
                    yield Record(clean(cell), label, given)

    def _text(self, row: Row, name: str, place: str) -> str:
        cell = row.get(name)
        if cell is None or cell != cell:  # NaN is how pandas leaves a cell empty
            return ""
        if isinstance(cell, list | dict):
            raise self.file.error(place, f"has a list in {name!r}, where there should be text")
        try:
            text = cell.decode(self.options.encoding) if isinstance(cell, bytes) else str(cell)
            text.encode()  # JSON can spell half of an emoji
        except UnicodeError as error:
            raise self.file.error(place, f"has a broken character in {name!r} ({error})") from error
        return without_colours(text)


def _peek(lines: Iterator[str]) -> tuple[list[str], Iterator[str]]:
    """The first lines, and all of them. A pipe cannot be opened twice."""
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if len(head) == _HEAD_LINES or (size > _HEAD_CHARACTERS and len(head) > 1):
            break
    return head, itertools.chain(head, lines)
