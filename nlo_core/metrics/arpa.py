"""Writing our n-gram tables as an ARPA file, for KenLM to load."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nlo_core.errors import naming
from nlo_core.metrics.kneser_ney import KneserNey

_TEXT = pa.large_string()


def write_arpa(model: KneserNey, path: Path) -> None:
    grams = words = pa.array(list(model.vocabulary), _TEXT)
    with naming(path), path.open("wb") as file:
        counts = "".join(f"ngram {order}={len(table.keys)}\n" for order, table in enumerate(model.tables, 1))
        file.write(f"\\data\\\n{counts}".encode())
        for order, table in enumerate(model.tables, 1):
            if order > 1:
                contexts, lasts = divmod(table.keys, len(words))
                grams = _join(" ", grams.take(contexts), words.take(lasts))
            backoffs = [_numbers(table.log_backoff)] if order < len(model.tables) else []
            lines = _join("\t", _numbers(table.log_probability), grams, *backoffs)
            file.write(f"\n\\{order}-grams:\n".encode())
            file.write(pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), _text("\n"))[0].as_buffer())
            file.write(b"\n")
        file.write(b"\n\\end\\\n")


def _numbers(values: np.ndarray) -> pa.Array:
    """Rounded, since KenLM refuses a log probability that is above zero by a rounding error."""
    return pa.array(values.round(7), pa.float32()).cast(_TEXT)


def _join(separator: str, *columns: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*columns, _text(separator))


def _text(text: str) -> pa.Scalar:
    return pa.scalar(text, _TEXT)
