"""Writing sentences a chunk at a time, in the format that the file's name says."""

import codecs
import csv
import io
import itertools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from nlo_core.corpus.spreadsheets import inert
from nlo_core.errors import NloError
from nlo_core.storage.location import Location

Row = Mapping[str, Any]
Chunks = Iterable[Sequence[Row]]
Saver = Callable[[IO[bytes], Row, Chunks], None]
"""Takes a stream, a row that shows the columns' names and types, and the rows to write."""


def saver_for(file: Location) -> Saver:
    savers = {".jsonl": _json_lines, ".csv": save_csv, ".parquet": _parquet}
    if (suffix := PurePosixPath(file.name).suffix.lower()) not in savers:
        raise NloError(f"--out {file.name} names no format. End it with one of {', '.join(savers)}.")
    return savers[suffix]


def _json_lines(stream: IO[bytes], example: Row, chunks: Chunks) -> None:
    for rows in chunks:
        stream.write("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode())


def save_csv(stream: IO[bytes], example: Row, chunks: Chunks) -> None:
    stream.write(codecs.BOM_UTF8)  # without the mark, Excel takes another encoding
    for rows in itertools.chain([[{column: column for column in example}]], chunks):
        csv.writer(text := io.StringIO()).writerows([inert(str(row[column])) for column in example] for row in rows)
        stream.write(text.getvalue().encode())


def _parquet(stream: IO[bytes], example: Row, chunks: Chunks) -> None:
    schema = pa.Table.from_pylist([example]).schema
    with pq.ParquetWriter(stream, schema) as writer:
        for rows in filter(None, chunks):
            writer.write_table(pa.Table.from_pylist(rows, schema))
