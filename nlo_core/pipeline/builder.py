"""Bringing stages up to date: each is reused if it is finished, and otherwise built and published.

Stages that do not depend on each other run at the same time, as far as the runner's schedule has room for them. Each
then has a thread of the driver, which only waits for that stage's workers.
"""

import contextvars
import queue
import threading
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial

from nlo_core.corpus.survey import Corpus
from nlo_core.errors import DivergedError, NoRoomError
from nlo_core.events import Advanced, Event, Failed, Finished, Listener, Measured, Notice, Started, ignore
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.schedule import Demand
from nlo_core.pipeline.stage import Stage
from nlo_core.pipeline.stopwatch import stopwatch
from nlo_core.storage.lease import LeaseHeldError, lease

_JOIN_SECONDS = 20
"""How long the stages that were told to stop are waited for. A worker hears of it with its next event."""


class _CancelledError(Exception):
    """Ends a stage because another one has failed, or the command was stopped."""


@dataclass(frozen=True)
class _Attempt:
    """One stage that is being built."""

    stage: Stage
    devices: int
    label: str
    """The stage's name in events. It is numbered if another of that name is running, as a sweep's decoders may be."""
    cancelled: threading.Event


_Outcomes = queue.SimpleQueue[tuple[_Attempt, Exception | None]]
"""Each attempt that has ended, with its error if it failed."""


@dataclass(frozen=True)
class Builder:
    """Builds stages on a runner, and tells the listener of each."""

    runner: Runner
    listener: Listener = ignore
    """It is called from several threads."""
    corpus: Corpus | None = None
    """The user's files, which are needed only while a stage that reads them is unfinished."""
    names: Mapping[str, str] = field(default_factory=dict)
    """What events call a stage, by its key. A stage that is not listed goes by its own name."""
    done: set[str] = field(default_factory=set)
    """The keys of the stages that it has reported as finished, so that it reports each once."""
    diverged: dict[str, DivergedError] = field(default_factory=dict)
    """The error of each stage that has diverged, by its key, so that it is not trained again."""
    threads: list[threading.Thread] = field(default_factory=list)

    def build(self, stages: Iterable[Stage], *, past_divergence: bool = False) -> None:
        """Finish the stages. A stage's inputs must be finished, or come before it.

        With `past_divergence`, a stage that diverges holds up only those that depend on it. Its error is raised when
        it is next asked for.
        """
        waiting = {stage.key: stage for stage in stages if stage.key not in self.done}
        if errors := [self.diverged[key] for key in waiting if key in self.diverged]:
            raise errors[0]
        cancelled = threading.Event()
        try:
            self._build_all(waiting, cancelled, past_divergence)
        except Exception:
            cancelled.set()
            self.join()
            raise
        finally:
            cancelled.set()  # after Ctrl-C, the caller first records how the job ended, and then calls `join`

    def join(self) -> None:
        """Wait for the threads of cancelled stages, which release their workers and their locks."""
        deadline = time.monotonic() + _JOIN_SECONDS
        while self.threads:
            self.threads.pop().join(max(0, deadline - time.monotonic()))

    def _build_all(self, waiting: dict[str, Stage], cancelled: threading.Event, past_divergence: bool) -> None:
        schedule, unfinished = self.runner.schedule, set(waiting)
        running: dict[str, _Attempt] = {}
        ended: _Outcomes = queue.SimpleQueue()
        crowded_out: set[str] = set()  # the cluster had no room for these beside the others, so they wait for those
        while True:
            ready = [demand for demand in self._ready(waiting, unfinished) if demand.key not in crowded_out]
            starting = schedule.starting(ready, schedule.devices - sum(each.devices for each in running.values()))
            if not (starting or running):
                return
            # Work in the driver uses this process's random state, so it stays in this thread, and starts last.
            in_driver = [(key, devices) for key, devices in starting if not devices][:1]
            for key, devices in [*((key, devices) for key, devices in starting if devices), *in_driver]:
                stage = waiting.pop(key)
                label = _label(self.names.get(key, stage.name), running.values())
                attempt = running[key] = _Attempt(stage, devices, label, cancelled)
                if devices and max(len(running), len(starting)) > 1:
                    work = partial(contextvars.copy_context().run, self._try, attempt, ended)
                    self.threads.append(threading.Thread(target=work, daemon=True))
                    self.threads[-1].start()
                else:
                    self._try(attempt, ended)
            attempt, error = ended.get()
            del running[key := attempt.stage.key]
            if isinstance(error, NoRoomError) and any(other.devices for other in running.values()):
                self.listener(Notice(f"{attempt.label}: the cluster has no room, so it waits for another stage to end"))
                waiting[key] = attempt.stage
                crowded_out.add(key)
                continue
            crowded_out.clear()
            if isinstance(error, DivergedError):
                self.diverged[key] = error
            if error is None:
                unfinished.remove(key)
            elif not (past_divergence and key in self.diverged):
                raise error

    def _ready(self, waiting: dict[str, Stage], unfinished: set[str]) -> list[Demand]:
        """The waiting stages whose inputs are finished. One that is stored already is reported, and waits no more."""
        ready = []
        for stage in list(waiting.values()):
            if any(earlier.key in unfinished for earlier in stage.inputs):
                continue
            if stage.finished():
                self._report(waiting.pop(stage.key), self.names.get(stage.key, stage.name), built=False)
                unfinished.remove(stage.key)
            else:
                ready.append(stage.demand)
        return ready

    def _try(self, attempt: _Attempt, ended: _Outcomes) -> None:
        failure = None
        try:
            try:
                self._report(attempt.stage, attempt.label, built=self._finish(attempt))
            except (DivergedError, NoRoomError):  # the job may go on after these
                self.listener(Failed(attempt.label))
                raise
        except Exception as error:
            failure = error
        ended.put((attempt, failure))

    def _finish(self, attempt: _Attempt) -> bool:
        """Returns whether it had to be built. Waits while another run that shares the cache is building it."""
        stage, waited = attempt.stage, False
        while not stage.finished():
            try:
                with lease(stage.lock, stage.cache):
                    if not stage.finished():
                        self._build(attempt)
                        return True
            except LeaseHeldError as error:
                if attempt.cancelled.is_set():
                    raise _CancelledError from None
                if not waited:
                    self.listener(Notice(f"{stage.name}: waiting for {error.holder}, which shares this cache"))
                waited = True
        return False

    def _build(self, attempt: _Attempt) -> None:
        def listener(event: Event) -> None:
            if attempt.cancelled.is_set():
                raise _CancelledError
            self.listener(replace(event, stage=attempt.label) if isinstance(event, Advanced) else event)

        stage = attempt.stage
        self.listener(Started(stage.kind.title, attempt.label))
        stage.resume_or_clear()
        with stopwatch(stage.folder / "seconds.json") as seconds:
            runner = self.runner.for_stage(stage.name, stage.key, attempt.devices, listener)
            summary = stage.kind.build(stage, runner, self.corpus)
        stage.publish(summary | {"seconds": seconds()} | ({"devices": attempt.devices} if attempt.devices > 1 else {}))

    def _report(self, stage: Stage, label: str, built: bool) -> None:
        if curve := stage.curve():
            self.listener(Measured(stage.name, curve))
        self.listener(Finished(stage.kind.title, stage.summary()["seconds"], not built, label))
        if notice := stage.kind.notice(stage):
            self.listener(Notice(f"  {notice}"))
        self.done.add(stage.key)


def _label(name: str, running: Iterable[_Attempt]) -> str:
    taken = {attempt.label for attempt in running}
    labels = (name, *(f"{name} {number}" for number in range(2, len(taken) + 2)))
    return next(label for label in labels if label not in taken)
