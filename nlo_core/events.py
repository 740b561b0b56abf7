"""What a running pipeline tells whoever shows or logs its progress."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Point = dict[str, float]
"""One point of a training curve: `step`, and the values measured there."""
Summary = dict[str, Any]
"""Figures about a finished stage, stored as JSON."""


@dataclass(frozen=True)
class Started:
    title: str
    stage: str = ""
    """The stage's name, which its folder has too. Work that is no stage has none."""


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
    stage: str = ""


Event = Started | Advanced | Measured | Notice | Finished
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener for work that nobody watches."""
