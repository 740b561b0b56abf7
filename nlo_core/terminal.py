"""Progress on standard error: a bar for each stage on a terminal, and occasional lines in a log or a notebook."""

import sys
import time
from dataclasses import dataclass, field
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from nlo_core.events import (
    Advanced,
    Countdown,
    Event,
    Failed,
    Finished,
    Notice,
    Started,
    describe_count,
    describe_losses,
    describe_seconds,
)

_LOG_SECONDS = 20


@dataclass
class _Bar:
    """The progress of one piece of work."""

    title: str
    task: TaskID
    countdown: Countdown = field(default_factory=Countdown)
    logged_at: float = field(default_factory=time.monotonic)


class Terminal:
    """A listener, to be used as a context manager."""

    def __init__(self) -> None:
        self._console = Console(
            stderr=True, force_jupyter=False, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        columns = (TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn())
        self._bars = Progress(
            *columns,
            TextColumn("{task.fields[status]}"),
            console=self._console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )
        self._running: dict[str, _Bar] = {}
        """The bars by their stage's name. Work that is no stage has the empty name, and ends when any other starts."""

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._bars.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if self._console.is_interactive:
            self._bars.stop()

    def __call__(self, event: Event) -> None:
        match event:
            case Started(title, stage):
                self._start(stage, _heading(stage, title))
            case Advanced():
                self._advance(event)
            case Finished(title, seconds, reused, stage):
                self._clear("", stage)
                outcome = "reused" if reused else f"done in {describe_seconds(seconds)}"
                self._console.print(f"{_heading(stage, title)} {outcome}")
            case Failed(stage):
                self._clear(stage)
            case Notice(text, warning):
                self._console.print(f"Warning: {text}" if warning else text, style="yellow" if warning else None)

    def output(self, line: str) -> None:
        """Print a result on standard output at once, clear of the bar if both are on one screen."""
        shares_screen = self._console.is_interactive and sys.stdout.isatty()
        if shares_screen:
            self._console.print(line)
        else:
            print(line, flush=True)

    def _start(self, stage: str, title: str) -> None:
        self._clear("", stage)
        self._running[stage] = _Bar(title, self._bars.add_task(title, total=None, status="starting"))

    def _advance(self, event: Advanced) -> None:
        if not (bar := self._running.get(event.stage) or next(reversed(self._running.values()), None)):
            return
        status = describe_count(event.done, event.total, bar.countdown.seconds_left(event))
        if event.losses:
            status += f" ({describe_losses(event.losses)})"
        # A full bar would stop its clock, and a stage may have more to do.
        self._bars.update(bar.task, completed=min(event.done, event.total - 1e-6), total=event.total, status=status)
        if not self._console.is_interactive and (now := time.monotonic()) - bar.logged_at > _LOG_SECONDS:
            bar.logged_at = now
            self._console.print(f"{bar.title} {status}")

    def _clear(self, *stages: str) -> None:
        for stage in stages:
            if bar := self._running.pop(stage, None):
                self._bars.remove_task(bar.task)


def _heading(stage: str, title: str) -> str:
    """A stage's name and its title, padded so that the lines of a run make columns."""
    return f"{stage:<15} {title:<23}" if stage else f"{title:<39}"
