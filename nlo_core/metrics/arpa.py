"""Writing our n-gram tables as an ARPA file, for KenLM to load."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.errors import naming
from nlo_core.metrics.kneser_ney import KneserNey, Table

_TEXT = pa.large_string()
_BLOCK_ROWS = 2**16
"""N-grams are spelled out this many at a time, since a whole table takes ten times the memory as text."""


def write_arpa(model: KneserNey, path: Path) -> None:
    words = pa.array(list(model.vocabulary), _TEXT)
    with naming(path), path.open("wb") as file:
        counts = "".join(f"ngram {order}={len(table.keys)}\n" for order, table in enumerate(model.tables, 1))
        file.write(f"\\data\\\n{counts}".encode())
        for order, table in enumerate(model.tables, 1):
            file.write(f"\n\\{order}-grams:\n".encode())
            for start in range(0, len(table.keys), _BLOCK_ROWS):
                rows = slice(start, start + _BLOCK_ROWS)
                ngrams = _spelled(table.keys[rows], model.tables[: order - 1], words)
                backoffs = [_numbers(table.log_backoff[rows])] if order < len(model.tables) else []
                lines = _join("\t", _numbers(table.log_probability[rows]), ngrams, *backoffs)
                block = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), _text("\n"))
                file.write(block[0].as_buffer())
                file.write(b"\n")
        file.write(b"\n\\end\\\n")


def _spelled(keys: np.ndarray, lower_orders: Sequence[Table], words: pa.Array) -> pa.Array:
    """The text of the n-grams with these keys, which is found by following their contexts down the lower orders."""
    from_the_last = []
    for table in reversed(lower_orders):
        contexts, last_words = divmod(keys, len(words))
        from_the_last.append(words.take(last_words))
        keys = table.keys[contexts]
    return _join(" ", words.take(keys), *reversed(from_the_last))


def _numbers(values: np.ndarray) -> pa.Array:
    """Rounded, since KenLM refuses a log probability that is above zero by a rounding error."""
    return pa.array(values.round(7), pa.float32()).cast(_TEXT)


def _join(separator: str, *columns: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*columns, _text(separator))


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, _TEXT)
