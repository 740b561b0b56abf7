"""JSON Lines, JSON and YAML, as tables. Numbers are kept as they are written."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from nlo_core.corpus.reading.chats import turns
from nlo_core.corpus.reading.columns import KNOWN_NAMES, has_words, mostly
from nlo_core.corpus.reading.documents import MAX_NESTING, is_vector, tables_in
from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.table import Number, Row, Table, choose_part, key
from nlo_core.errors import NloError

MAX_DOCUMENT_CHARACTERS = 200_000_000
"""A JSON file is parsed whole. JSON Lines are streamed."""
MAX_YAML_CHARACTERS = 20_000_000

_DECODER = json.JSONDecoder(parse_int=Number, parse_float=Number, parse_constant=lambda _: None)
_JSON_NUMBER = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d+)?")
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


def parse_json(file: File, lines: Iterable[str], limit: int = MAX_DOCUMENT_CHARACTERS) -> Any:
    return _parse(file, _whole(file, lines, limit), 1)


def parse_yaml(file: File, lines: Iterable[str]) -> Any:
    """Every scalar stays the text that was typed, so that a label such as `no` is not taken for false."""
    import yaml  # a served model may lack it

    text, loader = _whole(file, lines, MAX_YAML_CHARACTERS), yaml.BaseLoader
    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text, loader)):
            raise NloError(f"{file.shown} has YAML aliases, which nlo does not expand. Save it as JSON.")
        return _with_numbers(yaml.load(text, loader))
    except yaml.YAMLError as error:
        raise NloError(f"{file.shown} is not valid YAML ({' '.join(str(error).split())[:200]}).") from error
    except RecursionError as error:
        raise _too_deep(file, "A value") from error


def tables_of(file: File, format: str, document: Any) -> dict[str, Table]:
    """Each table of a parsed document, by its path. A document with none is a single row."""
    found = tables_in(document) or {"": [document]}
    return {path: replace(_table(file, format, enumerate(rows, 1), "Row"), path=path) for path, rows in found.items()}


def table_of_sentences(file: File, format: str, document: Any, options: ReadOptions) -> Table:
    """The document's one table that has sentences, or the one that `--split` or the path in a column's name picks."""
    if (captions := _senticap(document)) is not None:
        table = _table(file, "SentiCap JSON", enumerate(captions, 1), "Caption")
        return replace(table, label="sentiment", classes={"sentiment": {"0": "negative", "1": "positive"}})
    tables = tables_of(file, format, document)
    paths = list(tables)
    if not (file.part or options.split):
        named = [path for path in paths for name in options.columns if f"{key(name)}.".startswith(f"{key(path)}.")]
        paths = list(dict.fromkeys(named)) or [path for path in paths if _has_sentences(tables[path])] or paths
        if len(paths) == 1:
            return tables[paths[0]]
    path = choose_part(file, paths, options.split, "split")
    return replace(tables[path], format=f"{format}, split {path!r}")


def _has_sentences(table: Table) -> bool:
    def wordy(cell: object) -> bool:
        return any(map(has_words, cell)) if isinstance(cell, list) else has_words(cell)

    named = KNOWN_NAMES - {"text"}  # which is also what the items of any plain list are called
    return any(name in named or mostly(wordy(row.get(name)) for row in table.head) for name in map(key, table.names))


def _whole(file: File, lines: Iterable[str], limit: int) -> str:
    kept, size = [], 0
    for line in lines:
        kept.append(line)
        if max(size := size + len(line), file.size) > limit:
            raise NloError(
                f"{file.shown} is over the limit of {limit:,} characters for one document. Save it as JSON Lines "
                "(.jsonl), which have no limit."
            )
    return "".join(kept)


def _parse(file: File, text: str, line: int) -> Any:
    try:
        return _DECODER.decode(text) if text.strip(" \t\n\x1a\xa0") else None
    except json.JSONDecodeError as error:
        line += text.count("\n", 0, min(error.pos, len(text.rstrip())))
        raise file.error(f"Line {line:,}", f"is not valid JSON ({error.msg.removesuffix(' at')})") from error
    except RecursionError as error:
        raise _too_deep(file, f"Line {line:,}") from error


def _with_numbers(value: Any) -> Any:
    """YAML's value with each scalar that JSON would take for a number marked as one."""
    if isinstance(value, dict):
        return {name: _with_numbers(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [_with_numbers(inner) for inner in value]
    return Number(value) if value and _JSON_NUMBER.fullmatch(value) else value


def _senticap(whole: Any) -> list[Any] | None:
    try:
        captions = [caption for image in whole["images"] for caption in image["sentences"]]
        return captions if all("raw" in caption and "sentiment" in caption for caption in captions) else None
    except (KeyError, TypeError):
        return None


def _table(file: File, format: str, values: Iterable[tuple[int, Any]], unit: str) -> Table:
    names: list[str] = []
    seen: set[str] = set()

    def flatten(value: dict[str, Any], prefix: str, depth: int, number: int) -> dict[str, Any]:
        """The cells by their paths. A path through a list of objects has a list of what each of those holds there."""
        if depth > MAX_NESTING:
            raise _too_deep(file, f"{unit} {number:,}")
        row: dict[str, Any] = {}
        for name, cell in value.items():
            if isinstance(cell, dict):
                row |= flatten(cell, f"{prefix}{name}.", depth + 1, number)
                continue
            row[found := _key(prefix + name)] = cell
            if isinstance(cell, list) and cell and all(isinstance(item, dict) for item in cell) and not turns(cell):
                del row[found]
                for item in cell:
                    for path, inner in flatten(item, f"{prefix}{name}.", depth + 1, number).items():
                        items = inner if isinstance(inner, list) and not is_vector(inner) else [inner]
                        row[path] = [*row[path], *items] if isinstance(row.get(path), list) else items
            elif found not in seen and number <= 100_000:
                seen.add(found)
                names.append(prefix + name)
        return row

    def rows() -> Iterator[tuple[int, Row]]:
        for number, value in values:
            if is_vector(value) and all(isinstance(item, Number | None) for item in value):
                value = {"vector": value}
            elif isinstance(value, list):
                value = {"messages": value} if turns(value) else {str(at): cell for at, cell in enumerate(value, 1)}
            yield (
                number,
                {} if value is None else flatten(value if isinstance(value, dict) else {"text": value}, "", 1, number),
            )

    return Table.of(format, names, rows(), unit)


def _too_deep(file: File, place: str) -> NloError:
    return file.error(place, f"is nested past the limit of {MAX_NESTING} levels")
