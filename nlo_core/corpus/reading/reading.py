"""Reading one file as sentences, in whichever format it has."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.corpus.reading import markup, prose
from nlo_core.corpus.reading.chats import by_turn
from nlo_core.corpus.reading.columns import LABEL_NAMES, choose, holds_sentences, id_columns
from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.formats import Lines, Opened, Segments, read_content
from nlo_core.corpus.reading.labelling_tools import rejection, with_tools_labels
from nlo_core.corpus.reading.labels import TypedLabel, as_typed, listed_labels, spell
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.printed_dictionaries import with_printed_dictionaries
from nlo_core.corpus.reading.table import HEAD_ROWS, Row, Table, key
from nlo_core.corpus.text import clean, without_colours
from nlo_core.corpus.text_arrays import clean_all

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
    dict.fromkeys(("text", "label", "given"), pa.string())
    | dict.fromkeys(("document", "position", "row"), pa.int64())
    | {"trace": pa.string()}
)
"""The fields of `Record`; a sentence's position in its document; its line or row in the file, counted from 0 without a
table's header and titles; and with `ReadOptions.trace`, that row's ids and labels as a JSON object."""
Parsed = Iterator[Record | pa.Array]
"""A reader yields records, or else arrays of cleaned sentences, one a row, that have nothing but the file's label."""


@dataclass
class Reading:
    """One pass over a file. What it finds is filled in as `batches` goes."""

    file: File
    options: ReadOptions
    file_label: str | None = None
    """The label of every sentence, where the file's name gives one."""
    format: str = "text"
    columns: dict[str, list[str]] = field(default_factory=dict)
    """A table's column names: all that were `found`, and those chosen as `text`, `label` and `given`."""
    rows: int = 0
    """Lines, segments or rows of a table, without its header."""
    dropped: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    typed_labels: dict[str, Counter[TypedLabel]] = field(default_factory=dict)
    """For each label, how often the file has it in each spelling."""
    has_types: bool = False
    """Whether the file tells a number from a string of digits."""
    one_sentence_a_row: bool = True
    _trace: str | None = None

    @property
    def label(self) -> str | None:
        return self.file_label and spell(self.file_label)

    def batches(self) -> Iterator[pa.Table]:
        """Yield the file's sentences in batches of at most `BATCH`. Their sentences are cleaned, and never empty."""
        self.one_sentence_a_row = not self.options.prose
        if self.file_label:
            self.typed_labels[spell(self.file_label)] = Counter([self.file_label])
        placed = ((item, self.rows - self.dropped["title"] - 1, self._trace) for item in self._parse())
        for are_records, group in itertools.groupby(placed, lambda each: isinstance(each[0], Record)):
            tables = self._from_records if are_records else partial(itertools.starmap, self._from_array)
            yield from filter(len, tables(group))

    def _from_array(self, texts: pa.Array, last_row: int, trace: None) -> pa.Table:
        texts = markup.without_leftovers(texts)
        rows = np.arange(last_row + 1 - len(texts), last_row + 1)
        columns = {field.name: pa.nulls(len(texts), field.type) for field in BATCH}
        columns |= {"text": texts, "label": pa.repeat(pa.scalar(self.label, pa.string()), len(texts)), "row": rows}
        empty, tags = pc.equal(texts, ""), markup.tag_lines(texts)
        self.dropped += Counter(empty=empty.true_count, markup=tags.true_count)
        return pa.table(columns, schema=BATCH).filter(pc.invert(pc.or_(empty, tags)))

    def _from_records(self, placed: Iterable[tuple[Any, int, str | None]]) -> Iterator[pa.Table]:
        def rows() -> Iterator[tuple[Any, ...]]:
            document, position = None, 0
            for record, row, trace in placed:
                if not (text := markup.line_without_leftovers(record.text)) or markup.is_tag_line(text):
                    self.dropped["markup" if text else "empty"] += 1
                    continue
                position = position + 1 if record.document == document else 0
                document = record.document
                yield text, *record[1:], None if document is None else position, row, trace

        remaining = rows()
        while batch := list(itertools.islice(remaining, HEAD_ROWS)):
            yield pa.table([list(column) for column in zip(*batch, strict=True)], schema=BATCH)

    def _parse(self) -> Parsed:
        with Opened(self.file, self.options, lambda: f" past row {self.rows:,}" if self.rows else "") as opened:
            content = read_content(opened)
            self.format = content.format
            if isinstance(content, Table):
                yield from self._from_table(content)
            elif isinstance(content, Segments):
                for document, text in content.segments:
                    self.rows += 1
                    yield Record(clean(text), self.label, None, document)
            else:
                yield from self._from_lines(content)

    def _from_lines(self, content: Lines) -> Parsed:
        _, head, lines = content
        unescape: Callable[[str], str] = str
        if markup.has_subword_joins(head):
            self.format, head = "text in subword pieces", [*map(markup.join_subwords, head)]
            lines = map(markup.join_subwords, lines)
        if markup.is_moses(head):
            self.format, unescape = "Moses-escaped text", markup.unescape
        if self.options.prose:
            self.format = "prose"
            sentences = self._sentences_of(map(unescape, map(without_colours, self._counted(lines))), head)
            return (Record(text, self.label, None, 0) for text in sentences)
        size = min(_BATCH_ROWS, 1 + _BATCH_CHARACTERS * (1 + len(head)) // (1 + sum(map(len, head))))
        batches = iter(lambda: list(itertools.islice(lines, size)), [])
        return self._cleaned((pa.array(batch, pa.string()) for batch in batches), unescape)

    def _sentences_of(self, lines: Iterable[str], head: list[str]) -> Iterator[str]:
        """Cut running text into sentences. A line of markup is left out, and ends its paragraph."""

        def text_of(line: str) -> str:
            line = markup.line_without_leftovers(clean(line))
            if markup.is_markup_in_prose(line):
                self.dropped["markup"] += 1
                return ""
            return line

        return prose.sentences(map(text_of, lines), head)

    def _counted(self, lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            self.rows += 1
            yield line

    def _cleaned(self, batches: Iterable[pa.Array], unescape: Callable[[str], str] = str) -> Parsed:
        for texts in batches:
            self.rows += len(texts)
            yield clean_all(texts, lambda text: clean(unescape(without_colours(text))))

    def _from_table(self, table: Table) -> Parsed:
        table = by_turn(self.file, with_tools_labels(with_printed_dictionaries(table)), self.options)
        self.format, self.warnings, self.has_types = table.format, table.warnings, table.typed
        if not table.head:
            return
        chosen = choose(self.file, table, self.options)
        roles: dict[str, list[str | None]] = {"text": [*chosen.text], "label": [chosen.label], "given": [chosen.given]}
        self.columns = {"found": table.names} | {role: [n for n in names if n] for role, names in roles.items()}
        texts, labels, givens = ([key(name) for name in self.columns[role]] for role in roles)
        classes = (_NO_CONSENSUS if chosen.pair else {}) | dict(table.classes.get(labels[0], {}) if labels else {})
        verdicts, rejected = rejection(table, chosen.label)
        traced = _traced_columns(table, labels) if self.options.trace else []
        lists = {name for name in texts if any(holds_sentences(row.get(name)) for row in table.head)}
        self.one_sentence_a_row &= len(texts) == 1 and not any(len(_items(row, lists)) > 1 for row in table.head)
        needed = [*texts, *labels, *givens, *verdicts, *map(key, traced)]
        if len(needed) == 1 and texts[0] in table.strings and not self.options.prose:
            yield from self._cleaned(table.strings[texts[0]]())
            return

        for number, row in table.rows(needed):
            self.rows += 1
            if row is None or rejected(row):
                self.dropped["title" if row is None else "rejected"] += 1
                continue
            place = f"{table.unit} {number:,}"
            cells = [
                self._text(cell, name, place)
                for name in texts
                for cell in (_items(row, {name}) if name in lists else [row.get(name)])
            ]
            label, given, lacking = self.label, None, None
            if labels:
                label, lacking = self._label(row.get(labels[0]), labels[0], place, classes)
            if givens and not (given := clean(self._text(row.get(givens[0]), givens[0], place))):
                lacking = lacking or "no_given"
            if traced:
                self._trace = json.dumps({name: as_typed(row.get(key(name))) for name in traced}, default=str)
            for at, cell in enumerate(cells):
                if lacking and clean(cell):
                    self.dropped[lacking] += 1
                elif self.options.prose and clean(cell):
                    lines, document = cell.split("\n"), self.rows * len(cells) + at
                    sentences = self._sentences_of(lines, lines[:5000])
                    yield from (Record(text, label, given, document) for text in sentences)
                else:
                    yield Record(clean(cell), label, given)

    def _label(self, cell: object, name: str, place: str, classes: dict[str, str]) -> tuple[str | None, str | None]:
        """The cell's label, and the reason to leave its row out if there is one."""
        cells = listed_labels(cell) or [None]
        written = spell(self._text(cells[0], name, place))
        if len(cells) == 1 and (label := spell(classes.get(written, written))):
            self.typed_labels.setdefault(label, Counter())[as_typed(cells[0])] += 1
            return label, None
        return None, None if self.options.keep_unlabelled else "several_labels" if len(cells) > 1 else "unlabelled"

    def _text(self, cell: object, name: str, place: str) -> str:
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


def _items(row: Row, names: set[str]) -> list[object]:
    """The items of the lists that a row has under these names. A cell that is no list is one item."""
    cells = (row.get(name) for name in names)
    return [item for cell in cells for item in (cell if isinstance(cell, list) else [cell])]


def _traced_columns(table: Table, labels: list[str]) -> list[str]:
    ids = id_columns(table.names)
    return [name for name in table.names if name in ids or key(name) in (*labels, *LABEL_NAMES)]
