"""What a running pipeline tells whoever shows or logs its progress."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

Point = dict[str, float]
"""One point of a training curve: `step`, and the values measured there."""
Summary = dict[str, Any]
"""Figures about a finished stage, stored as JSON."""


@dataclass(frozen=True)
class Started:
    """A stage, or other work with a title, has begun."""

    title: str
    stage: str = ""
    """The stage's name, which its folder has too. Work that is no stage has none."""


@dataclass(frozen=True)
class Advanced:
    """A stage has done `done` of `total` steps or shards."""

    done: int
    total: int
    losses: Point = field(default_factory=dict)
    """In training, the latest value of each measure, such as `loss` and `valid_loss`."""
    stage: str = ""
    """Which stage it is, where several may be running. With no name, it is the work that started last."""


@dataclass(frozen=True)
class TrialChanged:
    """A sweep's trial has begun, been scored or ended."""

    number: int
    state: str
    settings: dict[str, Any]
    rppl: float | None
    """Its latest score on the validation split, if it has one."""


@dataclass(frozen=True)
class Measured:
    """A stage's training curve so far."""

    stage: str
    curve: list[Point]


@dataclass(frozen=True)
class Validated:
    """How fast a network has trained since its last validation, and a few sentences from it, if it writes any."""

    stage: str
    step: int
    speed: Point
    samples: list[str]


@dataclass(frozen=True)
class Notice:
    """A line for the user."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Finished:
    """The work that had started is done, or a stage was `reused` as it was stored."""

    title: str
    seconds: float
    reused: bool
    stage: str = ""


@dataclass(frozen=True)
class Failed:
    """A stage has ended with no result. The job may go on, as a sweep does when one of its decoders diverges."""

    stage: str


@dataclass(frozen=True)
class Connected:
    """The work runs on Ray from now on, as this job."""

    ray_job: str


@dataclass(frozen=True)
class Sampled:
    """How busy another node's processors, memory and GPUs are. Unlike the other events, it comes from any thread."""

    node: str
    readings: dict[str, float]


Event = Started | Advanced | TrialChanged | Measured | Validated | Notice | Finished | Failed | Connected | Sampled
Listener = Callable[[Event], None]


def describe_losses(losses: Point) -> str:
    """The losses as a phrase for a log, such as `loss 3.41, valid_loss 3.52`."""
    return ", ".join(f"{name} {value:.3g}" for name, value in losses.items())


def describe_count(done: int | None, total: int | None, seconds_left: float | None = None) -> str:
    """How far some work has come, such as `120/400, about 0:01:10 left`."""
    count = "starting" if total is None else f"{done:,}/{total:,}"
    return count if seconds_left is None else f"{count}, about {describe_seconds(seconds_left)} left"


def describe_seconds(seconds: float | None) -> str:
    return "" if seconds is None else str(timedelta(seconds=round(seconds)))


def ignore(event: Event) -> None:
    """The listener for work that nobody watches."""


class Countdown:
    """Estimates a stage's time left, from its pace since its count was first seen."""

    def __init__(self) -> None:
        self._last: Advanced | None = None
        self._since, self._first = 0.0, 0

    def seconds_left(self, event: Advanced) -> float | None:
        now = time.monotonic()
        if self._last is None or event.total != self._last.total or event.done < self._last.done:
            self._since, self._first = now, event.done
        self._last = event
        if not self._first < event.done < event.total:
            return None
        return (now - self._since) / (event.done - self._first) * (event.total - event.done)
