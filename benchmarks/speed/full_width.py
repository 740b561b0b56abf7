"""A whole short run with the paper's widths: each network's rate, the GPU's memory, and the loader's rate."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import torch

from benchmarks.scale.loader import feed
from benchmarks.speed.timing import Row
from benchmarks.speed.workload import Workload
from nlo_core.storage.memo import FOLDER_VARIABLE

_STEPS = {"encoder": 1000, "decoder": 1000, "gan": 2000}
_EVALUATION = {"evaluation.samples": 2000, "evaluation.interpolations": 10, "evaluation.neighbours": 100}


def full_width(workload: Workload) -> Iterator[Row]:
    changes = {f"{name}.steps": steps for name, steps in _STEPS.items()} | _EVALUATION
    torch.cuda.reset_peak_memory_stats()
    with tempfile.TemporaryDirectory(prefix="nlo-speed-") as scratch:
        plan = workload.plan_for(changes, "paper", Path(scratch))
        workload.builder.build(plan.stages.values())
        for stage in plan.stages.values():
            if stage.name in _STEPS:
                last, seconds = stage.summary()["last"], stage.summary()["seconds"]
                measure = "frechet" if stage.name == "gan" else "valid_loss"
                measured = f"{_STEPS[stage.name]:,} steps, to a {measure} of {last[measure]:.3g}"
                yield Row(f"full width: {stage.name}", measured, _STEPS[stage.name] / seconds, "{:.0f} steps/s", None)
        bleu = plan.evaluation.summary()["reconstruction"]["bleu"]
    yield Row("full width: peak memory", f"BLEU {bleu:.1f}", torch.cuda.max_memory_allocated() / 1e9, "{:.1f} GB", None)


def loader(workload: Workload) -> Iterator[Row]:
    with (
        tempfile.TemporaryDirectory(prefix="nlo-speed-") as scratch,
        patch.dict(os.environ, {FOLDER_VARIABLE: scratch}),
    ):
        yield from feed(Path(scratch), 250_000, workload.device)
