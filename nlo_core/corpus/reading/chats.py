"""Conversations: a table with a column of turns, as OpenAI's `messages` and ShareGPT's `conversations` are."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.table import Row, Table, key
from nlo_core.errors import NloError

_ROLE_KEYS, _TEXT_KEYS = ("role", "from", "speaker", "author"), ("content", "value", "text", "utterance")
_SAME_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "developer": "system", "function": "tool"}
_NOT_SPEECH = ("system", "tool")


def turns(cell: object) -> list[tuple[str, str]]:
    """The role and text of each turn of a conversation. Empty if the cell is no conversation."""
    found = []
    for turn in cell if isinstance(cell, list) else []:
        if not isinstance(turn, dict) or not isinstance(role := _first(turn, _ROLE_KEYS), str):
            return []
        content = _first(turn, _TEXT_KEYS)
        parts = content if isinstance(content, list) else [content]  # text beside pictures comes in parts
        texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
        found.append((_role(role), " ".join(text for text in texts if isinstance(text, str))))
    return found if any(text for _, text in found) else []


def by_turn(file: File, table: Table, options: ReadOptions) -> Table:
    """The table with a row for each turn, whose `text` and `role` join the other columns.

    Any other table stays as it is.
    """
    column = next((key(name) for name in table.names if any(turns(row.get(key(name))) for row in table.head)), None)
    if column is None or {key(name) for name in options.columns} - {column, "text", "content"}:
        return table
    roles = {role for row in table.head for role, _ in turns(row.get(column))}
    wanted = options.role and _role(options.role)
    if wanted and wanted not in roles:
        raise NloError(f"{file.shown} has no turn with the role {options.role!r}. It has {', '.join(sorted(roles))}.")

    def spread(row: Row) -> Iterator[Row]:
        for role, text in turns(row.get(column)) or [(wanted or "", "")]:
            if role == wanted if wanted else role not in _NOT_SPEECH:
                yield {**row, "role": role} | dict.fromkeys((column, "text", "content"), text)

    def rows(keys: list[str]) -> Iterator[tuple[int, Row | None]]:
        return ((number, turn) for number, row in table.rows([*keys, column]) for turn in spread(row or {}))

    names = [*(name for name in table.names if key(name) not in ("text", "role", "content")), "text", "content", "role"]
    kept = [wanted] if wanted else sorted(roles - {*_NOT_SPEECH})
    note = [f"{file.shown} has turns by {' and '.join(kept)}. Keep one with --role."] * (len(kept) > 1)
    head = [turn for row in table.head for turn in spread(row)]
    described = f"{table.format}, turns by {' and '.join(kept)}"
    warnings = table.warnings + note
    return replace(table, format=described, names=names, head=head, rows=rows, warnings=warnings, strings={})


def _first(turn: dict[str, Any], keys: tuple[str, ...]) -> Any:
    return next((turn[name] for name in keys if turn.get(name) is not None), None)


def _role(name: str) -> str:
    return _SAME_ROLES.get(key(name), key(name))
