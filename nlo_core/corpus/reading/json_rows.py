"""JSON Lines, and JSON files that hold a list of rows. Numbers are kept as they are written."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from nlo_core.corpus.reading.chats import turns
from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.table import Row, Table, choose_part, key
from nlo_core.errors import NloError

MAX_NESTING = 32
MAX_DOCUMENT_CHARACTERS = 200_000_000
"""A JSON file is parsed whole. JSON Lines are streamed."""

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)
_SPLIT_NAME = re.compile(r"train|val|dev|test", re.IGNORECASE)
_key = lru_cache(maxsize=4096)(key)


def is_json_lines(lines: Sequence[str]) -> bool:
    """Whether the first line is a whole object, and is not all that the file has."""
    filled = [line.strip() for line in lines if line.strip()]
    try:
        return len(filled) > 1 and filled[0].startswith("{") and isinstance(_DECODER.decode(filled[0]), dict)
    except (ValueError, RecursionError):
        return False


def read_json_lines(file: File, lines: Iterable[str]) -> Table:
    values = ((number, _parse(file, line, number)) for number, line in enumerate(lines, 1))
    return _table(file, "JSON Lines", values, "Line")


def read_json(file: File, lines: Iterable[str], options: ReadOptions) -> Table:
    text = ""
    for line in lines:
        text += line
        if max(len(text), file.size) > MAX_DOCUMENT_CHARACTERS:
            raise NloError(
                f"{file.shown} is over the limit of {MAX_DOCUMENT_CHARACTERS:,} characters for one JSON value. Save it "
                "as JSON Lines (.jsonl), which have no limit."
            )
    whole = _parse(file, text, 1)
    if (captions := _senticap(whole)) is not None:
        table = _table(file, "SentiCap JSON", enumerate(captions, 1), "Caption")
        return replace(table, label="sentiment", classes={"sentiment": {"0": "negative", "1": "positive"}})
    if splits := _splits(whole, asked=bool(file.part or options.split)):
        name = choose_part(file, splits, options.split, "split")
        return _table(file, f"JSON, split {name!r}", enumerate(_rows(whole[name]), 1), "Row")
    return _table(file, "JSON", enumerate(_rows(whole), 1), "Row")


def _parse(file: File, text: str, line: int) -> Any:
    try:
        return _DECODER.decode(text) if text.strip(" \t\n\x1a\xa0") else None
    except json.JSONDecodeError as error:
        line += text.count("\n", 0, min(error.pos, len(text.rstrip())))
        raise file.error(f"Line {line:,}", f"is not valid JSON ({error.msg.removesuffix(' at')})") from error
    except RecursionError as error:
        raise _too_deep(file, f"Line {line:,}") from error


def _senticap(whole: Any) -> list[Any] | None:
    try:
        captions = [caption for image in whole["images"] for caption in image["sentences"]]
        return captions if all("raw" in caption and "sentiment" in caption for caption in captions) else None
    except (KeyError, TypeError):
        return None


def _splits(whole: Any, asked: bool) -> list[str]:
    """The keys of an object that holds several lists of rows, and not a list for each column."""
    lists = {name: value for name, value in whole.items() if isinstance(value, list)} if isinstance(whole, dict) else {}
    nested = all(isinstance(row, list | dict) for rows in lists.values() for row in rows[:1])
    named = all(_SPLIT_NAME.search(name) for name in lists)
    return list(lists) if asked or (len(lists) > 1 and (nested or named)) else []


def _rows(whole: Any) -> list[Any]:
    """A list of rows; or an object with one such list, or with a list for each column; or one row."""
    if not isinstance(whole, dict):
        return whole if isinstance(whole, list) else [whole]
    if all(isinstance(column, dict) and all(map(str.isdecimal, column)) for column in whole.values()):
        whole = {name: list(column.values()) for name, column in whole.items()}  # as pandas writes a table
    lists = [value for value in whole.values() if isinstance(value, list)]
    if len(lists) == 1:
        return lists[0]
    if len(lists) == len(whole) and len({len(value) for value in lists}) == 1:
        return [dict(zip(whole, cells, strict=True)) for cells in zip(*lists, strict=True)]
    return [whole]


def _table(file: File, format: str, values: Iterable[tuple[int, Any]], unit: str) -> Table:
    names: list[str] = []
    seen: set[str] = set()

    def flatten(value: dict[str, Any], prefix: str, depth: int, number: int) -> Row:
        if depth > MAX_NESTING:
            raise _too_deep(file, f"{unit} {number:,}")
        row: dict[str, object] = {}
        for name, cell in value.items():
            if isinstance(cell, dict):
                row |= flatten(cell, f"{prefix}{name}.", depth + 1, number)
                continue
            row[found := _key(prefix + name)] = cell
            if found not in seen and number <= 100_000:
                seen.add(found)
                names.append(prefix + name)
        return row

    def rows() -> Iterator[tuple[int, Row]]:
        for number, value in values:
            if isinstance(value, list):
                value = {"messages": value} if turns(value) else {str(at): cell for at, cell in enumerate(value, 1)}
            yield (
                number,
                {} if value is None else flatten(value if isinstance(value, dict) else {"text": value}, "", 1, number),
            )

    return Table.of(format, names, rows(), unit)


def _too_deep(file: File, place: str) -> NloError:
    return file.error(place, f"is nested past the limit of {MAX_NESTING} levels")
