"""Bringing stages up to date: each is reused if it is finished, and otherwise built and published."""

from collections.abc import Callable
from dataclasses import dataclass

from nlo_core.corpus.survey import Corpus
from nlo_core.errors import NloError
from nlo_core.events import Finished, Listener, Measured, Notice, Started, ignore
from nlo_core.pipeline.augment import build_augmentation, build_token_vectors
from nlo_core.pipeline.calibrate import build_constraints, build_noise
from nlo_core.pipeline.encode import build_gaussian, build_transform, build_vectors, copy_vectors
from nlo_core.pipeline.evaluate import build_evaluation
from nlo_core.pipeline.fit import build_component
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.prepare import build_corpus, build_tokens
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.stage import Stage
from nlo_core.pipeline.stopwatch import stopwatch
from nlo_core.storage.lease import LeaseHeldError, lease
from nlo_core.training.component import Summary


@dataclass(frozen=True)
class Builder:
    plan: Plan
    runner: Runner
    listener: Listener = ignore
    corpus: Corpus | None = None
    """Needed only while a stage that reads the user's files is unfinished."""

    def build(self, stage: Stage) -> None:
        """The stage's inputs must be finished. Waits while another run that shares the cache is building it."""
        built, waited = False, False
        while not stage.finished():
            try:
                with lease(stage.lock):
                    if not stage.finished():
                        self._build(stage)
                        built = True
                break
            except LeaseHeldError as error:
                if not waited:
                    self.listener(Notice(f"{stage.name}: waiting for {error.holder}, which shares this cache"))
                waited = True
        if curve := stage.curve():
            self.listener(Measured(stage.name, curve))
        self.listener(Finished(stage.title, stage.summary()["seconds"], reused=not built))
        if notice := stage.summary().get("notice"):
            self.listener(Notice(f"  {notice}"))

    def _build(self, stage: Stage) -> None:
        plan, runner = self.plan, self.runner
        work: dict[str, Callable[[], Summary]] = {
            "corpus": lambda: build_corpus(plan, self._users_files(stage), runner),
            "tokens": lambda: build_tokens(plan, runner),
            "vectors": lambda: (
                build_vectors(plan, runner)
                if plan.encoder_kind.can_encode
                else copy_vectors(plan, self._users_files(stage))
            ),
            "transform": lambda: build_transform(plan),
            "gaussian": lambda: build_gaussian(plan),
            "token_vectors": lambda: build_token_vectors(plan, runner),
            "augmentation": lambda: build_augmentation(plan, runner),
            "noise": lambda: build_noise(plan, runner),
            "constraints": lambda: build_constraints(plan),
            "evaluation": lambda: build_evaluation(plan, runner),
        }
        self.listener(Started(stage.title))
        stage.resume_or_clear()
        with stopwatch(stage.folder / "seconds.json") as seconds:
            summary = build_component(plan, stage, runner) if stage.component else work[stage.name]()
        stage.publish(summary | {"seconds": seconds()})

    def _users_files(self, stage: Stage) -> Corpus:
        if self.corpus is None:
            raise NloError(f"{stage.folder} is gone. Repeat the `nlo train` command to rebuild it.")
        return self.corpus
