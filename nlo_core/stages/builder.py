"""Bringing stages up to date: each is reused if it is finished, and otherwise built and published."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from nlo_core.corpus.survey import Corpus
from nlo_core.errors import NloError
from nlo_core.events import Finished, Listener, Measured, Notice, Started, ignore
from nlo_core.lease import LeaseHeldError, lease
from nlo_core.stages import baselines, encode, encoder, evaluate, fit, prepare, priors
from nlo_core.stages.plan import Plan
from nlo_core.stages.runner import Runner
from nlo_core.stages.stage import Stage, Summary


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
        if curve := fit.read_curve(stage):
            self.listener(Measured(stage.name, curve))
        self.listener(Finished(stage.name, stage.summary()["seconds"], reused=not built))

    def _build(self, stage: Stage) -> None:
        plan, runner = self.plan, self.runner
        work: dict[str, Callable[[], Summary]] = {
            "corpus": lambda: prepare.build_corpus(plan, self._users_files(stage), runner),
            "tokens": lambda: prepare.build_tokens(plan, runner),
            "encoder": lambda: encoder.build_encoder(plan, runner),
            "vectors": lambda: (
                encode.copy_vectors(plan, self._users_files(stage))
                if plan.external
                else encode.build_vectors(plan, runner)
            ),
            "transform": lambda: encode.build_transform(plan),
            "gaussian": lambda: encode.build_gaussian(plan),
            "decoder": lambda: fit.build_decoder(plan, runner),
            "gan": lambda: priors.build_gan(plan, runner),
            "gmm": lambda: priors.build_gmm(plan),
            "flow": lambda: priors.build_flow(plan, runner),
            "gpt_weights": lambda: baselines.build_gpt_weights(plan),
            "evaluation": lambda: evaluate.build_evaluation(plan, runner),
        }
        work |= dict.fromkeys(plan.baselines, lambda: baselines.build_baseline(stage.name, plan, runner))
        self.listener(Started(stage.name))
        began = time.monotonic()
        stage.resume_or_clear()
        summary = work[stage.name]()
        stage.publish(summary | {"seconds": time.monotonic() - began})

    def _users_files(self, stage: Stage) -> Corpus:
        if self.corpus is None:
            raise NloError(f"{stage.folder} is gone. Repeat the `nlo train` command to rebuild it.")
        return self.corpus
