"""Sentences that a Python caller passes: a list, a pandas Series, a Hugging Face column or any other iterable."""

from collections.abc import Iterable, Mapping
from typing import Any

from nlo_core.corpus.reading.columns import KNOWN_NAMES
from nlo_core.errors import NloError


def as_column(values: Any, method: str, noun: str = "sentence") -> list[Any]:
    """A table is refused: iterating over one gives its columns' names, or its rows."""
    columns = (
        values if isinstance(values, Mapping) else getattr(values, "column_names", getattr(values, "columns", None))
    )
    if columns is not None and (names := [*columns]):
        name = next((name for name in names if str(name).lower() in KNOWN_NAMES), names[0])
        listed = ", ".join(map(repr, names[:30]))
        raise NloError(
            f"{method} takes one column, and this is a table of {listed}. Pass one, such as table[{name!r}]."
        )
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise NloError(f"{method} takes a list of strings, one for each {noun}.")
    return list(values.to_pylist() if hasattr(values, "to_pylist") else values)


def as_strings(sentences: Iterable[str], method: str) -> list[str]:
    texts = as_column(sentences, method)
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise NloError(
                f"{method} takes a list of strings, one for each sentence, and item {row:,} is {text!r:.60}."
            )
        try:
            text.encode()
        except UnicodeError as error:
            raise NloError(f"Sentence {row:,} has a broken character ({error}).") from error
    return texts
