"""The program `encode`: rows in, a pool of actors that each hold the encoder, and rows with a `vector` out."""

import warnings
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, cast

import pyarrow as pa
import torch

from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.traced import Traced
from nlo_core.encoders.hub_options import HubOptions
from nlo_core.errors import NloError
from nlo_core.kernels.devices import assigned_device, pick_device
from nlo_core.pipeline.encoding import SHARD_ROWS, EncoderChoice, RowEncoder, ShardedEncoding, describe_cut
from nlo_core.pipeline.runner import LocalRunner, Runner
from nlo_core.settings.outside import AllowedComponents
from nlo_core.storage.location import Location
from nlo_core.terminal import Terminal
from ray_jobs.arguments import CorpusLike, Path, in_order, paths_of
from ray_jobs.cluster import cluster_address, stay_connected
from ray_jobs.destination import refuse_job_copy
from ray_jobs.optional_ray import ray_runner, wants_ray

if TYPE_CHECKING:
    from collections.abc import Iterable

    from ray.data import Dataset

_BATCH_ROWS = 1024


def encode(
    rows: CorpusLike,
    *,
    encoder: str | None = None,
    run: Path | None = None,
    column: str | None = None,
    out: Path | None = None,
    overwrite: bool = False,
    device: str = "auto",
    address: str | None = None,
    **hub_options: Any,
) -> "Dataset":
    """Return the rows of a Ray `Dataset`, or of a corpus's files, with a column `vector` of float32 lists.

    The vectors are those of the hub `encoder`, which `hub_options` such as `prefix` and `dimensions` apply to, or else
    of the `run`'s. `column` holds the text, and is `text` by default. A row with no text gets a vector of zeros.

    With no `out`, the result is lazy, as any data set is. With `out`, the work is done now, into that folder of Parquet
    shards, and the same call again encodes only the shards that are missing.
    """
    choice = EncoderChoice(str(Location.parse(run)) if run else None, encoder, HubOptions(**hub_options))
    paths = paths_of(rows)
    stay_connected(address := cluster_address(address))
    import ray.data

    if paths is None:
        dataset, column = cast("Dataset", rows), column or "text"
        _check_columns(dataset.columns() or [], column)
        tables = in_order(dataset, SHARD_ROWS)
    else:
        options = ReadOptions((column,) if column else (), keep_unlabelled=True, trace=True)
        tables, column = Traced(Source(*paths, options=options, listener=Terminal())).tables(), "text"
    if out is None:
        dataset = dataset if paths is None else ray.data.from_arrow(list(tables))
        return _with_vectors(dataset, choice, column, device)
    folder = Location.parse(out)
    count, cut = write_shards(ShardedEncoding(folder, choice, overwrite, column), tables, address or "local", device)
    if cut:
        warnings.warn(describe_cut(cut, count), stacklevel=2)
    shards = [file.path for file in folder.children() if file.name.startswith("part-")]
    return ray.data.read_parquet(shards, filesystem=folder.filesystem)


def write_shards(
    encoding: ShardedEncoding, tables: "Iterable[pa.Table]", address: str | None, device: str
) -> tuple[int, int]:
    """Encode into a folder that resumes, on Ray if there is an address. `data.py` has that job.

    It returns the number of rows, and how many of them were cut at the encoder's limit.
    """
    refuse_job_copy(encoding.folder, "--out")
    encoding.check()
    with Terminal() as terminal, ExitStack() as stack:
        runner: Runner = (
            stack.enter_context(ray_runner("encode", address, device, encoding.shared_folders(), terminal))
            if wants_ray(address)
            else LocalRunner(pick_device(device), terminal)
        )
        return encoding.write(tables, runner, terminal)


class Encoder:
    """Ray Data's actor. It loads the encoder once, and adds the vectors to each batch."""

    def __init__(self, choice: EncoderChoice, column: str, gpus: int, allowed: AllowedComponents) -> None:
        torch.set_num_threads(1)
        self._encoder = RowEncoder(choice, column, assigned_device(gpus))

    def __call__(self, batch: pa.Table) -> pa.Table:
        rows = self._encoder.with_vectors(batch)
        if cut := sum(self._encoder.cut):
            warnings.warn(describe_cut(cut, len(rows)), stacklevel=1)
        return rows


def _with_vectors(dataset: "Dataset", choice: EncoderChoice, column: str, device: str) -> "Dataset":
    import ray.data

    from ray_jobs.capacity import total

    if device not in ("auto", "cpu", "cuda"):
        raise NloError(f"On Ray, device is auto, cpu or cuda; got {device!r}.")
    gpus = int(device == "cuda" or (device == "auto" and total("GPU") > 0))
    return dataset.map_batches(
        Encoder,
        fn_constructor_args=(choice, column, gpus, AllowedComponents()),
        compute=ray.data.ActorPoolStrategy(min_size=1),  # Ray grows it for as long as there is work and room
        batch_size=_BATCH_ROWS,
        batch_format="pyarrow",
        num_gpus=gpus,
        num_cpus=int(not gpus and total("CPU") > 1),  # a cluster's only CPU has to stay free for reading
    )


def _check_columns(columns: list[str], column: str) -> None:
    if column not in columns:
        raise NloError(f"The data set has no column {column!r}. Give column= one of: {', '.join(columns)}.")
    if "vector" in columns:
        raise NloError("The data set has a column 'vector' already. Drop or rename it.")
