"""What labelling tools put in their exports: rows that were turned down, and labels in places of their own."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from nlo_core.corpus.reading.table import Row, Table, has_path, key

_VERDICTS = {
    # The column's name, the values that turn a row down, and the others that the column may hold.
    "answer": ({"reject", "ignore"}, {"accept"}),  # Prodigy
    "was_cancelled": ({"true"}, {"false"}),  # Label Studio
    "status": ({"discarded"}, {"submitted", "draft", "pending", "completed", "validated", "default"}),  # Argilla
}
_LISTS_OF_LABELS = ("label", "labels", "cats", "accept")
"""Where doccano and Prodigy keep a row's list of labels."""
_LABEL_STUDIO = "annotations.result.value.choices"
_RASA_ENTITY = re.compile(r"\[([^\[\]]*)\](?:\([^()]*\)|\{[^{}]*\}|\[\s*\{[^\[\]]*\])")


def rejection(table: Table, label: str | None) -> tuple[list[str], Callable[[Row], bool]]:
    """The keys of the columns that hold a labeller's verdict, and a test of whether those turn a row down.

    A column that holds anything else, such as the answers to questions, has no verdicts. Nor has the column of labels.
    """
    columns = {
        name: refusals
        for name in map(key, table.names)
        for ending, (refusals, others) in _VERDICTS.items()
        if has_path(name, ending) and name != key(label or "")
        if (values := set().union(*(_values(row.get(name)) for row in table.head))) and values <= refusals | others
    }

    def rejected(row: Row) -> bool:
        return any((values := _values(row.get(name))) and values <= refusals for name, refusals in columns.items())

    return list(columns), rejected


def with_tools_labels(table: Table) -> Table:
    """The table, with the column in which a labelling tool keeps the labels as its own. Any other stays as it is."""
    names = {key(name): name for name in table.names}
    if "intent" in names and names.keys() & {"examples", "examples.text"}:
        return _by_example(table)
    if "intent" in names and has_path(table.path, "common_examples"):
        return replace(table, label=names["intent"])
    if _LABEL_STUDIO in names:
        return replace(table, label=names[_LABEL_STUDIO])
    verdicts, rejected = rejection(table, None)
    for name in filter(names.__contains__, _LISTS_OF_LABELS):
        cells = [row.get(name) for row in table.head if not rejected(row)]
        listed = all(isinstance(cell, list) and all(type(item) is str for item in cell) for cell in cells)
        single = sum(isinstance(cell, list) and len(cell) == 1 for cell in cells) > len(cells) / 2
        if (listed and single) or (name == "label" and "answer" in verdicts):
            return replace(table, label=names[name])
    return table


def _by_example(table: Table) -> Table:
    """Rasa's YAML, with a row for each example of an intent. Its synonyms, patterns and lookups have no intent."""

    def examples(row: Row) -> Iterator[Row]:
        block = row.get("examples") or row.get("examples.text") or []
        for line in (block if isinstance(block, list) else str(block).splitlines()) if row.get("intent") else []:
            yield {"text": _RASA_ENTITY.sub(r"\1", str(line).strip().removeprefix("- ")), "intent": row["intent"]}

    rows = ((number, example) for number, row in table.rows([]) for example in examples(row or {}))
    return replace(
        Table.of(f"{table.format}, examples of intents", ["text", "intent"], rows, table.unit), label="intent"
    )


def _values(cell: object) -> set[str]:
    return {str(item).strip().lower() for item in (cell if isinstance(cell, list) else [cell]) if item is not None} - {
        ""
    }
