"""Decoding a file of vectors on Ray Data's actors, with each finished chunk kept for a resume."""

import base64
import hashlib
import json
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from cryptography.fernet import Fernet

from nlo_core import Inverter, OutlineModel
from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.events import Listener, Notice
from nlo_core.search.defences import Defence
from nlo_core.search.search import Recovered
from nlo_core.settings.key import digest
from nlo_core.storage.location import Location
from ray_jobs.search_request import SearchRequest

if TYPE_CHECKING:
    from ray_jobs.runner import RayRunner

_CPU_CHUNK, _GPU_CHUNK, _UNEDITED_CHUNK = 8, 128, 2048
"""The vectors in one item of work. A chunk takes under a minute, which is the most that a stop can lose of it."""
_CHUNKS_A_JOB = 4096
"""Each Ray Data job holds its chunks' vectors in memory, so a large file takes several jobs."""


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
    folder = kept and kept / digest([vectors.digest(), asdict(request), parts, size])
    starts = range(0, len(vectors), size)
    files = folder.children() if folder else []
    stored = {int(file.name): file for file in files if file.name.isdecimal()}

    def chunk_at(start: int) -> np.ndarray:
        return np.array(vectors.matrix[start : start + size], np.float32)

    if stored:
        listener(Notice(f"Resuming: {len(stored):,} of {len(starts):,} chunks are done."))
    for first in range(0, len(starts), _CHUNKS_A_JOB):
        own = starts[first : first + _CHUNKS_A_JOB]
        left = [start for start in own if start not in stored]
        chunks = [chunk_at(start) for start in left]
        arrived: dict[int, Any] = {}
        with closing(runner.as_finished(partial(_set_up, request, defence), chunks)) as finishing:
            for start in own:
                while start not in stored and start not in arrived:
                    position, rows = next(finishing)
                    arrived[left[position]] = rows
                    if folder:
                        token = _cipher(chunks[position]).encrypt(json.dumps(rows).encode())
                        (folder / str(left[position])).write_bytes(token)
                if start in stored:
                    arrived[start] = json.loads(_cipher(chunk_at(start)).decrypt(stored[start].read_bytes()))
                rows = arrived.pop(start)
                yield from (Recovered(**row) for row in rows)
            next(finishing, None)  # which lets Ray Data end its job as finished
    if folder:
        folder.delete()


def _cipher(chunk: np.ndarray) -> Fernet:
    """Whoever has the vectors could recover their text anyway, and nobody else can make this key."""
    return Fernet(base64.urlsafe_b64encode(hashlib.sha256(chunk.tobytes()).digest()))


def _set_up(request: SearchRequest, defence: Defence, device: torch.device) -> Callable[[np.ndarray], object]:
    model = request.open(str(device))
    return lambda vectors: [asdict(each) for each in request.search(model, vectors, defence)]
