"""What Ray Train and Ray Data cost, and what a second worker gains. All of it shares one private Ray."""

import itertools
import os
import statistics
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from benchmarks.speed.timing import SHARE, TIMES, Row, rate
from benchmarks.speed.workload import Workload, decoder_training
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.shards import read_shard, shard_names
from nlo_core.events import Listener, Measured, ignore
from nlo_core.kernels.memory import keep_freed_memory
from nlo_core.kernels.products import tensor_cores
from nlo_core.pipeline.pieces import PieceFiles
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.runner import Stream
from nlo_core.pipeline.schedule import Layout
from nlo_core.pipeline.stages.vectors import BatchEncoder, pieces
from nlo_core.training.batching import Batch
from nlo_core.training.loop import Objective
from nlo_core.training.workers import WorkerGroup
from ray_jobs.cluster import stay_connected

if TYPE_CHECKING:
    from ray_jobs.runner import RayRunner

_STEPS, _ROUNDS = 20, 5
_ENCODER, _SENTENCES, _REPEATS = "sentence-transformers/all-MiniLM-L6-v2", 15_000, 3
# The rival has no start to spread and merges no repeats, so a share of the sentences gives its rate.
_RIVALS_STRIDE = 4


def runner(plan: Plan, workers: int = 1, listener: Listener = ignore) -> "RayRunner":
    stay_connected(None)
    from ray_jobs.capacity import Capacity
    from ray_jobs.runner import RayRunner

    return RayRunner(Capacity(plan.settings.compute, can_grow=False), listener, Layout(workers, 1, 0))


def workers(workload: Workload) -> Iterator[Row]:
    plan, threads = workload.plan, torch.get_num_threads()
    objective = decoder_training(plan, WorkerGroup())
    held = list(itertools.islice(objective.batches(0), _STEPS))

    def from_memory() -> float:
        torch.set_num_threads(1)
        try:
            return rate(partial(_train, objective, held))
        finally:
            torch.set_num_threads(threads)

    events: list[object] = []
    needs = plan.decoder.kind.training_needs(plan.settings)

    def under_ray(count: int, together: bool = True, batches: int = 1) -> float:
        assert needs is not None
        runner(plan, count, events.append).train(
            partial(_time_worker, plan, together, batches), needs, plan.cache / "timing"
        )
        return next(event.curve[0]["rate"] for event in reversed(events) if isinstance(event, Measured))

    rounds = [
        (from_memory(), under_ray(1), under_ray(2), under_ray(2, batches=2), under_ray(2, together=False))
        for _ in range(_ROUNDS)
    ]
    memory, one, two, doubled, apart = map(statistics.median, zip(*rounds, strict=True))
    measured = f"{doubled:,.0f} against {apart:,.0f} tokens/s from two independent processes"
    yield Row("two workers, with the batch doubled", measured, doubled / apart, SHARE, 0.85)
    yield Row("two workers, with one batch", f"{two:,.0f} against {one:,.0f} tokens/s from one", two / one, TIMES, None)
    measured = f"{one:,.0f} against {memory:,.0f} tokens/s from memory"
    yield Row("a step fed from Parquet under Ray Train", measured, one / memory, SHARE, 0.9)


@tensor_cores()
def _train(objective: Objective, batches: Iterable[Batch]) -> float:
    tokens = 0
    for step, batch in enumerate(itertools.islice(batches, _STEPS), 1):
        objective.step(step, batch)
        tokens += int(batch.lengths.sum())
    return tokens


def _time_worker(plan: Plan, together: bool, batches: int, workers: WorkerGroup, _: object, listener: Listener) -> None:
    """Apart, each worker trains a decoder of its own, and their rates are added."""
    keep_freed_memory()
    objective = decoder_training(plan, workers if together else workers.single(), batches)
    _train(objective, objective.batches(0))  # each `fit` has new workers, which need warming up
    workers.barrier()
    own = rate(partial(_train, objective, objective.batches(0)))
    listener(Measured("decoder", [{"rate": own if together else float(workers.all_reduce([], torch.tensor([own])))}]))


def encoding(workload: Workload) -> Iterator[Row]:
    sentences = list(itertools.islice(Source(*workload.files).sentences(), _SENTENCES))
    repeated = [sentence for sentence in sentences[: _SENTENCES // _REPEATS] for _ in range(_REPEATS)]
    for name, lines, target in (("", sentences, 0.9), (f", each {_REPEATS} times in a row", repeated, 1)):
        with tempfile.TemporaryDirectory(prefix="nlo-speed-") as scratch:
            ours, theirs = _encode(lines, Path(scratch))
        measured = f"{ours:,.0f} against {theirs:,.0f} sentences/s"
        yield Row(f"all-MiniLM-L6-v2 on Ray Data{name}", measured, ours / theirs, TIMES, target)


def _encode(lines: list[str], folder: Path) -> tuple[float, float]:
    """Our rate from the first shard's start to the last one's end, and that of `SentenceTransformer.encode`."""
    from sentence_transformers import SentenceTransformer

    (folder / "corpus.txt").write_text("\n".join(lines), encoding="utf-8")
    changes = {"encoder.name": _ENCODER, "corpus.reference_share": 0.001}
    workload = Workload([str(folder / "corpus.txt")], folder, torch.device("cpu"))
    plan = workload.plan_for(changes)
    workload.builder.build([plan.corpus, plan.encoder])
    names = shard_names(plan.corpus.folder, "train", "valid")
    texts = [text for name in names for text in read_shard(plan.corpus.folder / name, ["text"])["text"].to_pylist()]
    files = PieceFiles(plan.corpus.folder, plan.vectors.folder, paired=False)
    runner(plan).stream(Stream(files.read, partial(_marking_start, plan, folder), files.write), pieces(plan.vectors))
    ended = max(file.stat().st_mtime for file in Path(files.vectors.path).rglob("*.parquet"))
    model = SentenceTransformer(_ENCODER, device="cpu")
    seconds = ended - min(file.stat().st_mtime for file in folder.glob("began-*"))
    return len(texts) / seconds, rate(lambda: len(model.encode(texts[::_RIVALS_STRIDE], show_progress_bar=False)))


def _marking_start(plan: Plan, folder: Path, device: torch.device) -> BatchEncoder:
    encoder = BatchEncoder(plan.encoder.part, device)
    (folder / f"began-{os.getpid()}").touch()
    return encoder
