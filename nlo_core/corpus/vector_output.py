"""Writing vectors a block at a time, in the format that the file's name says."""

import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nlo_core.errors import NloError
from nlo_core.storage.location import Location

Blocks = Iterable[tuple[list[str], np.ndarray]]
"""Sentences, and their float32 vectors."""


def vector_writer(file: Location) -> Callable[[IO[bytes], Blocks, int], int]:
    """The function that writes vectors in a file's format.

    It takes a stream, the blocks and their width, and returns the number of rows.
    """
    writers = {".npy": _npy, ".parquet": _parquet}
    if (suffix := PurePosixPath(file.name).suffix.lower()) not in writers:
        raise NloError(f"--out {file.name} names no format. End it with {' or '.join(writers)}.")
    return writers[suffix]


def _npy(stream: IO[bytes], blocks: Blocks, width: int) -> int:
    with tempfile.TemporaryFile() as values:  # the header, which comes first, holds the number of rows
        rows = sum(values.write(vectors.astype("<f4").tobytes()) for _, vectors in blocks) // (4 * width)
        np.lib.format.write_array_header_1_0(stream, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})
        values.seek(0)
        shutil.copyfileobj(values, stream)
    return rows


def _parquet(stream: IO[bytes], blocks: Blocks, width: int) -> int:
    rows, schema = 0, pa.schema([("text", pa.string()), ("vector", pa.list_(pa.float32(), width))])
    with pq.ParquetWriter(stream, schema) as writer:
        for texts, vectors in blocks:
            writer.write_table(
                pa.table([texts, pa.FixedSizeListArray.from_arrays(vectors.ravel(), width)], schema=schema)
            )
            rows += len(texts)
    return rows
