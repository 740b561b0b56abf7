"""Labels: their one spelling, and those that files' names give."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from nlo_core.corpus.reading.files import File
from nlo_core.corpus.text import clean
from nlo_core.errors import NloError

MAX_LABELS = 1000

_WHOLE = re.compile(r"(-?\d+)\.0+")
_POLAR = [{".0", ".1"}, {".neg", ".pos"}, {".negative", ".positive"}]
_SENTIMENTS = {".0": "negative", ".1": "positive"}


@lru_cache(maxsize=4 * MAX_LABELS)
def spell(label: str) -> str:
    """A label's spelling in lower case. `1.0` is `1`, as pandas writes that for a column with an empty cell."""
    label = clean(label).lower()
    return match[1] if (match := _WHOLE.fullmatch(label)) else label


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
    """The label that each file's name gives to all of its sentences."""
    if label_column is None and {file.suffix for file in files} in _POLAR:
        label_column = "@suffix"
    if label_column is None or not label_column.startswith("@"):
        return [None] * len(files)
    if label_column not in _BY_NAME:
        raise NloError(f"--label-column takes a column, or one of {', '.join(_BY_NAME)}; got {label_column}.")
    labels = [spell(_BY_NAME[label_column](file)) or None for file in files]
    if None in labels and label_column != "@none":
        raise NloError(f"The name of {files[labels.index(None)].shown} gives no label for {label_column}.")
    return labels
