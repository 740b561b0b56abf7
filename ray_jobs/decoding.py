"""Decoding a file of vectors on Ray Data's actors, with each finished chunk kept for a resume."""

import base64
import hashlib
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch
from cryptography.fernet import Fernet

from nlo_core import Inverter, OutlineModel
from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.corpus.shards import vector_matrix
from nlo_core.events import Listener
from nlo_core.search.defences import Defence
from nlo_core.search.search import Recovered
from nlo_core.settings.key import digest
from nlo_core.storage.location import Location
from nlo_core.storage.shard_store import ShardStore
from ray_jobs.search_request import SearchRequest

if TYPE_CHECKING:
    from ray_jobs.runner import RayRunner

_CPU_CHUNK, _GPU_CHUNK, _UNEDITED_CHUNK = 8, 128, 2048
"""The vectors in one item of work. A chunk takes under a minute, which is the most that a stop can lose of it."""
_CHUNKS_A_JOB = 4096
"""Each Ray Data job holds its chunks' vectors in memory, so a large file takes several jobs."""
_RESULTS = pa.schema(
    {"text": pa.string(), "similarity": pa.float64(), "exact": pa.bool_(), "calls": pa.int64(), "poor": pa.bool_()}
)


def decode_on_ray(
    request: SearchRequest,
    model: OutlineModel | Inverter,
    vectors: Vectors,
    defence: Defence,
    runner: "RayRunner",
    kept: Location | None,
    listener: Listener,
) -> Generator[Recovered, None, None]:
    """The results in order. Each chunk's are stored below `kept` as they arrive, and deleted at the end.

    A job that is stopped leaves them there, so each is encrypted with a key that only its own vectors give. With no
    such folder, the job cannot resume. A caller that may stop early must close the generator before it leaves Ray.
    """
    size = _UNEDITED_CHUNK if not request.edits else _GPU_CHUNK if runner.uses_gpus else _CPU_CHUNK
    parts = model.folder.manifest.model_dump() if isinstance(model, OutlineModel) else None
    store = kept and ShardStore(kept / digest([vectors.digest(), asdict(request), parts, size]))
    start_of = {f"{start}.parquet": start for start in range(0, len(vectors), size)}
    names = list(start_of)
    missing = set(store.missing(names, listener) if store else names)

    def chunk(name: str) -> np.ndarray:
        return np.array(vectors.matrix[start_of[name] : start_of[name] + size], np.float32)

    for first in range(0, len(names), _CHUNKS_A_JOB):
        in_job = names[first : first + _CHUNKS_A_JOB]
        to_decode = [name for name in in_job if name in missing]
        tables = [pa.table({"vector": _as_column(chunk(name))}) for name in to_decode]
        arrived: dict[str, pa.Table] = {}
        with closing(runner.as_finished(partial(_set_up, request, defence), tables)) as finishing:
            for name in in_job:
                if store and name not in missing:
                    arrived[name] = store.read(name, _cipher(chunk(name)))
                while name not in arrived:
                    position, rows = next(finishing)
                    arrived[finished := to_decode[position]] = rows
                    if store:
                        store.write(finished, rows, _cipher(chunk(finished)))
                yield from (Recovered(**row) for row in arrived.pop(name).to_pylist())
            next(finishing, None)  # which lets Ray Data end its job as finished
    if store:
        store.folder.delete()


def _as_column(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])


def _cipher(chunk: np.ndarray) -> Fernet:
    """Whoever has the vectors could recover their text anyway, and nobody else can make this key."""
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(chunk.tobytes()).digest()))


def _set_up(request: SearchRequest, defence: Defence, device: torch.device) -> Callable[[pa.Table], pa.Table]:
    """A function from rows that have a `vector` to rows that have the fields of `Recovered`."""
    model = request.open(str(device))

    def decode(rows: pa.Table) -> pa.Table:
        recovered = request.search(model, vector_matrix(rows["vector"]), defence)
        return pa.Table.from_pylist([asdict(each) for each in recovered], _RESULTS)

    return decode
