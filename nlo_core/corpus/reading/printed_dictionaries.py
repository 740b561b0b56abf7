"""Cells that hold a printed dictionary, which is how pandas saves the hub's `translation` column as CSV."""

import ast
from collections.abc import Iterable, Iterator
from dataclasses import replace

from nlo_core.corpus.reading.columns import mostly
from nlo_core.corpus.reading.table import Row, Table, key


def with_printed_dictionaries(table: Table) -> Table:
    """The table with a column for each key of such a cell, named as JSON's nested fields are: `translation.en`."""
    if table.typed:
        return table
    nested = [name for name in table.names if mostly(bool(parsed_dictionary(row.get(key(name)))) for row in table.head)]
    if not nested:
        return table

    def expanded(row: Row) -> Row:
        fields = (
            (f"{name}.{field}", value)
            for name in nested
            for field, value in parsed_dictionary(row.get(key(name))).items()
        )
        return {**row, **{key(name): value for name, value in fields}}

    def rows(needed: list[str]) -> Iterator[tuple[int, Row | None]]:
        return ((number, row and expanded(row)) for number, row in table.rows([*needed, *map(key, nested)]))

    def columns_of(name: str) -> Iterable[str]:
        if name not in nested:
            return [name]
        return dict.fromkeys(f"{name}.{field}" for row in table.head for field in parsed_dictionary(row.get(key(name))))

    names = [column for name in table.names for column in columns_of(name)]
    return replace(table, names=names, head=[*map(expanded, table.head)], rows=rows)


def parsed_dictionary(cell: object) -> dict[str, str]:
    """The cell's dictionary, if it prints one of strings. Otherwise an empty one."""
    if not (isinstance(cell, str) and cell.startswith(("{'", '{"'))):
        return {}
    try:
        value = ast.literal_eval(cell)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return {}
    return value if isinstance(value, dict) and all(isinstance(item, str) for item in value.values()) else {}
