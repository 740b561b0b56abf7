"""The one training loop."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from nlo_core.errors import DivergedError, RunFailedError
from nlo_core.events import Advanced, Listener, Measured, Notice, Point
from nlo_core.kernels.memory import keep_freed_memory
from nlo_core.kernels.products import tensor_cores
from nlo_core.storage.location import Location
from nlo_core.training.batching import Batch
from nlo_core.training.checkpoints import Checkpoints, CheckpointWriter
from nlo_core.training.prefetch import prefetched
from nlo_core.training.workers import WorkerGroup

LOG_STEPS = 25
"""Losses leave the device, are checked and become a point of the curve this often."""
_RECENT_POINTS = 100
"""So many points of a curve reach back to its last validation."""
_PROGRESS_SECONDS = 0.5


class Objective(Protocol):
    """The networks that are trained, their batches, their update and their validation."""

    name: str
    """The section of the settings that it belongs to."""
    networks: nn.Module
    """All that a checkpoint must hold, apart from the optimisers."""
    optimisers: Sequence[Optimizer]
    steps: int
    steady_steps: int
    """How many of the first steps would be the same in a longer run: those before the learning rate decays."""
    validate_steps: int
    """A multiple of `LOG_STEPS`."""

    def batches(self, start: int) -> Iterator[Batch]: ...

    def step(self, step: int, batch: Batch) -> dict[str, Tensor]:
        """Train on a global batch. Returns its losses, which are the same on every worker."""

    def validate(self) -> Point:
        """Measure the networks on the validation split. Only the leading worker calls this."""

    def warning(self, point: Point) -> str | None:
        """What a validation says is going wrong, if anything."""

    def save(self, folder: Location) -> None:
        """Store the result as a part of the model. The leading worker calls this after training."""


@runtime_checkable
class Replicated(Protocol):
    """An objective whose workers may each have a copy of their own, with its own weights and optimisers."""

    replicas: int


def checkpoints_of(objective: Objective, folder: Location, workers: WorkerGroup) -> Checkpoints:
    replicas = objective.replicas if isinstance(objective, Replicated) else 1
    return Checkpoints(folder, objective.steps, objective.steady_steps, workers.rank % replicas, replicas)


@dataclass
class Throughput:
    """What all the workers have trained on in `seconds`. A network that reads no text has no tokens or sentences."""

    steps: int = 0
    sentences: int = 0
    tokens: int = 0
    seconds: float = 0

    def add(self, batch: Batch, seconds: float) -> None:
        self.steps += 1
        self.sentences += len(batch.lengths)
        self.tokens += int(batch.lengths.sum())
        self.seconds += seconds


@tensor_cores()
def train(
    stage: str,
    objective: Objective,
    workers: WorkerGroup,
    writer: CheckpointWriter,
    listener: Listener,
    checkpoint_seconds: float = 60,
    after_validation: Callable[[int, Throughput], None] | None = None,
) -> list[Point]:
    """Train to the end, from the latest checkpoint in the writer's folder, and return the curve.

    Events name the training `stage`. `after_validation` gets the step, and the throughput since the validation before.
    """
    keep_freed_memory()
    checkpoints = checkpoints_of(objective, writer.folder, workers)
    start, curve = checkpoints.restore(objective.networks, objective.optimisers)
    # This also waits, so that no checkpoint is written or pruned until every worker has read the same one.
    if not workers.agree(start):
        raise RunFailedError(f"A checkpoint of the {stage} is damaged. Delete {writer.folder}, and repeat the command.")
    if start:
        listener(Notice(f"{stage}: carrying on from step {start:,} of {objective.steps:,}"))
    branch = objective.steady_steps // LOG_STEPS * LOG_STEPS
    saved_at = shown_at = stepped_at = time.monotonic()
    recent: list[dict[str, Tensor]] = []
    throughput, warned = Throughput(), False

    def validate(point: Point) -> None:
        nonlocal throughput, warned
        point |= objective.validate()
        _require_finite(point, objective.name)
        listener(Measured(stage, curve))
        if after_validation and throughput.steps:
            after_validation(int(point["step"]), throughput)
        throughput = Throughput()
        if not warned and (text := objective.warning(point)):
            warned = True
            listener(Notice(text, warning=True))

    def save(step: int) -> None:
        writer.wait()  # so that only one copy of the state is in memory
        state = objective.networks, objective.optimisers, curve
        snapshot = checkpoints.snapshot(step, *state) if workers.rank == checkpoints.replica else None
        writer.start(snapshot, {"step": step} | latest_losses(curve), lasting=step == branch)

    listener(Advanced(start, objective.steps))
    batches = prefetched(objective.batches(start), workers.device)
    try:
        for step, batch in zip(range(start + 1, objective.steps + 1), batches, strict=False):
            recent.append(objective.step(step, batch))
            if step % LOG_STEPS == 0 or step == objective.steps:
                means = {name: torch.stack([losses[name] for losses in recent]).mean().item() for name in recent[0]}
                curve.append({"step": step, **means})
                recent.clear()
                _require_finite(curve[-1], objective.name)
            throughput.add(batch, time.monotonic() - stepped_at)
            if step % LOG_STEPS == 0:
                if workers.is_leader and step % objective.validate_steps == 0:
                    validate(curve[-1])
                if workers.leader_decides(step == branch or time.monotonic() - saved_at >= checkpoint_seconds):
                    save(step)
                    saved_at = time.monotonic()
            if (stepped_at := time.monotonic()) - shown_at > _PROGRESS_SECONDS:
                shown_at = stepped_at
                listener(Advanced(step, objective.steps, latest_losses(curve)))
    finally:
        writer.wait()

    if workers.is_leader and objective.steps % objective.validate_steps:
        validate(curve[-1])
    listener(Advanced(objective.steps, objective.steps, latest_losses(curve)))
    return curve


def latest_losses(curve: Sequence[Point]) -> Point:
    """The latest value of each measure on a curve. Those of validation are on only some of its points."""
    return {name: value for point in curve[-_RECENT_POINTS:] for name, value in point.items() if name != "step"}


def _require_finite(point: Point, name: str) -> None:
    for measure, value in point.items():
        if not math.isfinite(value):
            raise DivergedError(
                f"Training the {name} diverged: its {measure} was {value} by step {point['step']:,.0f}. Lower "
                f"the learning rate in the `{name}` settings and run again; finished stages are kept."
            )
