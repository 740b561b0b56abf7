"""Training state on disk: weights, optimisers and the curve so far, in one safetensors file a checkpoint.

Batches and noise are functions of the step, so there is no random state or data position to save. Until the
learning rate starts to decay, training does not depend on its planned length either. Checkpoints up to that
point are named without the length, and a run with more steps carries on from them.
"""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.optim import Optimizer

from nlo_core.events import Point
from nlo_core.storage.location import Location

_NAME = re.compile(r"v1-step-(\d+)(?:-of-(\d+))?\.safetensors")


@dataclass(frozen=True)
class Checkpoints:
    folder: Location
    steps: int
    steady_steps: int
    """The steps before the learning rate starts to decay."""

    def snapshot(
        self, step: int, networks: nn.Module, optimisers: Sequence[Optimizer], curve: list[Point]
    ) -> Callable[[], None]:
        """Copies the state, and returns what writes that copy. Training may go on meanwhile."""
        tensors = {f"network/{name}": value for name, value in networks.state_dict().items()}
        for number, optimiser in enumerate(optimisers):
            for parameter, state in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser{number}/{parameter}/{name}": value for name, value in state.items()}
        tensors["curve"] = torch.frombuffer(bytearray(json.dumps(curve).encode()), dtype=torch.uint8)
        length = f"-of-{self.steps}" if step > self.steady_steps else ""
        copies = {name: value.to("cpu", copy=True).contiguous() for name, value in tensors.items()}

        def write() -> None:
            (self.folder / f"v1-step-{step}{length}.safetensors").write_bytes(save(copies))
            self.prune(keep=2)

        return write

    def restore(self, networks: nn.Module, optimisers: Sequence[Optimizer]) -> tuple[int, list[Point]]:
        """Load the latest whole checkpoint. Returns its step and curve, which are 0 and empty with none."""
        for step, file in self._usable():
            try:
                tensors = load(file.read_bytes())
            except SafetensorError:  # cut short
                continue
            networks.load_state_dict(_under("network/", tensors))
            for number, optimiser in enumerate(optimisers):
                state: dict[int, dict[str, Tensor]] = {}
                for path, value in _under(f"optimiser{number}/", tensors).items():
                    parameter, name = path.split("/")
                    state.setdefault(int(parameter), {})[name] = value
                optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
            return step, json.loads(tensors["curve"].numpy().tobytes())
        return 0, []

    def prune(self, keep: int) -> None:
        """Keep the latest `keep` checkpoints, and the one that a longer run would carry on from."""
        usable = self._usable()
        branch = next((step for step, _ in usable if step <= self.steady_steps), None)
        for step, file in usable[keep:]:
            if step != branch:
                file.delete()

    def _usable(self) -> list[tuple[int, Location]]:
        """The checkpoints that a run of this length would have written itself, latest first."""
        found = []
        for file in self.folder.children():
            if match := _NAME.fullmatch(file.name):
                step, length = int(match[1]), match[2]
                if int(length) == self.steps if length else step <= self.steady_steps:
                    found.append((step, file))
        return sorted(found, key=lambda checkpoint: -checkpoint[0])


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)}
