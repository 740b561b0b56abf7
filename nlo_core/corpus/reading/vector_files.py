"""Vectors that were saved as tensors or as text. A `ValueError` says what is wrong, to follow the file's name."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from nlo_core.corpus.reading.files import MAX_LINE_CHARACTERS, File
from nlo_core.corpus.reading.json_rows import read_json, read_json_lines
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.table import key

TENSORS, TEXT = (".pt", ".pth", ".safetensors"), (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json")
_ROWS_AT_ONCE = 4096
_LIST = re.compile(r"\s*(?:\w+\()?[\[({]+([^\[\]]*?)[\])}]+(?:, *dtype=[\w.]+)?\)?\s*")
"""Matches a list of numbers as Python, NumPy, PyTorch and PostgreSQL print one."""
_WRAPPED = re.compile(r"np\.float\d+\(|\)")
_INDEX_NAMES = ("", "unnamed: 0", "index", "id")


def read_tensors(stream: IO[bytes], suffix: str) -> dict[str, np.ndarray]:
    """The tensors of a PyTorch or safetensors file, by name. No code in the file is run."""
    import torch
    from safetensors.torch import load

    try:
        held = load(stream.read()) if suffix == ".safetensors" else torch.load(stream, "cpu", weights_only=True)
    except Exception as error:  # an unpickler raises whatever the bytes lead it to
        raise ValueError(
            "it is damaged, or holds more than tensors. Save them with `torch.save(torch.as_tensor(vectors), FILE)`"
        ) from error
    tensors = {}
    for name, value in held.items() if isinstance(held, dict) else [("vectors", held)]:
        if isinstance(value, list | tuple) and value and all(isinstance(row, torch.Tensor) for row in value):
            if len({row.shape[-1:] for row in value}) > 1 or not all(row.ndim in (1, 2) for row in value):
                raise ValueError("its list of tensors must hold rows or batches of one width")
            value = torch.vstack(list(value))
        if isinstance(value, torch.Tensor):
            tensors[str(name)] = (value.float() if value.is_floating_point() else value).to_dense().numpy(force=True)
    if not tensors:
        raise ValueError("it holds no tensor")
    return tensors


def text_blocks(file: File, column: str | None) -> Iterator[np.ndarray]:
    """Yield blocks of vectors from a column of lists, or from a table that is all numbers."""
    rows = _json_rows(file) if "json" in file.suffix else _delimited_rows(file)
    if (first := next(rows, None)) is None:
        return
    lists = [name for name, cell in first.items() if _numbers(cell) is not None]
    if (column and key(column) not in lists) or (not column and len(lists) > 1):
        raise ValueError(f"name its column of vectors with --vector-column, one of: {', '.join(lists) or '(none)'}")
    chosen = key(column) if column else next(iter(lists), None)
    names = [name for name in first if name not in _INDEX_NAMES]
    vectors, width = [], None
    for number, row in enumerate(itertools.chain([first], rows)):
        vector = _numbers(row.get(chosen) if chosen else [row[name] for name in row if name not in _INDEX_NAMES])
        if vector is None:
            if any(isinstance(cell, str) and re.search(r"[\d.,]\s+\.\.\.,?\s+-?\d", cell) for cell in row.values()):
                raise ValueError(
                    "its vectors were cut short with '...' when they were printed. Save them with numpy.save"
                )
            what = f"in {chosen!r}" if chosen else f"in each of its {len(names)} columns, and no column of lists"
            raise ValueError(f"row {number:,} does not have numbers {what}")
        if len(vector) != (width := width or len(vector)):
            raise ValueError(f"row {number:,} has {len(vector)} values, and row 0 has {width}")
        vectors.append(vector)
        if len(vectors) == _ROWS_AT_ONCE:
            yield np.stack(vectors)
            vectors = []
    if vectors:
        yield np.stack(vectors)


def _numbers(cell: object) -> np.ndarray | None:
    """`None` unless it is a list of numbers, or the text of one."""
    if isinstance(cell, str) and (match := _LIST.fullmatch(cell)):
        cell = _WRAPPED.sub("", match[1]).replace(",", " ").split()
    try:
        vector = np.array(cell, np.float64) if isinstance(cell, list) and cell else None
    except (TypeError, ValueError):
        return None
    return vector if vector is not None and vector.ndim == 1 else None


def _json_rows(file: File) -> Iterator[dict[str, Any]]:
    table = (
        read_json(file, file.lines(None, 10**9), ReadOptions())
        if file.suffix == ".json"
        else read_json_lines(file, file.lines())
    )
    return (dict(row) for _, row in table.rows([]) if row)


def _delimited_rows(file: File) -> Iterator[dict[str, Any]]:
    lines = (line for line in file.lines() if line.strip(" \t\n,;"))
    first = next(lines, "")
    separator = next(
        (each for each in "\t;," if each in re.sub(r'"[^"]*("|$)|\[.*', "", first)),
        " " if " " in first and "[" not in first else "\t",
    )
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    rows: Iterator[list[str]] = csv.reader(
        (line.rstrip(" \t\n") + "\n" for line in itertools.chain([first], lines)),
        delimiter=separator,
        skipinitialspace=True,
    )
    try:
        header = next(rows, [])
        numbered = header == [str(number) for number in range(len(header))]  # as pandas names an array's columns
        if not numbered and (_numbers(header) is not None or any(_numbers(cell) is not None for cell in header)):
            rows, header = itertools.chain([header], rows), []
        for cells in rows:
            names = [*map(key, header), *map(str, range(len(header) + 1, len(cells) + 1))]
            yield dict(zip(names, cells, strict=False))
    except csv.Error as error:
        raise ValueError(str(error)) from error
