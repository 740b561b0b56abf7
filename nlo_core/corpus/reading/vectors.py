"""A user's matrix of vectors: NumPy's, PyTorch's, safetensors, Parquet, or text."""

import hashlib
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from functools import cached_property
from tokenize import TokenError
from typing import IO, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.vector_files import TENSORS, TEXT, read_tensors, text_blocks
from nlo_core.errors import NloError
from nlo_core.settings.table import one_of
from nlo_core.storage.location import Location
from nlo_core.storage.memo import memoised

MAX_WIDTH = 16_384
_ROWS_AT_ONCE = 4096
_PANDAS_INDEX = "__index_level_"


class Facts(NamedTuple):
    rows: int
    width: int
    largest: float
    """The largest absolute value in any vector."""
    digest: str
    """A hash of the values, which is the same in any format."""


class Vectors:
    def __init__(self, name: str, matrix: np.ndarray | None = None, column: str | None = None) -> None:
        """With no `matrix`, `name` is a file's address."""
        self.name, self._in_memory, self._column = name, matrix, column

    @classmethod
    def open(cls, address: str, column: str | None = None) -> Self:
        """Reads a new or changed file once, so that a bad row is found before any work is done."""
        if not (file := Location.parse(address)).is_file():
            raise NloError(f"There is no file of vectors at {address}.")
        vectors = cls(address, column=column)
        vectors.facts = Facts(*memoised([file], ("vectors", column), lambda: vectors.facts))
        return vectors

    @cached_property
    def matrix(self) -> np.ndarray:
        """[rows, width], mapped from a disk, so it may be larger than memory."""
        if self._in_memory is not None:
            return self._in_memory
        try:
            matrix = _read(Location.parse(self.name), self._column)
        except (
            ValueError,
            EOFError,
            zipfile.BadZipFile,
            zlib.error,
            TokenError,
            SyntaxError,
            pa.ArrowException,
        ) as error:
            raise NloError(f"Cannot read {self.name} as vectors: {str(error).rstrip('.')}.") from error
        return matrix[None] if matrix.ndim == 1 else matrix

    def __len__(self) -> int:
        return self.facts.rows

    @property
    def width(self) -> int:
        return self.facts.width

    def blocks(self) -> Iterator[np.ndarray]:
        for start in range(0, len(self.matrix), _ROWS_AT_ONCE):
            with np.errstate(over="ignore"):
                block = np.ascontiguousarray(self.matrix[start : start + _ROWS_AT_ONCE], np.float32)
            yield block

    def digest(self) -> str:
        return self.facts.digest

    @cached_property
    def facts(self) -> Facts:
        """Measure the vectors in one pass, which also refuses what is no matrix of vectors."""
        if self.matrix.dtype.kind not in "fiu":
            raise NloError(f"{self.name} holds {self.matrix.dtype.name}, and vectors must be numbers.")
        if self.matrix.ndim != 2 or not self.matrix.size:
            raise NloError(f"{self.name} has the shape {self.matrix.shape}. It must be (sentences, width), not empty.")
        (rows, width), largest, digest = self.matrix.shape, 0.0, hashlib.sha256(str(self.matrix.shape).encode())
        if width > MAX_WIDTH:
            raise NloError(f"{self.name} is {width:,} wide, and the limit is {MAX_WIDTH:,}. Is it transposed?")
        for number, block in enumerate(self.blocks()):
            sizes = np.abs(block).max(1)
            if len(bad := np.flatnonzero(~np.isfinite(sizes))):
                row = number * _ROWS_AT_ONCE + int(bad[0])
                raise NloError(f"Row {row:,} of {self.name}, counting from 0, has a missing or non-finite value.")
            largest = max(largest, float(sizes.max()))
            digest.update(block.data)
        return Facts(rows, width, largest, digest.hexdigest())


def _read(file: Location, column: str | None) -> np.ndarray:
    with file.reading() as stream:
        magic, suffix = stream.read(4), File(file, file.name, 0).suffix
        stream.seek(0)
        if suffix in TENSORS:
            return _choose_tensor(read_tensors(stream, suffix), column)
        if suffix in TEXT:
            return _spool(text_blocks(File(file, file.name, file.size()), column))
        if magic == b"PAR1":
            return _spool(_parquet_blocks(stream, column))
        if magic.startswith(b"PK"):
            with zipfile.ZipFile(stream) as archive:
                names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
                if not names:  # as torch.save writes one
                    stream.seek(0)
                    return _choose_tensor(read_tensors(stream, ".pt"), column)
                with archive.open(f"{_choose(names, column, 'array')}.npy") as member:
                    return _map_copy(member)
        if magic != b"\x93NUM":
            raise ValueError(
                f"it is not .npy, .npz or Parquet, nor named {one_of([*TENSORS, *TEXT])}. Save it with numpy.save"
            )
        if column:
            raise ValueError(f"a .npy file has no column {column!r}")
        return _map(file.path) if file.is_local else _map_copy(stream)


def _map(path: str) -> np.ndarray:
    with open(path, "rb") as stream:
        if re.search(rb"'descr': '\|?O", stream.read(256)):
            raise ValueError(
                "it holds pickled Python objects, which can run code. If you trust it, convert it with "
                "`np.save('vectors.npy', np.stack(np.load(FILE, allow_pickle=True)))`"
            )
    matrix: np.ndarray = np.load(path, mmap_mode="r", allow_pickle=False)
    return matrix


def _choose_tensor(tensors: dict[str, np.ndarray], column: str | None) -> np.ndarray:
    matrices = [name for name, values in tensors.items() if values.ndim == 2 or name == column]
    return tensors[_choose(matrices or list(tensors), column, "tensor")]


def _map_copy(stream: IO[bytes]) -> np.ndarray:
    with tempfile.NamedTemporaryFile() as copy:  # the mapping outlives the name
        shutil.copyfileobj(stream, copy)
        copy.flush()
        return _map(copy.name)


def _choose(names: list[str], wanted: str | None, noun: str) -> str:
    if wanted in names or (wanted is None and len(names) == 1):
        return wanted or names[0]
    raise ValueError(f"name its {noun} of vectors with --vector-column, one of: {', '.join(names)}")


def _parquet_blocks(stream: IO[bytes], column: str | None) -> Iterator[np.ndarray]:
    """Yield blocks of vectors from a column of lists, or else from a table that is all floating-point columns."""
    parquet = pq.ParquetFile(stream)
    fields = [field for field in parquet.schema_arrow if not field.name.startswith(_PANDAS_INDEX)]
    if lists := [field.name for field in fields if _holds_vectors(field.type)]:
        name, first = _choose(lists, column, "column"), 0
        for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=[name]):
            cells = getattr(batch[name], "storage", batch[name])
            widths = pc.list_value_length(cells).fill_null(0).to_numpy()
            if first == 0:
                width = int(widths[0])
            if len(odd := np.flatnonzero(widths != width)):
                raise ValueError(f"row {first + odd[0]:,} has {widths[odd[0]]} values, and row 0 has {width}")
            first += len(batch)
            yield cells.flatten().to_numpy(zero_copy_only=False).reshape(len(batch), width)
    elif column is None and all(pa.types.is_floating(field.type) for field in fields):
        for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=[field.name for field in fields]):
            yield np.column_stack([values.to_numpy(zero_copy_only=False) for values in batch.columns])
    else:
        raise ValueError("it needs a column of lists of numbers, or floating-point columns and no others")


def _holds_vectors(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)):
        return False
    return bool(pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type))


def _spool(blocks: Iterator[np.ndarray]) -> np.ndarray:
    rows = width = 0
    with tempfile.TemporaryFile() as copy, np.errstate(over="ignore"):
        for block in blocks:
            copy.write(block.astype(np.float32).tobytes())
            rows, width = rows + len(block), block.shape[1]
        copy.flush()
        return np.memmap(copy, np.float32, "r", shape=(rows, width)) if rows * width else np.empty((rows, width))
