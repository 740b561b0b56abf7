"""Bringing stages up to date: each is reused if it is finished, and otherwise built and published."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from nlo_core.corpus.survey import Corpus
from nlo_core.events import Finished, Listener, Measured, Notice, Started, ignore
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.stage import Stage
from nlo_core.pipeline.stopwatch import stopwatch
from nlo_core.storage.lease import LeaseHeldError, lease


@dataclass(frozen=True)
class Builder:
    runner: Runner
    listener: Listener = ignore
    corpus: Corpus | None = None
    """The user's files, which are needed only while a stage that reads them is unfinished."""
    done: set[str] = field(default_factory=set)
    """The keys of the stages that it has reported as finished, so that it reports each once."""

    def build(self, stages: Iterable[Stage]) -> None:
        """Finish each stage in turn. A stage's inputs must be finished, or come before it."""
        for stage in stages:
            if stage.key not in self.done:
                self._report(stage, built=self._finish(stage))
                self.done.add(stage.key)

    def _finish(self, stage: Stage) -> bool:
        """Returns whether it had to be built. Waits while another run that shares the cache is building it."""
        waited = False
        while not stage.finished():
            try:
                with lease(stage.lock, stage.cache):
                    if not stage.finished():
                        self._build(stage)
                        return True
            except LeaseHeldError as error:
                if not waited:
                    self.listener(Notice(f"{stage.name}: waiting for {error.holder}, which shares this cache"))
                waited = True
        return False

    def _build(self, stage: Stage) -> None:
        self.listener(Started(stage.kind.title, stage.name))
        stage.resume_or_clear()
        with stopwatch(stage.folder / "seconds.json") as seconds:
            summary = stage.kind.build(stage, self.runner.for_stage(stage.name), self.corpus)
        stage.publish(summary | {"seconds": seconds()})

    def _report(self, stage: Stage, built: bool) -> None:
        if curve := stage.curve():
            self.listener(Measured(stage.name, curve))
        self.listener(Finished(stage.kind.title, stage.summary()["seconds"], not built, stage.name))
        if notice := stage.kind.notice(stage):
            self.listener(Notice(f"  {notice}"))
