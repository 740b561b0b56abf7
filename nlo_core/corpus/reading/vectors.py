"""A user's matrix of vectors: NumPy's, PyTorch's, safetensors, Parquet, or text."""

import hashlib
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from tokenize import TokenError
from typing import IO, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nlo_core.corpus.reading.columns import has_words, id_columns, mostly
from nlo_core.corpus.reading.files import File
from nlo_core.corpus.reading.parquet import read_parquet
from nlo_core.corpus.reading.table import key
from nlo_core.corpus.reading.tensor_files import TENSORS, read_tensors
from nlo_core.corpus.reading.vector_tables import (
    SUFFIXES,
    Companions,
    dimension_columns,
    read_vector_table,
    tables_of,
    widths_in,
)
from nlo_core.corpus.text import clean
from nlo_core.errors import NloError, naming
from nlo_core.settings.table import one_of
from nlo_core.storage.location import Location
from nlo_core.storage.memo import memoised

MAX_WIDTH = 16_384
_ROWS_AT_ONCE = 4096
_HEAD_ROWS, _HEADER_BYTES = 20, 128
_PICKLED = re.compile(rb"'descr': '\|?O")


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
        self.name, self._in_memory, self.column = name, matrix, column

    @classmethod
    def open(cls, address: str, column: str | None = None) -> Self:
        """Reads a new or changed file once, so that a bad row is found before any work is done."""
        if not (files := _files(Location.parse(address))):
            raise NloError(f"There is no file of vectors at {address}.")
        vectors = cls(address, column=column)
        vectors.facts = Facts(*memoised(files, ("vectors", column), lambda: vectors.facts))
        return vectors

    @property
    def matrix(self) -> np.ndarray:
        """[rows, width], mapped from a disk, so it may be larger than memory."""
        return self._content[0]

    @property
    def companions(self) -> Companions:
        """The ids and texts that the file has beside the vectors."""
        return self._content[1]

    @cached_property
    def _content(self) -> tuple[np.ndarray, Companions]:
        if self._in_memory is not None:
            return self._in_memory, Companions()
        try:
            matrix, companions = _read(Location.parse(self.name), self.column)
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
        return _by_index(matrix[None] if matrix.ndim == 1 else matrix, companions)

    def take(self, rows: np.ndarray) -> "Vectors":
        """These rows, in this order."""
        in_order = np.array_equal(rows, np.arange(len(self)))
        return self if in_order else Vectors(self.name, _taken(self.matrix, rows), self.column)

    def for_encoder(self, width: int) -> "Vectors":
        """These vectors, once they are known to suit an encoder of this width. Packed bits become 1 and -1."""
        if self.width == width:
            return self
        if self.width == -(-width // 8) and (lowest := _lowest_byte(self.matrix)) is not None:
            bits = (np.unpackbits((block - lowest).astype(np.uint8), 1, width) for block in self.blocks())
            unpacked = Vectors(self.name)
            unpacked._content = _spool(2.0 * block - 1 for block in bits), self.companions
            return unpacked
        fix = "Transpose them." if len(self) == width else "Name the encoder that made them, or a model of it."
        if self.width < width and len(self) != width:
            fix += f" If they were cut to their first dimensions, give --encoder with --dimensions {self.width}."
        raise NloError(f"The vectors in {self.name} are {self.width:,} wide, and the encoder's are {width:,}. {fix}")

    def __len__(self) -> int:
        return self.facts.rows

    @property
    def width(self) -> int:
        return self.facts.width

    def blocks(self) -> Iterator[np.ndarray]:
        for start in range(0, len(self.matrix), _ROWS_AT_ONCE):
            with np.errstate(over="ignore"):
                block = np.array(self.matrix[start : start + _ROWS_AT_ONCE], np.float32, order="C")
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


def holds_vectors(address: str, least_width: int) -> bool:
    """Whether a file of sentences has vectors beside them. Fewer numbers than `least_width` are ratings or counts."""
    for file in _files(Location.parse(address))[:1]:
        named = File(file, address, file.size())
        with suppress(NloError, ValueError, pa.ArrowException), file.reading() as stream:  # then it is no table
            if named.suffix == ".parquet":
                return max(widths_in([read_parquet(stream, _HEAD_ROWS)])) >= least_width
            return named.suffix in SUFFIXES and max(widths_in(tables_of(named))) >= least_width
    return False


def _files(place: Location) -> list[Location]:
    """The file itself, or the Parquet shards of a folder."""
    if not place.is_folder():
        return [place] * place.is_file()
    return [file for file in place.children() if file.name.endswith(".parquet") and file.name[0] not in "._"]


def _read_shards(files: list[Location], column: str | None) -> tuple[np.ndarray, Companions]:
    joined, widths = Companions(), set()

    def blocks() -> Iterator[np.ndarray]:
        rows = 0
        for file in files:
            matrix, companions = _read(file, column)
            widths.add(matrix.shape[1])
            if len(widths) > 1:
                raise ValueError(f"the vectors of {file.name} have another width than those before")
            joined.extend(companions, rows, len(matrix))
            rows += len(matrix)
            yield matrix

    return _spool(blocks()), joined


def _read(file: Location, column: str | None) -> tuple[np.ndarray, Companions]:
    if file.is_folder():
        return _read_shards(_files(file), column)
    named = File(file, str(file), file.size())
    if named.suffix in SUFFIXES:
        blocks, companions = read_vector_table(named, column)
        return _spool(blocks), companions
    with file.reading() as stream:
        magic = stream.read(4)
        stream.seek(0)
        if named.suffix in TENSORS:
            return _choose_tensor(read_tensors(stream, named.suffix), column), Companions()
        if magic == b"PAR1":
            return _spool(_parquet_blocks(stream, column)), _parquet_companions(stream)
        if magic.startswith(b"PK"):
            return _read_archive(stream, column)
        if magic != b"\x93NUM":
            raise ValueError(
                f"it is not .npy, .npz or Parquet, nor named {one_of([*TENSORS, *SUFFIXES])}. Save it with numpy.save"
            )
        if column:
            raise ValueError(f"a .npy file has no column {column!r}")
        return _map(file.path) if file.is_local else _map_copy(stream), Companions()


def _read_archive(stream: IO[bytes], column: str | None) -> tuple[np.ndarray, Companions]:
    with zipfile.ZipFile(stream) as archive:
        names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        if not names:  # as torch.save writes one
            stream.seek(0)
            return _choose_tensor(read_tensors(stream, ".pt"), column), Companions()

        def array(name: str) -> np.ndarray:
            with archive.open(f"{name}.npy") as member:
                return _map_copy(member)

        def header(name: str) -> bytes:
            with archive.open(f"{name}.npy") as member:
                return member.read(_HEADER_BYTES)

        flat = [name for name in names if re.search(rb"'shape': \(\d+,\)", header(name)) and name != column]
        matrix = array(_choose([name for name in names if name not in flat] or names, column, "array"))
        beside = {name: array(name) for name in flat if not _PICKLED.search(header(name))}
        columns = {name: [clean(str(each)) for each in own] for name, own in beside.items() if len(own) == len(matrix)}
        ids = {name: columns.pop(name) for name in id_columns(list(columns))}
        return matrix, Companions(ids, {name: own for name, own in columns.items() if mostly(map(has_words, own))})


def _parquet_companions(stream: IO[bytes]) -> Companions:
    table = read_parquet(stream, head_rows=_HEAD_ROWS)
    companions = Companions.of(table)
    for _, row in table.rows(companions.keys) if companions.keys else ():
        companions.add(row or {})
    return companions


def _by_index(matrix: np.ndarray, companions: Companions) -> tuple[np.ndarray, Companions]:
    """In the order of a column `index` that numbers the rows from 0, as an embedding service's reply has."""
    index = next((own for name, own in companions.ids.items() if key(name) == "index"), [])
    if not index or sorted(index) != sorted(map(str, range(len(matrix)))):
        return matrix, companions
    order = np.argsort(np.array(index, int))
    ids, texts = (
        {name: [own[row] for row in order] for name, own in each.items()} for each in (companions.ids, companions.texts)
    )
    return _taken(matrix, order), Companions(ids, texts, companions.failed)


def _taken(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return _spool(matrix[rows[start : start + _ROWS_AT_ONCE]] for start in range(0, len(rows), _ROWS_AT_ONCE))


def _lowest_byte(matrix: np.ndarray) -> int | None:
    """0 if the values are unsigned bytes, and -128 if signed ones, as sentence-transformers and Cohere pack bits."""
    lowest = -128 if matrix.dtype == np.int8 or matrix.min() < 0 else 0
    are_bytes = lowest <= matrix.min() and int(matrix.max()) < lowest + 256 and (matrix == matrix.round()).all()
    return lowest if are_bytes else None


def _map(path: str) -> np.ndarray:
    with open(path, "rb") as stream:
        if _PICKLED.search(stream.read(_HEADER_BYTES)):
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
    """Yield blocks of vectors from a column of lists, or else from a column for each dimension."""
    parquet = pq.ParquetFile(stream)
    lists = {field.name: _value_type(field.type) for field in parquet.schema_arrow}
    fractions = [name for name, kind in lists.items() if kind and (pa.types.is_floating(kind) or name == column)]
    if names := fractions or [name for name, kind in lists.items() if kind]:
        name, first = _choose(names, column, "column"), 0
        for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=[name]):
            cells = getattr(batch[name], "storage", batch[name])
            widths = pc.list_value_length(cells).fill_null(0).to_numpy()
            if first == 0:
                width = int(widths[0])
            if len(odd := np.flatnonzero(widths != width)):
                raise ValueError(f"row {first + odd[0]:,} has {widths[odd[0]]} values, and row 0 has {width}")
            first += len(batch)
            yield cells.flatten().to_numpy(zero_copy_only=False).reshape(len(batch), width)
    elif column is None and (keys := dimension_columns(read_parquet(stream, head_rows=_HEAD_ROWS))):
        for batch in parquet.iter_batches(_ROWS_AT_ONCE, columns=[name for name in lists if key(name) in keys]):
            yield np.column_stack([values.to_numpy(zero_copy_only=False) for values in batch.columns])
    else:
        raise ValueError("it needs a column of lists of numbers, or a column of numbers for each dimension")


def _value_type(kind: pa.DataType) -> pa.DataType | None:
    """The type of the numbers in a column of lists of numbers, and `None` for any other column."""
    kind = getattr(kind, "storage_type", kind)
    if not (pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)):
        return None
    return kind.value_type if pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type) else None


def _spool(blocks: Iterable[np.ndarray]) -> np.ndarray:
    rows = width = 0
    with (
        naming(f"a temporary file in {tempfile.gettempdir()}"),
        tempfile.TemporaryFile() as copy,
        np.errstate(over="ignore"),
    ):
        for block in blocks:
            copy.write(block.astype(np.float32).tobytes())
            rows, width = rows + len(block), block.shape[1]
        copy.flush()
        return np.memmap(copy, np.float32, "r", shape=(rows, width)) if rows * width else np.empty((rows, width))
