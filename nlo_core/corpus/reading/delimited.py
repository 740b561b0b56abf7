"""CSV and TSV, as spreadsheets and data sets have them. The first rows show the separator, quoting and header."""

import csv
import itertools
import re
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from nlo_core.corpus.reading.columns import KNOWN_NAMES, NUMBER, PLAIN_NAMES, has_words, mostly
from nlo_core.corpus.reading.files import MAX_LINE_CHARACTERS, File
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.printed_dictionaries import parsed_dictionary
from nlo_core.corpus.reading.table import Row, Table, key
from nlo_core.corpus.spreadsheets import restored
from nlo_core.errors import NloError

_ONE_COLUMN = "\0"  # which no line holds
_FORMATS = {"\t": "TSV", ",": "CSV", ";": "CSV with semicolons", "|": "CSV with bars", _ONE_COLUMN: "one-column CSV"}
_HEAD_LINES, _QUOTING_LINES, _TITLE_ROWS = 200, 20_000, 10
_BARE_QUOTE = re.compile(r'[^\t\n"]"[^\t\n"]')
_SENTENCE_END = (".", "!", "\u3002")

Cells = list[str]


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quoted: bool = True

    def rows(self, lines: Iterable[str], *, strict: bool = True) -> Iterator[tuple[int, Cells | csv.Error]]:
        """Yield each row with the number of the line that it starts on. An error is the last."""
        csv.field_size_limit(MAX_LINE_CHARACTERS)
        reader = csv.reader(
            # Spaces after a row's last quote are no damage.
            (line.rstrip(" \n") + "\n" for line in lines),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=strict,
        )
        start = 1
        try:
            for cells in reader:
                yield start, cells
                start = reader.line_num + 1
        except csv.Error as error:
            yield start, error


def starts_with_header(lines: Sequence[str], options: ReadOptions) -> bool:
    """Whether a file that is named as text is a table after all, as a spreadsheet's "tab-delimited text" is."""
    first, asked = next(filter(str.strip, lines), ""), {key(name) for name in options.named_columns()}
    if "\t" in first:
        return bool(asked or KNOWN_NAMES & {key(cell.strip('"\n')) for cell in first.split("\t")})
    return bool(asked & {key(cell.strip('"\n')) for cell in re.split("[,;|]", first)})


def has_tab_columns(lines: Sequence[str]) -> bool:
    """Whether nearly all lines have a tab between two cells. A tab that only indents a line is white space."""
    filled = [line.strip() for line in lines if line.strip()]
    return len(filled) > 1 and sum("\t" in line for line in filled) >= 0.8 * len(filled)


def read_delimited(file: File, lines: Iterator[str], options: ReadOptions, known: str | None = None) -> Table:
    """`known` is the separator, where that need not be found."""
    first = list(itertools.islice(lines, _HEAD_LINES))
    asked = {key(name) for name in options.named_columns() if not name.isdecimal()}
    separator = max(_FORMATS, key=lambda each: _fit(_head(_Dialect(each), first), asked, each))
    if mostly("\t" in line for line in first if line.strip()) and file.suffix != ".csv":  # its quotes may be text
        separator = "\t"
    separator = known or separator
    if separator == "\t" or (separator == _ONE_COLUMN and file.suffix == ".tsv"):
        first += itertools.islice(lines, _QUOTING_LINES)
        dialect = _Dialect(separator, _tabs_are_quoted(first))
    else:
        dialect = _Dialect(separator)

    head = _head(dialect, first)
    found = _find_header(file, head, asked, numbered=any(name.isdecimal() for name in options.columns))
    starts, header = (0, None) if found is None else head[found]
    cells = header or [""] * _commonest_width(head)
    width, warnings = len(cells), list[str]()
    cells = cells[: max((_used(row[: len(cells)]) for _, row in head), default=1)]
    names = [restored(cell.strip()) or str(number) for number, cell in enumerate(cells, 1)]
    if header and not header[0].strip() and "1" in names[1:]:  # pandas leaves its index unnamed, and numbers columns
        names[0] = "index"
    keys = [key(name) for name in names]

    def rows() -> Iterator[tuple[int, Row | None]]:
        for line, row in dialect.rows(itertools.chain(first, lines)):
            if isinstance(row, csv.Error):
                raise file.error(f"Line {line:,}", f"starts a row with a stray or unclosed quotation mark ({row})")
            row = row if row == header else [*map(restored, row)]
            if line <= starts or row == header:
                if line != starts and _used(row):
                    yield line, None
            elif len(row) == len(keys) or _used(row) == 0 or _used(row) <= len(keys) < len(row):
                yield line, dict(zip(keys, row, strict=False))
            elif len(row) == width:  # in columns that have no name, and were empty so far
                warnings[:] = warnings or [
                    f"Line {line:,} of {file.shown} has cells past its columns, which are left out."
                ]
                yield line, dict(zip(keys, row, strict=False))
            else:
                raise file.error(
                    f"Line {line:,}",
                    f"has {len(row)} cell{'s' * (len(row) > 1)}, and the table has {len(keys)} columns: "
                    f"{', '.join(name[:60] for name in names[:30])}. Put quotation marks around a cell that holds a "
                    "separator or a line break",
                )

    traits = ["unquoted "] * (not dialect.quoted) + [_FORMATS[separator]] + [" with no header"] * (header is None)
    return replace(Table.of("".join(traits), names, rows()), warnings=warnings, typed=False)


def _head(dialect: _Dialect, lines: list[str]) -> list[tuple[int, Cells]]:
    rows = dialect.rows(lines[:_HEAD_LINES], strict=False)
    return [(line, cells) for line, cells in rows if isinstance(cells, list) and _used(cells)]


def _used(cells: Cells) -> int:
    """The width without empty cells at the end."""
    return max((number for number, cell in enumerate(cells, 1) if cell.strip(" \xa0\x1a")), default=0)


def _commonest_width(head: list[tuple[int, Cells]]) -> int:
    return Counter(len(cells) for _, cells in head).most_common(1)[0][0] if head else 1


def _fit(head: list[tuple[int, Cells]], asked: set[str], separator: str) -> tuple[int, float, int]:
    """How well a separator suits. A header that it splits counts most, then a header of one column, then even rows."""
    names = asked | KNOWN_NAMES
    headers = [cells for _, cells in head[:_TITLE_ROWS] if any(key(cell.strip('"')) in names for cell in cells)]
    if separator == _ONE_COLUMN:
        return 3 if headers else 1, 0, 0
    width = max(map(len, headers)) if headers else _commonest_width(head)
    share = sum(len(cells) == width for _, cells in head) / max(1, len(head))
    return 0 if width == 1 else 4 if headers else 2 * (share > 0.5), share, width


def _tabs_are_quoted(lines: list[str]) -> bool:
    """Spreadsheets and pandas quote a TSV's cells. GLUE and its like do not, and a quotation mark there is text."""
    if any(_BARE_QUOTE.search(line.rstrip(" \n")) for line in lines):
        return False
    quoted = [cells for _, cells in _Dialect("\t").rows(lines)]
    if quoted and isinstance(quoted[-1], csv.Error):
        return len(lines) > _QUOTING_LINES and "end of data" in str(quoted[-1]) and len(quoted) > _QUOTING_LINES / 100
    widths = {line.count("\t") for line in lines if line.strip()}
    return len(quoted) == len(lines) or len(widths) > 1 or widths == {0}


def _find_header(file: File, head: list[tuple[int, Cells]], asked: set[str], numbered: bool) -> int | None:
    """Rows above it are titles, which fill fewer cells than the table's own rows."""
    rows = [cells for _, cells in head]
    filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows]
    if not rows:
        return None
    if max(map(_used, rows)) == 1:
        for at, (cell, *_) in enumerate(rows[:_TITLE_ROWS]):
            if key(cell) in asked or key(cell) in (PLAIN_NAMES if at else KNOWN_NAMES):
                return at
        if len(rows) > 1 and NUMBER.fullmatch(rows[1][0].strip()):  # a column of printed vectors
            return None if NUMBER.fullmatch(rows[0][0].strip()) else 0
        if len(rows) > 1 and parsed_dictionary(rows[1][0]):
            return None if parsed_dictionary(rows[0][0]) else 0
        if numbered or has_words(rows[0][0]) or rows[0][0].rstrip().endswith((*_SENTENCE_END, "?")):
            return None
        raise NloError(
            f"It is not clear whether {file.shown} has a header. If its one column is named {rows[0][0]!r}, give that "
            "name with --column; if that is a sentence, give --column 1."
        )
    full = next(at for at, count in enumerate(filled) if count >= statistics.median_high(filled))
    if filled[full] == 1:
        full = next((at for at, count in enumerate(filled[:_TITLE_ROWS]) if count > 1), full)
    candidates = range(min(full, _TITLE_ROWS), -1, -1)
    return next((at for at in candidates if _is_header(rows[at], rows[at + 1 :], asked)), None)


def _is_header(row: Cells, below: list[Cells], asked: set[str]) -> bool:
    below = [cells for cells in below if cells != row]
    columns = [
        (key(cell), [key(cells[at]) for cells in below if at < len(cells) and cells[at].strip()])
        for at, cell in enumerate(row)
        if cell.strip()
    ]
    if any(name in asked | KNOWN_NAMES and name not in cells for name, cells in columns):
        return True
    if _numbers_its_columns(row):
        return True
    if len(row) < 2 or any(NUMBER.fullmatch(name) or name in cells for name, cells in columns):
        return False
    if any(name.endswith(_SENTENCE_END) and has_words(name) for name, _ in columns):
        return False
    over_numbers = any(mostly(bool(NUMBER.fullmatch(cell)) for cell in cells) for _, cells in columns)
    return over_numbers or not any(has_words(name) for name, _ in columns)


def _numbers_its_columns(row: Cells) -> bool:
    """Whether the row has a run of cells 0, 1, 2, as pandas names the columns of an array."""
    cells = [cell.strip() for cell in row]
    return any(cells[at : at + 3] == ["0", "1", "2"] for at in range(len(cells))) and len(set(cells)) == len(cells)
