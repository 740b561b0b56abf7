"""Which of a job's stages run at the same time, and on which workers. This module imports no torch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(frozen=True)
class Layout:
    """The workers of one stage."""

    workers: int
    threads: int
    gpus: float
    """The GPUs for each worker."""
    memory: int = 0
    """The memory for each worker, in bytes."""

    @property
    def bundle(self) -> dict[str, float]:
        return {"CPU": self.threads} | {name: n for name, n in (("GPU", self.gpus), ("memory", self.memory)) if n}

    @property
    def devices(self) -> int:
        """How many GPUs it holds, or how many CPUs if it has no GPU."""
        return self.workers * (1 if self.gpus else self.threads)

    def __str__(self) -> str:
        each = f"{self.gpus:g} GPU" if self.gpus else f"{self.threads} CPU{'s' * (self.threads > 1)}"
        each += f" and {self.memory / 1e9:.1f} GB" * bool(self.memory)
        return f"{self.workers} worker{'s' * (self.workers > 1)} with {each}{' each' * (self.workers > 1)}"


class Demand(NamedTuple):
    """What a stage runs on. With neither a pool nor training workers, it runs in the driver."""

    key: str
    uses_pool: bool
    trains: bool


@dataclass(frozen=True)
class Schedule:
    """A stage starts once its inputs are finished and its devices are free. With the defaults, one runs at a time."""

    devices: int = 1
    """How many GPUs the job has, or how many CPUs if it uses no GPU."""
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    """The workers of each network, by its stage's key."""
    priority: Sequence[str] = ()
    """Stages' keys, in the order in which they are offered devices. Any other stage comes after these."""

    def starting(self, ready: Iterable[Demand], free: int) -> list[tuple[str, int]]:
        """The keys of those `ready` stages that start now, each with the number of devices that it takes.

        A network takes its layout's, a pool takes all that are free, and work in the driver takes none.
        """
        places = {key: place for place, key in enumerate(self.priority)}
        started = []
        for key, uses_pool, trains in sorted(ready, key=lambda demand: places.get(demand.key, len(places))):
            if trains:
                devices = min(self.layouts[key].devices, self.devices) if key in self.layouts else self.devices
            else:
                devices = max(1, free) if uses_pool else 0
            if devices <= free:
                started.append((key, devices))
                free -= devices
        return started[:1] if self.devices == 1 else started
