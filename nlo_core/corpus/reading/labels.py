"""Labels: their one spelling, cells that hold several, and the labels that files' names give."""

import json
import re
from collections.abc import Callable, Sequence, Set
from functools import lru_cache
from typing import Any

from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.table import Number
from nlo_core.corpus.text import clean
from nlo_core.errors import NloError

MAX_LABELS = 1000

TypedLabel = str | int | float | bool
"""A label as the user's file has it."""

_WHOLE = re.compile(r"(-?\d+)\.0+")
_BRACKETED = re.compile(r"""\[\s*((?:'[^']*'|"[^"]*"|-?\d+)(?:\s*,?\s*(?:'[^']*'|"[^"]*"|-?\d+))*+)?\s*\]""")
_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|(-?\d+)""")
_SEPARATOR = re.compile(r"(?<=[^\s#|;,+])\s*[#|;,+]\s*(?=[^\s#|;,+])")
_POLAR = [{".0", ".1"}, {".neg", ".pos"}, {".negative", ".positive"}]
_SENTIMENTS = {".0": "negative", ".1": "positive"}


@lru_cache(maxsize=4 * MAX_LABELS)
def spell(label: str) -> str:
    """A label's spelling in lower case. `1.0` is `1`, as pandas writes that for a column with an empty cell."""
    label = clean(label).lower()
    return match[1] if (match := _WHOLE.fullmatch(label)) else label


def as_typed(cell: Any) -> Any:
    """The cell as a value for a new row of the same file: a number as a number, and text without stray spaces."""
    if isinstance(cell, Number):
        cell = json.loads(cell)
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    if isinstance(cell, list):
        return [*map(as_typed, cell)]
    return (
        cell
        if isinstance(cell, int | float | None)
        else clean(cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell))
    )


def listed_labels(cell: object) -> list[object]:
    """The labels of a cell that holds a list, or a list as Python or NumPy prints one. Any other cell holds one."""
    if isinstance(cell, str) and cell.startswith("[") and (match := _BRACKETED.fullmatch(cell.strip())):
        cell = ["".join(groups) for groups in _ITEM.findall(match[1] or "")]
    if not isinstance(cell, list):
        return [cell]
    return list({spell(str(item)): item for item in cell}.values())


def has_separator(label: str) -> bool:
    return bool(_SEPARATOR.search(label))


def is_joined(label: str, known: Set[str]) -> bool:
    """Whether a spelled label is several labels with a separator between them, as in `cancel#damage`.

    `Food, drink` and `FOOD#QUALITY` are labels of their own. So a separator counts only if every part is among the
    `known` labels, or if one is and the separator is no comma.
    """
    parts = _SEPARATOR.split(label)
    if len(parts) < 2:
        return False
    found = [part in known for part in parts]
    return all(found) or (any(found) and "," not in label)


def _by_suffix(file: File) -> str:
    sentiment = file.path.name.lower().startswith("sentiment")  # the Yelp and Amazon sets
    return _SENTIMENTS.get(file.suffix, file.suffix[1:]) if sentiment else file.suffix[1:]


_BY_NAME: dict[str, Callable[[File], str]] = {
    "@file": lambda file: file.path.stem,
    "@folder": lambda file: file.path.parent.name,
    "@suffix": _by_suffix,
    "@none": lambda file: "",
}


def file_labels(files: Sequence[File], label_column: str | None) -> list[str | None]:
    """The label that each file's name gives to all of its sentences, as the name has it."""
    if label_column is None and {file.suffix for file in files} in _POLAR:
        label_column = "@suffix"
    if label_column is None or not label_column.startswith("@"):
        return [None] * len(files)
    if label_column not in _BY_NAME:
        raise NloError(f"--label-column takes a column, or one of {', '.join(_BY_NAME)}; got {label_column}.")
    labels = [clean(_BY_NAME[label_column](file)) or None for file in files]
    if None in labels and label_column != "@none":
        raise NloError(f"The name of {files[labels.index(None)].shown} gives no label for {label_column}.")
    return labels
