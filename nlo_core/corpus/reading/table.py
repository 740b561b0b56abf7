"""What the readers of CSV, JSON and Parquet have in common."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import pyarrow as pa

from nlo_core.corpus.reading.files import File
from nlo_core.corpus.text import clean
from nlo_core.errors import NloError

HEAD_ROWS = 1000
"""Rows that are looked at to choose columns."""

Row = Mapping[str, object]
"""One row of a table: its cells, by the `key` of their column's name."""


def key(name: str) -> str:
    """Column names match whatever their case and stray spaces."""
    return clean(name).casefold()


@dataclass(frozen=True)
class Table:
    format: str
    names: list[str]
    """Nested fields are joined with dots, and columns with no name have their number."""
    head: list[Row]
    rows: Callable[[list[str]], Iterator[tuple[int, Row | None]]]
    """Numbered rows that have at least the cells with these keys; `None` for a title or a repeated header."""
    unit: str = "Line"
    """What the rows' numbers count."""
    classes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For a column's key, the names of its numbered labels. An empty name is no label."""
    label: str | None = None
    """The column that this format always has its labels in."""
    warnings: list[str] = field(default_factory=list)
    """What the user should know of it. Reading its rows may add more."""
    strings: Mapping[str, Callable[[], Iterator[pa.Array]]] = field(default_factory=dict)
    """The columns of text that can be read in batches, with no need of `rows`, by `key`."""
    text: str | None = None
    """The column that this format has its sentences in, unless the user names another."""
    path: str = ""
    """Where in a JSON or YAML document the rows are, with dots between the keys."""
    typed: bool = True
    """Whether a cell is known to be a number or a string. In a CSV file both look alike."""

    @classmethod
    def of(cls, format: str, names: list[str], rows: Iterable[tuple[int, Row | None]], unit: str = "Line") -> Self:
        """Make a table from rows that can be read only once. `names` may grow while the first are read."""
        ahead, whole = itertools.tee(rows)
        head = [row for _, row in itertools.islice(ahead, HEAD_ROWS) if row]
        return cls(format, list(names), head, lambda _: whole, unit)


class Number(str):
    """A number in JSON, as it is written there."""


def has_path(name: str, path: str) -> bool:
    """Whether `path` is the dotted `name`, or its last parts: `text` and `payload.text` both pick `a.payload.text`."""
    return f".{key(name)}".endswith(f".{key(path)}")


def choose_part(file: File, names: Sequence[str], asked: str | None, noun: str) -> str:
    """Choose one of a file's splits or sheets: the one that its address names, or else that `--split` does."""
    asked = file.part or asked
    found = [name for name in names if asked is None or key(name) == key(asked)]
    found = found or [name for name in names if has_path(name, asked or "")]
    if len(found) == 1:
        return found[0]
    problem = f"has {len(names)} {noun}s" if asked is None else f"has no {noun} {asked!r}"
    listed = ", ".join(repr(name[:60]) for name in names[:30])
    raise NloError(f"{file.shown} {problem}. Choose with --split NAME, or as FILE/NAME, from: {listed}.")
