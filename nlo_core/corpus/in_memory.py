"""Sentences and vectors that a Python caller passes: lists, pandas Series, Hugging Face columns, arrays, tensors."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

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


def as_matrix(vectors: Any, width: int | None, needs: str) -> np.ndarray:
    """The values as a float32 matrix [rows, width]. `needs` starts the message if they are anything else."""
    try:
        if not hasattr(vectors, "shape") or getattr(vectors, "dtype", None) == np.dtype(object):
            vectors = [_detached(row) for row in vectors]
        rows = np.asarray(_detached(vectors)).astype(np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise NloError(f"{needs} an array of numbers, as encode gives it: {error}") from error
    if rows.ndim != 2 or rows.shape[1] != (width or rows.shape[1] or None):
        raise NloError(f"{needs} vectors of shape (n, {width or 'width'}); got {rows.shape}.")
    if not (finite := np.isfinite(rows).all(1)).all():
        raise NloError(f"Row {int(finite.argmin())} of the vectors is not finite.")
    return rows


def _detached(values: Any) -> Any:
    return values.float().numpy(force=True) if hasattr(values, "requires_grad") else values
