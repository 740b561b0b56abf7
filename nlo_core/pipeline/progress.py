"""How far a job has come, gathered from its events. It is kept in the run's folder, where `nlo status` reads it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from pydantic import BaseModel, PrivateAttr

from nlo_core.errors import describe_error
from nlo_core.events import (
    Advanced,
    Connected,
    Countdown,
    Event,
    Failed,
    Finished,
    Notice,
    Point,
    Started,
    TrialChanged,
)
from nlo_core.storage.lease import LeaseLostError
from nlo_core.storage.location import Location

PROGRESS_FILE, LOCK_FILE = ".progress.json", ".lock"
_SAVE_SECONDS = 2.0

State = Literal["waiting", "running", "finished", "failed", "stopped", "killed"]
"""`stopped` is by Ctrl-C or SIGTERM. `killed` is never stored: it is `running` with nobody holding the lock."""


class StageProgress(BaseModel):
    name: str
    """A stage's name, or the title of work that is no stage, such as a sweep's trials."""
    state: State = "waiting"
    done: int | None = None
    total: int | None = None
    """The steps, shards or trials that `done` counts towards."""
    seconds: float | None = None
    """How long it took, once it is finished."""
    seconds_left: float | None = None
    losses: Point = {}
    """The latest value of each measure of its training."""
    _countdown: Countdown = PrivateAttr(default_factory=Countdown)

    def advance(self, event: Advanced) -> None:
        self.done, self.total, self.losses = event.done, event.total, event.losses
        self.seconds_left = self._countdown.seconds_left(event)


class Progress(BaseModel):
    """A listener that keeps the state of each stage."""

    state: State = "running"
    stages: list[StageProgress] = []
    trials: list[TrialChanged] = []
    """A sweep's trials, by number."""
    error: str | None = None
    """Why the job failed. While it is being tried again, this is the reason of the attempt before."""
    warning: str | None = None
    ray_job: str | None = None
    updated: float = 0
    """When it was last saved, in seconds since 1970."""
    _no_stage: str | None = PrivateAttr(None)
    """The title of the work in hand, if that is no stage. It is listed only while it lasts."""

    @property
    def running(self) -> list[StageProgress]:
        return [stage for stage in self.stages if stage.state == "running"]

    def __call__(self, event: Event) -> None:
        running = {stage.name: stage for stage in self.running}
        match event:
            case Started(title, stage):
                self._put(StageProgress(name=stage or title, state="running"))
                self._no_stage = None if stage else title
            case Advanced() if running:
                (running.get(event.stage) or list(running.values())[-1]).advance(event)
            case Finished(title, seconds, _, stage):
                losses = running[stage].losses if stage in running else {}
                self._put(StageProgress(name=stage or title, state="finished", seconds=seconds, losses=losses))
            case Failed(stage):
                self._put(StageProgress(name=stage, state="failed"))
            case TrialChanged(number):
                others = [trial for trial in self.trials if trial.number != number]
                self.trials = sorted([*others, event], key=lambda trial: trial.number)
            case Notice(text, warning=True):
                self.warning = text
            case Connected(ray_job):
                self.ray_job = ray_job

    def end(self, state: State) -> None:
        self.state = state
        for stage in self.running:
            stage.state, stage.seconds_left = state, None

    def _put(self, entry: StageProgress) -> None:
        """Replace the entry of that name, or add it ahead of those that wait. Other threads see a whole list."""
        stages = [stage for stage in self.stages if stage.name != self._no_stage]
        if entry.name in (stage.name for stage in stages):
            stages = [entry if stage.name == entry.name else stage for stage in stages]
        else:
            stages.insert(next((at for at, stage in enumerate(stages) if stage.state == "waiting"), len(stages)), entry)
        self.stages, self._no_stage = stages, None


def read_progress(run: Location) -> Progress | None:
    """`None` if the run has no readable record of its progress."""
    try:
        return Progress.model_validate((run / PROGRESS_FILE).read_json())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


@contextmanager
def saving(progress: Progress, run: Location) -> Iterator[None]:
    """Keep the progress in the run's folder while the work inside goes on, and then record how that ended."""
    stopped, earlier = threading.Event(), read_progress(run)
    progress.error = earlier.error if earlier else None

    def keep_saving() -> None:
        while True:
            last = stopped.is_set()
            progress.updated = time.time()
            with suppress(OSError, LeaseLostError):  # the work itself reports either, at its next write
                (run / PROGRESS_FILE).write_json(progress.model_dump())
            if last:
                return
            stopped.wait(_SAVE_SECONDS)

    (saver := threading.Thread(target=keep_saving, daemon=True)).start()
    try:
        yield
    except Exception as error:
        progress.error = describe_error(error)
        progress.end("failed")
        raise
    except BaseException:
        progress.end("stopped")
        raise
    else:
        progress.error = None
        progress.end("finished")
    finally:
        stopped.set()
        saver.join(5 * _SAVE_SECONDS)  # a store that is away must not hold the command up
