"""Decoding a file of vectors: in this process, or on Ray Data's actors with each finished chunk kept for a resume."""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.events import Listener, Notice
from nlo_core.search.defences import Defence
from nlo_core.search.search import Recovered
from nlo_core.settings.key import digest
from nlo_core.storage.location import Location
from ray_jobs.searcher import Searcher, SearchRequest

if TYPE_CHECKING:
    from ray_jobs.runner import RayRunner

_CPU_CHUNK, _GPU_CHUNK, _UNEDITED_CHUNK = 8, 128, 2048
"""The vectors in one item of work. A chunk takes under a minute, which is the most that a stop can lose of it."""
_CHUNKS_A_JOB = 4096
"""Each Ray Data job holds its chunks' vectors in memory, so a large file takes several jobs."""


def decode_here(searcher: Searcher, vectors: Vectors, defence: Defence) -> Iterator[Recovered]:
    for block in vectors.blocks():
        yield from searcher.search(block, defence)


def decode_on_ray(
    searcher: Searcher, vectors: Vectors, defence: Defence, runner: "RayRunner", kept: Location, listener: Listener
) -> Iterator[Recovered]:
    """The results in order. Each chunk's are stored below `kept` as they arrive, and deleted at the end."""
    request = searcher.request
    size = _UNEDITED_CHUNK if not request.edits else _GPU_CHUNK if runner.uses_gpus else _CPU_CHUNK
    parts = searcher.model._folder.manifest.model_dump() if searcher.model else None
    folder = kept / digest([vectors.digest(), asdict(request), parts, size])
    starts = range(0, len(vectors), size)
    done = {int(file.name.removesuffix(".json")) for file in folder.children() if file.name[0].isdecimal()}
    if done:
        listener(Notice(f"Resuming: {len(done):,} of {len(starts):,} chunks are done."))
    for first in range(0, len(starts), _CHUNKS_A_JOB):
        own = starts[first : first + _CHUNKS_A_JOB]
        left = [start for start in own if start not in done]
        chunks = [np.array(vectors.matrix[start : start + size], np.float32) for start in left]
        finishing = runner.as_finished(partial(_set_up, request, defence), chunks)
        for start in own:
            while start not in done:
                position, rows = next(finishing)
                (folder / f"{left[position]}.json").write_json(rows)
                done.add(left[position])
            yield from (Recovered(**row) for row in (folder / f"{start}.json").read_json())
        next(finishing, None)  # which lets Ray Data end its job
    folder.delete()


def _set_up(request: SearchRequest, defence: Defence, device: torch.device) -> Callable[[np.ndarray], object]:
    searcher = Searcher(request, str(device))
    return lambda vectors: [asdict(each) for each in searcher.search(vectors, defence)]
