"""The one rule that finds the tables in a JSON or YAML document, whichever program wrote it.

A table is a list, an object of parallel lists, or an object whose keys are the ids of its rows. Any other object is
searched for those. A table's path is the keys that lead to it, with dots between them.
"""

import re
from collections.abc import Iterator
from typing import Any

from nlo_core.corpus.reading.table import Number

MAX_NESTING = 32
_SPLIT_NAME = re.compile(r"train|val|dev|test", re.IGNORECASE)
_LEAST_KEYED_TEXTS = 20
"""An object with so many strings and nothing else is a table of texts by id. One with fewer is a single row."""


def tables_in(document: Any) -> dict[str, list[Any]]:
    """The rows of each table, by its path."""
    return dict(_tables(document, []))


def is_vector(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Number) and isinstance(value[-1], Number)


def _tables(value: Any, path: list[str]) -> Iterator[tuple[str, list[Any]]]:
    if isinstance(value, list) and value:
        yield ".".join(path), [value] if is_vector(value) else value
    elif isinstance(value, dict) and len(path) < MAX_NESTING:
        if rows := _from_columns(value) or _from_ids(value):
            yield ".".join(path), rows
        elif any(map(is_vector, value.values())):
            yield ".".join(path), [value]
        else:
            for name, inner in value.items():
                yield from _tables(inner, [*path, name])


def _from_columns(value: dict[str, Any]) -> list[Any] | None:
    """The rows of an object that has a list for each column. A list of another length describes the whole table."""
    if all(isinstance(column, dict) and all(map(str.isdecimal, column)) for column in value.values()):
        # This is how pandas writes a table.
        value = {"index": list(next(iter(value.values()), []))} | {name: [*own.values()] for name, own in value.items()}
    elif _from_ids(value):
        return None
    lists = {name: column for name, column in value.items() if isinstance(column, list) and column}
    lengths = [len(column) for column in lists.values()]
    columns = {name: column for name, column in lists.items() if len(column) == max(lengths, key=lengths.count)}
    are_splits = all(map(_SPLIT_NAME.search, columns))
    if len(columns) < 2 or are_splits or all(isinstance(column[0], list | dict) for column in columns.values()):
        return None
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _from_ids(value: dict[str, Any]) -> list[Any] | None:
    """The rows of an object that has a record, a vector or a text under each id."""
    rows = list(value.values())
    if len(rows) < 2:
        return None
    if all(map(is_vector, rows)) and len({len(row) for row in rows}) == 1:
        return [{"id": name, "vector": row} for name, row in value.items()]
    if len(rows) >= _LEAST_KEYED_TEXTS and all(type(row) is str for row in rows):
        return [{"id": name, "text": row} for name, row in value.items()]
    alike = all(isinstance(row, dict) and row.keys() & rows[0].keys() for row in rows)
    if alike and not all(map(_SPLIT_NAME.search, value)):
        return [{"id": name} | row for name, row in value.items()]
    return None
