"""Vectors in a table: CSV, JSON or YAML. A `ValueError` says what is wrong, to follow the file's name."""

import base64
import binascii
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from nlo_core.corpus.reading import json_rows
from nlo_core.corpus.reading.columns import KNOWN_NAMES, LABEL_NAMES, has_words, id_columns, mostly
from nlo_core.corpus.reading.delimited import read_delimited
from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.table import Row, Table, has_path, key
from nlo_core.corpus.text import clean

SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".yaml", ".yml")
_MAX_JSON_CHARACTERS = 10**9
_ROWS_AT_ONCE, _HEAD_LINES = 4096, 50
_LIST = re.compile(r"\s*(?:\w+\()?[\[({]+([^\[\]]*?)[\])}]+(?:, *dtype=[\w.]+)?\)?\s*")
"""Matches a list of numbers as Python, NumPy, PyTorch and PostgreSQL print one."""
_WRAPPED = re.compile(r"np\.float\d+\(|\)")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{20,}={0,2}")
_LARGEST_DECODED = 1e4
"""Text that only looks like base64, such as a hash, decodes to floats of every magnitude."""
_NUMBER = re.compile(r"\s*[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")
_NUMBERED = re.compile(r"(.*?)\d+")
_QUOTED = re.compile(r'"[^"]*("|$)|\[.*')


@dataclass
class Companions:
    """What a file holds beside its vectors. Each column has an entry for each vector."""

    ids: dict[str, list[str]] = field(default_factory=dict)
    texts: dict[str, list[str]] = field(default_factory=dict)
    failed: int = 0
    """How many rows of a batch job's output hold an error in place of a vector."""

    @classmethod
    def of(cls, table: Table) -> "Companions":
        """With an empty list for each of the table's columns of ids and of text."""
        ids = id_columns(table.names)
        names = [name for name in table.names if not _is_error(key(name))]
        wordy = (name for name in names if mostly(has_words(row.get(key(name))) for row in table.head))
        known = (name for name in names if key(name).rpartition(".")[2] in KNOWN_NAMES)
        texts = (name for name in (*known, *wordy) if not any(_vectors_in(row.get(key(name))) for row in table.head))
        return cls({name: [] for name in ids}, {name: [] for name in texts if name not in ids})

    @property
    def keys(self) -> list[str]:
        return [key(name) for name in (*self.ids, *self.texts)]

    def extend(self, other: "Companions", before: int, count: int) -> None:
        """Add the `count` rows of the next shard to the `before` that are here. The first shard decides the columns."""
        for own, theirs in ((self.ids, other.ids), (self.texts, other.texts)):
            for name in own if before else theirs:
                own.setdefault(name, []).extend(theirs.get(name, [""] * count))

    def add(self, row: Row, place: int = 0, count: int = 1) -> None:
        """Add the cells for the vector at `place` among the `count` that the row has."""
        for name, column in (self.ids | self.texts).items():
            cell = row.get(key(name))
            if isinstance(cell, list):
                cell = cell[place] if len(cell) == count else None
            column.append("" if cell is None else clean(str(cell)))


def widths_in(tables: Iterable[Table]) -> Iterator[int]:
    """The widths of whatever the tables' first rows hold that could be vectors."""
    for table in tables:
        for name in _vector_columns(table):
            yield max(len(vector) for row in table.head[:20] for vector in _vectors_in(row.get(key(name))))
        yield len(dimension_columns(table))


def read_vector_table(file: File, column: str | None) -> tuple[Iterator[np.ndarray], Companions]:
    """Blocks of the file's vectors, and their companions, which are complete once the blocks have been read."""
    tables = tables_of(file)
    places = [(table, name) for table in tables for name in _vector_columns(table)]
    paths = [".".join(filter(None, (table.path, name))) for table, name in places]
    chosen = [at for at, path in enumerate(paths) if column is None or key(path) == key(column)]
    chosen = chosen or [at for at, path in enumerate(paths) if has_path(path, column or "")]
    if len(chosen) == 1:
        table, name = places[chosen[0]]
        companions = Companions.of(table)
        return _blocks(_from_cells(table, key(name), companions)), companions
    if places or column:
        raise ValueError(f"name its column of vectors with --vector-column, one of: {', '.join(paths) or '(none)'}")
    if not (found := [(table, names) for table in tables if (names := dimension_columns(table))]):
        if not any(table.head for table in tables):
            raise ValueError("it is empty")
        cells = (cell for table in tables for row in table.head for cell in row.values())
        if any(isinstance(cell, str) and re.search(r"[\d.,]\s+\.\.\.,?\s+-?\d", cell) for cell in cells):
            raise ValueError("its vectors were cut short with '...' when they were printed. Save them with numpy.save")
        raise ValueError("it has neither lists of numbers nor a column of numbers for each dimension")
    table, names = found[0]
    companions = Companions.of(table)
    return _blocks(_from_columns(table, names, companions)), companions


def tables_of(file: File) -> list[Table]:
    lines = file.lines(None, _MAX_JSON_CHARACTERS)
    head = list(itertools.islice(lines, _HEAD_LINES))
    lines = itertools.chain(head, lines)
    if file.suffix in (".yaml", ".yml"):
        return list(json_rows.tables_of(file, "YAML", json_rows.parse_yaml(file, lines)).values())
    if file.suffix in (".jsonl", ".ndjson") or json_rows.is_json_lines(head):
        return [json_rows.read_json_lines(file, lines)]
    if file.suffix == ".json":
        return list(json_rows.tables_of(file, "JSON", json_rows.parse_json(file, lines, _MAX_JSON_CHARACTERS)).values())
    filled = [line for line in head if line.strip(" \t\n,;")]
    if filled and _vectors_in(filled[0]) and mostly(bool(_vectors_in(line)) for line in filled):  # printed lists alone
        rows = ({"vector": line} if line.strip() else {} for line in lines)
        return [Table.of("lists", ["vector"], enumerate(rows, 1))]
    # Commas come last, because they may be decimal commas.
    bare = [_QUOTED.sub("", line).strip() for line in filled]
    separator = next((each for each in "\t;|" if mostly(each in line for line in bare)), None)
    if separator is None and mostly(
        " " in line and all(map(_NUMBER.fullmatch, line.split())) and ", " not in line for line in bare
    ):
        separator, lines = "\t", ("\t".join(line.split()) + "\n" for line in lines if not line.startswith("#"))
    return [read_delimited(file, lines, ReadOptions(columns=("1",)), separator)]  # a lone column needs no name


def _vector_columns(table: Table) -> list[str]:
    """The columns that hold vectors. Lists of whole numbers, such as token ids, count only if there are no others."""
    found = {}
    for name in table.names:
        cells = [cell for row in table.head[:20] if (cell := row.get(key(name))) not in (None, "", [])]
        vectors = [each for cell in cells for each in _vectors_in(cell) if len(each) > 1]
        if 2 * len(vectors) > len(cells) and not id_columns([name]):
            found[name] = any((each != each.round()).any() for each in vectors)
    return [name for name, has_fractions in found.items() if has_fractions] or list(found)


def dimension_columns(table: Table) -> list[str]:
    """The keys of the columns that hold a dimension each. Where those are numbered, a column of counts is none."""
    others = {*map(key, id_columns(table.names)), *LABEL_NAMES}
    names = [
        name
        for name in map(key, table.names)
        if name not in others and mostly(bool(_NUMBER.fullmatch(str(row.get(name)))) for row in table.head[:20] if row)
    ]
    stems = Counter(map(_stem, names))
    stem = max(stems, key=lambda each: stems[each] * (each is not None), default=None)
    if stem is None or stems[stem] < 2:
        return names if len(names) > 1 else []
    for name in names:
        if _stem(name) != stem and not all(
            str(row.get(name)).lstrip("-").isdecimal() for row in table.head[:20] if row
        ):
            raise ValueError(
                f"its column {name!r} has fractions, but is not numbered as the others are. Remove or rename it"
            )
    return [
        name
        for name in dict.fromkeys(map(key, table.names))
        if _stem(name) == stem and (stem or name in names or not _is_text(table, name))
    ]


def _stem(name: str) -> str | None:
    """What stands before the number in a numbered column's name."""
    return match[1] if (match := _NUMBERED.fullmatch(name)) else None


def _is_text(table: Table, name: str) -> bool:
    return not any(re.fullmatch(r"[\W\deE]*\d[\W\deE]*", str(row.get(name))) for row in table.head[:20])


def _is_error(column: str) -> bool:
    return "error" in column.split(".")


def _from_cells(table: Table, name: str, companions: Companions) -> Iterator[tuple[str, np.ndarray]]:
    for number, row in table.rows([name, *companions.keys]):
        if not row or not any(row.values()):
            continue
        vectors = _vectors_in(row.get(name))
        if not vectors and any(cell and _is_error(column) for column, cell in row.items()):
            companions.failed += 1
        elif not vectors:
            raise ValueError(f"{table.unit.lower()} {number:,} does not have numbers in {name!r}")
        for place, vector in enumerate(vectors):
            companions.add(row, place, len(vectors))
            yield f"{table.unit.lower()} {number:,}", vector


def _from_columns(table: Table, names: Sequence[str], companions: Companions) -> Iterator[tuple[str, np.ndarray]]:
    for number, row in table.rows([*names, *companions.keys]):
        if not row or not any(str(cell).strip(" \xa0\x1a") for cell in row.values()):
            continue
        cells, place = [str(row.get(name)) for name in names], f"{table.unit.lower()} {number:,}"
        try:
            vector = np.array("\t".join(cells).replace(",", ".").replace("\u2212", "-").split("\t"), np.float64)
        except ValueError:
            name, cell = next(
                (name, cell) for name, cell in zip(names, cells, strict=True) if not _NUMBER.fullmatch(cell)
            )
            raise ValueError(f"{place} has {cell[:40]!r} in column {name!r}, where there should be a number") from None
        companions.add(row)
        yield place, vector


def _blocks(placed: Iterable[tuple[str, np.ndarray]]) -> Iterator[np.ndarray]:
    vectors, width = [], None
    for place, vector in placed:
        if len(vector) != (width := width or len(vector)):
            raise ValueError(f"{place} has {len(vector)} values, and the first vector has {width}")
        vectors.append(vector)
        if len(vectors) == _ROWS_AT_ONCE:
            yield np.stack(vectors)
            vectors = []
    if vectors:
        yield np.stack(vectors)


def _vectors_in(cell: object) -> list[np.ndarray]:
    """The vectors of a cell that holds a list of numbers, its printed form, its base64 form, or a list of those."""
    if isinstance(cell, str) and _BASE64.fullmatch(cell):
        return _from_base64(cell)
    if isinstance(cell, str) and (match := _LIST.fullmatch(cell)):
        cell = _WRAPPED.sub("", match[1]).replace(",", " ").split()
    if not isinstance(cell, list) or not cell:
        return []
    if isinstance(cell[0], list) or (type(cell[0]) is str and _BASE64.fullmatch(cell[0])):
        return [vector for inner in cell for vector in _vectors_in(inner)]
    try:
        vector = np.array(cell, np.float64)
    except (TypeError, ValueError):
        return []
    return [vector] if vector.ndim == 1 else []


def _from_base64(cell: str) -> list[np.ndarray]:
    """Services send little-endian float32."""
    try:
        vector = np.frombuffer(base64.b64decode(cell), "<f4")
    except (binascii.Error, ValueError):
        return []
    with np.errstate(invalid="ignore"):
        return [vector] if 1 / _LARGEST_DECODED < np.abs(vector).max() < _LARGEST_DECODED else []
