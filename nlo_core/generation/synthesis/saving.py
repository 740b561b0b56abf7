"""Writing sentences a chunk at a time, in the format that the file's name says."""

import csv
import io
import json
from collections.abc import Callable, Iterable
from pathlib import PurePosixPath
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from nlo_core.corpus.spreadsheets import inert, inert_label
from nlo_core.errors import NloError
from nlo_core.storage.location import Location

Chunks = Iterable[list[dict[str, str]]]
Saver = Callable[[IO[bytes], list[str], Chunks], None]


def saver_for(file: Location) -> Saver:
    savers = {".jsonl": _json_lines, ".csv": save_csv, ".parquet": _parquet}
    if (suffix := PurePosixPath(file.name).suffix.lower()) not in savers:
        raise NloError(f"--out {file.name} names no format. End it with one of {', '.join(savers)}.")
    return savers[suffix]


def _json_lines(stream: IO[bytes], columns: list[str], chunks: Chunks) -> None:
    for rows in chunks:
        stream.write("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode())


def save_csv(stream: IO[bytes], columns: list[str], chunks: Chunks) -> None:
    stream.write((",".join(columns) + "\r\n").encode("utf-8-sig"))  # without the mark, Excel takes another encoding
    guards = {column: inert_label if column == "label" else inert for column in columns}
    for rows in chunks:
        csv.writer(text := io.StringIO()).writerows([guards[column](row[column]) for column in columns] for row in rows)
        stream.write(text.getvalue().encode())


def _parquet(stream: IO[bytes], columns: list[str], chunks: Chunks) -> None:
    schema = pa.schema([(column, pa.string()) for column in columns])
    with pq.ParquetWriter(stream, schema) as writer:
        for rows in filter(None, chunks):
            writer.write_table(pa.Table.from_pylist(rows, schema))
