"""What a running pipeline tells whoever shows or logs its progress."""

from collections.abc import Callable
from dataclasses import dataclass

Point = dict[str, float]
"""One point of a training curve: `step`, and the values measured there."""


@dataclass(frozen=True)
class Started:
    title: str


@dataclass(frozen=True)
class Advanced:
    """The current stage has done `done` of `total` steps or shards."""

    done: int
    total: int


@dataclass(frozen=True)
class Measured:
    stage: str
    curve: list[Point]


@dataclass(frozen=True)
class Notice:
    text: str
    warning: bool = False


@dataclass(frozen=True)
class Finished:
    title: str
    seconds: float
    reused: bool


Event = Started | Advanced | Measured | Notice | Finished
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener for work that nobody watches."""
