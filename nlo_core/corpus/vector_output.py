"""Writing a corpus's vectors a block at a time, in the format that the file's name says."""

import itertools
import shutil
import tempfile
from collections.abc import Callable, Sequence
from typing import IO, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nlo_core.corpus.traced import Traced
from nlo_core.errors import naming

Encode = Callable[[Sequence[str]], np.ndarray]
_SENTENCES_AT_ONCE = 8192


class RowEncoding(Protocol):
    """An encoder of lists of texts, and of tables that have a column of text."""

    @property
    def width(self) -> int: ...

    def encode(self, texts: list[str]) -> np.ndarray: ...

    def with_vectors(self, rows: pa.Table) -> pa.Table: ...


def encode_filled(lines: Sequence[str], encode: Encode, width: int) -> np.ndarray:
    """The lines' vectors, with zeros for an empty line."""
    vectors = np.zeros((len(lines), width), np.float32)
    if filled := [row for row, line in enumerate(lines) if line]:
        vectors[filled] = encode([lines[row] for row in filled])
    return vectors


def write_npy(stream: IO[bytes], corpus: Traced, encoder: RowEncoding) -> int:
    """Write a row for each row of the input, and return their number."""
    # The header, which comes first, holds the number of rows.
    with tempfile.TemporaryFile() as values:
        blocks, width = map(encoder.encode, corpus.blocks(_SENTENCES_AT_ONCE)), encoder.width
        with naming(f"a temporary file in {tempfile.gettempdir()}"):
            rows = sum(values.write(vectors.astype("<f4").tobytes()) for vectors in blocks) // (4 * width)
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})
        values.seek(0)
        shutil.copyfileobj(values, stream)
    return rows


def write_parquet(stream: IO[bytes], corpus: Traced, encoder: RowEncoding) -> int:
    """Write a row for each sentence, and return their number."""
    tables = map(encoder.with_vectors, corpus.tables())
    first, count = next(tables), 0
    with pq.ParquetWriter(stream, first.schema) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
            count += len(table)
    return count


WRITERS = {".npy": write_npy, ".parquet": write_parquet}
