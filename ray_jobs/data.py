"""Running a model over shards of rows on Ray Data: read, `map_batches` on a pool of actors, and write.

The source and the sink are ours because a stopped job has to resume. Ray's `write_parquet` names its files at random
and appends, whereas a shard here keeps its name, and is on disk either whole or not at all. So every row carries the
number of its shard, and Ray is told not to cut blocks up. This module imports no torch, so its tasks start quickly.
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from nlo_core.events import Advanced
from nlo_core.pipeline.schedule import Layout
from nlo_core.settings.outside import AllowedComponents
from ray_jobs.capacity import RETRIES, total
from ray_jobs.pool import ModelActor
from ray_jobs.relay import Relay
from ray_jobs.worker_exit import limit_exit_time

_SHARD, _SHARD_ROWS = "__shard", "__shard_rows"
_GPU_BATCH_ROWS = 1024
"""Ray wants a size for a GPU's batches. On a CPU a batch is a shard, so its rounding is that of a single process."""

# Ray Data warns, from a thread of its own, whenever a small corpus has fewer shards than tasks may run.
warnings.filterwarnings("ignore", "The maximum number of concurrent tasks for")


@dataclass(frozen=True)
class ShardPipeline:
    """The Ray Data job of one stage. Ray's dashboard shows it under `name`."""

    name: str
    shards: Sequence[Any]
    layout: Layout
    """The actors that the pool starts with."""
    most_actors: int
    relay: Relay

    def read(self, read: Callable[[Any], pa.Table]) -> ray.data.Dataset:
        source = _ShardSource(read, self.shards, self.relay)
        dataset = ray.data.read_datasource(
            source, override_num_blocks=len(self.shards), num_cpus=0, concurrency=self._light_tasks
        )
        dataset.context.target_max_block_size = None
        dataset.set_name(self.name)
        return dataset

    def map(self, rows: ray.data.Dataset, set_up: Callable[..., Any], gpu_batch: int | None = None) -> ray.data.Dataset:
        """`set_up` gives each actor its model, which turns a table into another with as many rows."""
        layout = self.layout
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*ray_remote_args")  # the limits on retries have no other spelling yet
            return rows.map_batches(
                type(self.name, (_BatchActor,), {}),
                fn_constructor_args=(set_up, layout, self.relay, AllowedComponents()),
                compute=ray.data.ActorPoolStrategy(
                    min_size=layout.workers, max_size=self.most_actors, max_tasks_in_flight_per_actor=2
                ),
                batch_size=(gpu_batch or _GPU_BATCH_ROWS) if layout.gpus else None,
                batch_format="pyarrow",
                num_cpus=layout.threads,
                num_gpus=layout.gpus,
                memory=layout.memory,
                max_restarts=RETRIES,  # by default, Ray Data would restart for ever an actor that always dies
                max_task_retries=RETRIES,
            )

    def write(self, rows: ray.data.Dataset, write: Callable[[Any, pa.Table], None]) -> None:
        """Store each shard with `write`, and tell the relay of each with `Advanced(1, ...)`."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*ray_remote_args")
            rows.write_datasink(
                _ShardSink(write, self.shards, self.relay),
                concurrency=self._light_tasks,
                ray_remote_args={"num_cpus": 0, "max_retries": RETRIES},
            )

    def collect(self, rows: ray.data.Dataset) -> Iterator[tuple[int, pa.Table]]:
        """Yield each shard's position and rows in this process, as they finish."""
        for block in rows.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            yield from _whole_shards([block])

    @property
    def _light_tasks(self) -> int:
        """The tasks that read and write reserve no CPU, as the actors may hold every one. So their number is capped."""
        return max(1, self.layout.workers // 2, (total("CPU") - self.layout.workers) // 2)


class _ShardSource(ray.data.Datasource):
    """Reads each shard in a task of its own, as one block."""

    def __init__(self, read: Callable[[Any], pa.Table], shards: Sequence[Any], relay: Relay) -> None:
        super().__init__()
        self._read, self._shards, self._relay = read, shards, relay

    def get_name(self) -> str:
        return "Shards"

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *arguments: Any, **options: Any) -> list[ray.data.ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        readers = (partial(_read_block, self._read, *each, self._relay) for each in enumerate(self._shards))
        return [ray.data.ReadTask(reader, unknown) for reader in readers]


def _read_block(read: Callable[[Any], pa.Table], position: int, shard: Any, relay: Relay) -> list[pa.Table]:
    with relay.working():
        rows = read(shard)
    rows = rows.append_column(_SHARD, pa.repeat(position, len(rows)))
    return [rows.append_column(_SHARD_ROWS, pa.repeat(len(rows), len(rows)))]


class _BatchActor:
    """Loads the model once, and runs it on each batch."""

    def __init__(self, set_up: Callable[..., Any], layout: Layout, relay: Relay, allowed: AllowedComponents) -> None:
        self._model, self._relay = ModelActor(set_up, layout, [], allowed), relay
        limit_exit_time()

    def __call__(self, batch: pa.Table) -> pa.Table:
        with self._relay.working():
            rows = self._model.work(batch.drop_columns([_SHARD, _SHARD_ROWS]))
        return rows.append_column(_SHARD, batch[_SHARD]).append_column(_SHARD_ROWS, batch[_SHARD_ROWS])


class _ShardSink(ray.data.Datasink[None]):
    """Writes each shard under its own name. Writing one again does no harm, so Ray may repeat a task."""

    def __init__(self, write: Callable[[Any, pa.Table], None], shards: Sequence[Any], relay: Relay) -> None:
        self._write, self._shards, self._relay = write, shards, relay

    def get_name(self) -> str:
        return "Shards"

    def write(self, blocks: Iterable[Any], ctx: Any) -> None:
        for position, rows in _whole_shards(blocks):
            with self._relay.working():
                self._write(self._shards[position], rows)
            self._relay(Advanced(1, len(self._shards)))


def _whole_shards(blocks: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    """The position and rows of each shard in the blocks. Ray may have joined several small shards into one block."""
    table = pa.concat_tables(blocks)
    positions = table[_SHARD].to_numpy()
    for position in np.unique(positions):
        rows = table.filter(positions == position)
        if len(rows) != rows[_SHARD_ROWS][0].as_py():
            raise RuntimeError("Ray Data has cut a shard in two, which this version of nlo does not expect of it.")
        yield int(position), rows.drop_columns([_SHARD, _SHARD_ROWS])
