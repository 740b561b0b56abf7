"""Training state on disk: weights, optimisers and the curve so far, in one safetensors file a checkpoint.

Batches and noise are functions of the step, so there is no random state or data position to save. Until the
learning rate starts to decay, training does not depend on its planned length either. Checkpoints up to that
point are named without the length, and a run with more steps carries on from them.

A checkpoint is found by its file's name, at any depth below the stage's folder of checkpoints. So training that began
under Ray Train, which keeps each in a folder of its own, goes on without Ray or under another version of it.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.optim import Optimizer

from nlo_core.events import Point
from nlo_core.storage.location import Location
from nlo_core.storage.tensor_file import mapped_tensors, write_tensors

_NAME = re.compile(r"(?:.*/)?v1-step-(\d+)(?:-of-(\d+))?(?:-replica-(\d+))?\.safetensors")

Snapshot = Callable[[Location], None]
"""Writes a copy of the training state into the folder that it is called with."""


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints in `folder` that a training of `steps` steps can carry on from."""

    folder: Location
    steps: int
    steady_steps: int
    """The steps before the learning rate starts to decay."""
    replica: int = 0
    replicas: int = 1
    """Replicas differ between their averages, so each has a file of its own. A checkpoint needs them all."""

    def snapshot(self, step: int, networks: nn.Module, optimisers: Sequence[Optimizer], curve: list[Point]) -> Snapshot:
        """Copy the state, so that training may go on while the copy is written."""
        tensors = {f"network/{name}": value for name, value in networks.state_dict().items()}
        for number, optimiser in enumerate(optimisers):
            for parameter, state in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser{number}/{parameter}/{name}": value for name, value in state.items()}
        tensors["curve"] = torch.frombuffer(bytearray(json.dumps(curve).encode()), dtype=torch.uint8)
        length = f"-of-{self.steps}" if step > self.steady_steps else ""
        replica = f"-replica-{self.replica}" if self.replica else ""
        copies = {name: value.to("cpu", copy=True).contiguous() for name, value in tensors.items()}

        def write(folder: Location) -> None:
            write_tensors(folder / f"v1-step-{step}{length}{replica}.safetensors", copies)
            copies.clear()  # the writer may hold this function until the next checkpoint
            if not self.replica:
                self.prune(keep=2)

        return write

    def restore(self, networks: nn.Module, optimisers: Sequence[Optimizer]) -> tuple[int, list[Point]]:
        """Load the latest whole checkpoint. Returns its step and curve, which are 0 and empty with none."""
        for step, files in self._usable():
            # The error means that the file was cut short.
            with suppress(SafetensorError), mapped_tensors(files[self.replica]) as tensors:
                networks.load_state_dict(_under("network/", tensors))
                for number, optimiser in enumerate(optimisers):
                    state: dict[int, dict[str, Tensor]] = {}
                    for path, value in _under(f"optimiser{number}/", tensors).items():
                        parameter, name = path.split("/")
                        state.setdefault(int(parameter), {})[name] = value.clone()
                    optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
                return step, json.loads(tensors["curve"].numpy().tobytes())
        return 0, []

    def prune(self, keep: int) -> None:
        """Keep the latest `keep` checkpoints, and the one that a longer run would carry on from."""
        usable = self._usable()
        branch = next((step for step, _ in usable if step <= self.steady_steps), None)
        for file in (file for step, files in usable[keep:] if step != branch for file in files.values()):
            with suppress(FileNotFoundError):  # Ray Train deletes old checkpoints too
                file.delete()

    def _usable(self) -> list[tuple[int, dict[int, Location]]]:
        """The checkpoints that a run of this length would have written itself, latest first.

        Each is its step, and its files by replica.
        """
        by_folder = defaultdict[tuple[int, str], dict[int, Location]](dict)
        for path in self.folder.sizes():
            if match := _NAME.fullmatch(path):
                step, length = int(match[1]), match[2]
                if int(length) == self.steps if length else step <= self.steady_steps:
                    by_folder[step, path.rpartition("/")[0]][int(match[3] or 0)] = self.folder / path
        whole = [(step, files) for (step, _), files in by_folder.items() if len(files) == self.replicas]
        return sorted(whole, key=lambda checkpoint: -checkpoint[0])


def latest_step(folder: Location) -> int:
    """The step of the latest checkpoint in a folder, or 0 with none."""
    return max((int(match[1]) for path in folder.sizes() if (match := _NAME.fullmatch(path))), default=0)


class CheckpointWriter:
    """Writes checkpoints into a plain folder, on a thread, while training goes on.

    Under Ray Train, a subclass reports them to Ray instead. Every worker of a group makes the same calls.
    """

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self._writing: Future[None] | None = None

    def start(self, snapshot: Snapshot | None, metrics: Point, lasting: bool) -> None:
        """Begin to write a checkpoint. Only the leading worker has a `snapshot`, unless each is a replica.

        `lasting` marks the checkpoint that a longer run would carry on from, which outlasts the later ones.
        """
        if snapshot:
            thread = ThreadPoolExecutor(1)
            self._writing = thread.submit(snapshot, self.folder)
            thread.shutdown(wait=False)

    def wait(self) -> None:
        """Return once the last checkpoint is written, or raise what stopped that, such as a full disk."""
        if self._writing:
            self._writing.result()

    def finish(self, part: Location | None, metrics: Point) -> None:
        """Handle the end of training. The leading worker gives the folder of the trained network."""


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
