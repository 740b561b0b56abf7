"""How fast one worker is fed vectors of the paper's width, in the batches of the paper's GAN."""

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from benchmarks.speed.timing import Row, rate
from nlo_core.corpus.shards import vector_column, write_shard
from nlo_core.kernels.memory import keep_freed_memory
from nlo_core.pipeline.stages.corpus import SHARD_ROWS
from nlo_core.storage.location import Location
from nlo_core.training.batching import Shards
from nlo_core.training.prefetch import prefetched

_WIDTH, _BATCH, _RATE = 2048, 320, "{:,.0f} rows/s"


def feed(folder: Path, rows: int, device: torch.device) -> Iterator[Row]:
    """The shards are links to one file, but each is decoded and cached on its own."""
    vectors = np.random.default_rng(0).standard_normal((SHARD_ROWS, _WIDTH), np.float32)
    write_shard(Location.parse(folder / "train/00000.parquet"), pa.table({"vector": vector_column(vectors)}))
    for number in range(1, -(-rows // SHARD_ROWS)):
        os.link(folder / "train/00000.parquet", folder / f"train/{number:05}.parquet")
    keep_freed_memory()  # as the training loop does
    shards = Shards("train", vectors=Location.parse(folder))

    def epoch(seed: int) -> float:
        batches = itertools.islice(prefetched(shards.batches(_BATCH, seed), device), shards.rows // _BATCH)
        return rate(lambda: sum(len(batch.vectors.to(device, non_blocking=True)) for batch in batches))

    measured = f"a shuffled epoch of {shards.rows:,} rows, {_WIDTH} wide"
    yield Row("the loader, filling its cache", measured, epoch(0), _RATE, None)
    yield Row("the loader, from a warm cache", "the next epoch", epoch(1), _RATE, 110_000)
