"""Parquet and Arrow files, read a batch at a time. Of Parquet, only the columns that are needed are read."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from nlo_core.corpus.reading.table import HEAD_ROWS, Row, Table, key

ARROW = (".arrow", ".feather")
_STRINGS = (pa.string(), pa.large_string())


def read_parquet(stream: IO[bytes], head_rows: int = HEAD_ROWS) -> Table:
    parquet = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
    fields = {
        name: field.name
        for field in parquet.schema_arrow
        for name in _flat(pa.Table.from_batches([], pa.schema([field]))).column_names
    }

    def rows(keys: list[str]) -> Iterator[tuple[int, Row]]:
        names = [name for name in fields if key(name) in keys]
        number = 0
        for batch in parquet.iter_batches(
            head_rows if len(names) == len(fields) else HEAD_ROWS,
            columns=list({fields[name] for name in names}),
            use_threads=False,
        ):
            table = _flat(pa.Table.from_batches([batch])).select(names)
            yield from enumerate(table.rename_columns([key(name) for name in names]).to_pylist(), number + 1)
            number += len(batch)

    def strings(name: str) -> Iterator[pa.Array]:
        for batch in parquet.iter_batches(8 * HEAD_ROWS, columns=[fields[name]], use_threads=False):
            yield _flat(pa.Table.from_batches([batch]))[name].combine_chunks()

    flat = _flat(pa.Table.from_batches([], parquet.schema_arrow)).schema
    texts = {key(each.name): partial(strings, each.name) for each in flat if each.type in _STRINGS}
    everything = rows([key(name) for name in fields])
    head = [row for _, (_, row) in zip(range(head_rows), everything, strict=False)]
    return Table("Parquet", list(fields), head, rows, "Row", _hub_classes(parquet.schema_arrow), strings=texts)


def read_arrow(stream: IO[bytes]) -> Table:
    """Arrow's file form, which Feather is, or its stream form, which Hugging Face's `save_to_disk` writes."""
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    reader = pa.ipc.open_file(stream) if is_file else pa.ipc.open_stream(stream)
    batches = map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader
    names = _flat(reader.schema.empty_table()).column_names

    def rows() -> Iterator[Row]:
        for batch in batches:
            batch.validate(full=True)  # Arrow trusts a file's offsets, and would crash on damaged ones
            yield from _flat(pa.Table.from_batches([batch])).rename_columns([key(name) for name in names]).to_pylist()

    return replace(Table.of("Arrow", names, enumerate(rows(), 1), "Row"), classes=_hub_classes(reader.schema))


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    return table


def _hub_classes(schema: pa.Schema) -> dict[str, dict[str, str]]:
    """The hub's files number their labels, with -1 for none, and keep the names in their metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            key(column): {"-1": ""} | {str(number): name for number, name in enumerate(feature["names"])}
            for column, feature in features.items()
            if "names" in feature
        }
    except (KeyError, TypeError, ValueError):
        return {}
