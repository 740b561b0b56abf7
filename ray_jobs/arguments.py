"""From the arguments of `train` and `sweep` in Python to a checked request. `cli/request.py` does so for a command."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.survey import Corpus
from nlo_core.errors import NloError
from nlo_core.events import Listener
from nlo_core.pipeline.request import TrainingRequest
from nlo_core.pipeline.settings import read_config
from nlo_core.settings.outside import allow
from nlo_core.storage.location import Location
from nlo_core.storage.scratch import scratch_folder
from ray_jobs.destination import Destination

if TYPE_CHECKING:
    from ray.data import Dataset

Path: TypeAlias = str | os.PathLike[str]
CorpusLike: TypeAlias = "Dataset | Path | Sequence[Path]"

_READ_OPTIONS = {field.name for field in fields(ReadOptions)} - {"columns", "trace"}


class RunOptions(TypedDict, total=False):
    """The optional arguments of `train` and `sweep`. Each is the command's option of the same name."""

    preset: str | None
    config: Mapping[str, Any] | Path | None
    """A settings file, or settings such as `{"decoder.noise": 0.8, "systems": ["lstm"], "seed": 1}`."""
    valid: "CorpusLike | None"
    reference: "CorpusLike | None"
    cache: Path | None
    overwrite: bool
    address: str | None
    """It has no effect in a script that is connected to Ray already."""
    tracking_uri: str | None
    register: str | None
    components: Sequence[str]
    column: str | Sequence[str] | None
    label_column: str | None
    given_column: str | None
    keep_unlabelled: bool
    prose: bool
    encoding: str
    format: str | None
    split: str | None
    role: str | None


@contextmanager
def read_arguments(
    corpus: CorpusLike, out: Path, options: RunOptions, listener: Listener
) -> Iterator[tuple[TrainingRequest, Destination]]:
    """What the arguments ask to have trained, and where. The request can read its corpus only inside the block."""
    if unknown := options.keys() - RunOptions.__annotations__.keys():
        raise TypeError(f"There is no argument {min(unknown)!r}. Settings go into config={{...}}.")
    allow(options.get("components", ()))
    places = options.get("tracking_uri"), options.get("address"), options.get("cache")
    destination, cache = Destination.checked(out, *places)
    destination = replace(destination, stays_connected=True)
    settings = read_config(options.get("config"))
    column = options.get("column") or ()
    reading: dict[str, Any] = {name: value for name, value in options.items() if name in _READ_OPTIONS}
    read_options = ReadOptions((column,) if isinstance(column, str) else tuple(column), **reading)
    with scratch_folder() as scratch:
        source = partial(_source, scratch=Location.parse(scratch), options=read_options, listener=listener)
        splits = {
            name: source(rows, name) for name in ("valid", "reference") if (rows := options.get(name)) is not None
        }
        request = TrainingRequest(
            destination.folder,
            Corpus(source(corpus, "dataset"), splits.get("valid"), splits.get("reference")),
            options.get("preset"),
            settings,
            cache=cache,
            overwrite=options.get("overwrite", False),
            count_gpus=destination.count_gpus,
            hardware=destination.hardware,
            overwrite_option="overwrite=True",
            lasting_files=not Location.parse(scratch).children(),
        )
        yield request, destination


def paths_of(corpus: CorpusLike) -> list[str] | None:
    """The paths that the corpus consists of, or `None` for a Ray `Dataset`."""
    if isinstance(corpus, str | os.PathLike):
        return [os.fspath(corpus)]
    if isinstance(corpus, list | tuple):
        return list(map(os.fspath, corpus))
    from ray.data import Dataset

    if not isinstance(corpus, Dataset):
        raise NloError(f"Give a Ray Dataset or paths, and not a {type(corpus).__name__}. `ray.data.from_*` makes one.")
    return None


def in_order(dataset: "Dataset", rows: int) -> Iterator[pa.Table]:
    """The data set's rows, in tables of this size. By default, Ray yields blocks as they happen to finish."""
    execution = dataset.context.execution_options
    before, execution.preserve_order = execution.preserve_order, True
    try:
        yield from dataset.iter_batches(batch_size=rows, batch_format="pyarrow")
    finally:
        execution.preserve_order = before


def _source(corpus: Any, name: str, scratch: Location, options: ReadOptions, listener: Listener) -> Source:
    """A data set is run once, into a file on the driver's disk, because training reads its corpus twice."""
    if (paths := paths_of(corpus)) is None:
        _write_parquet(corpus, file := scratch / f"{name}.parquet")
        paths = [str(file)]
    return Source(*paths, options=options, listener=listener)


def _write_parquet(dataset: "Dataset", file: Location) -> None:
    """Columns of bytes, vectors or images are left out. A column that begins with only nulls is taken for text."""
    writer = None
    for table in in_order(dataset, 16_384):
        if writer is None:
            kept = [field for field in table.schema if _may_be_read(field.type)]
            schema = pa.schema((field.name, pa.string() if field.type == pa.null() else field.type) for field in kept)
            writer = pq.ParquetWriter(file.path, schema)
        writer.write_table(table.select(schema.names).cast(schema))
    if writer is None:
        raise NloError("The data set has no rows.")
    writer.close()


def _may_be_read(kind: pa.DataType) -> bool:
    values = getattr(kind, "value_type", pa.string())
    return not (isinstance(kind, pa.BaseExtensionType) or pa.types.is_binary(kind) or pa.types.is_floating(values))
