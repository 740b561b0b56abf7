"""The one driver. It locks a run's folder, builds a job's stages on a runner, and publishes the model and report."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace

import torch

from nlo_core.corpus.arguments import corpus_arguments
from nlo_core.corpus.survey import Corpus
from nlo_core.errors import NloError
from nlo_core.evaluation.report.figures import Metrics
from nlo_core.events import Event, Listener, ignore
from nlo_core.pipeline.builder import Builder
from nlo_core.pipeline.memory import check_memory
from nlo_core.pipeline.plan import Plan, progress_of
from nlo_core.pipeline.progress import Progress, saving
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.runner import LocalRunner, Runner
from nlo_core.pipeline.stage import Stage
from nlo_core.storage.lease import Lease, held_leases


class Job:
    """Trains one plan. A sweep is a subclass, which searches for the plan first."""

    def __init__(self, plan: Plan, folder: RunFolder, corpus: Corpus | None = None, overwrite: bool = False) -> None:
        self.plan, self.folder, self.corpus, self.overwrite = plan, folder, corpus, overwrite
        self.overwrite_option = "--overwrite"
        """How the user can allow a finished model to be replaced."""
        self.corpus_arguments = corpus_arguments(corpus) if corpus else None
        """How a later command can name the corpus. With `None`, the run keeps what it has on record."""
        self.report = folder.report
        """The folder that its report goes into."""
        self.seeds: list[int] = []
        """The seeds of its replicates, if it has several."""

    def check(self) -> None:
        """Read the folder, and refuse to replace what the user has not allowed to be replaced."""
        if not self.overwrite:
            self.folder.check_overwrite(self.plan, self.overwrite_option)

    def finished(self) -> bool:
        return all(plan.finished() for plan in self.plans())

    def plans(self) -> list[Plan]:
        """The plans that are known before any work."""
        return [self.plan]

    def stages(self) -> list[Stage]:
        """The stages that are known before any work, and that the driver's runner builds. Each follows its inputs."""
        return list({stage.key: stage for plan in self.plans() for stage in plan.training_stages()}.values())

    def named_stages(self) -> dict[str, Stage]:
        """Its stages, by the names that the dry run, the log and `nlo status` give them."""
        return dict(self.plan.stages)

    def networks(self) -> list[Stage]:
        """Those of `stages` that need training workers."""
        return [stage for stage in self.stages() if stage.kind.training_needs(stage.settings)]

    def begin(self) -> None:
        """Record in the folder what is about to be trained."""
        self.folder.begin(self.plan)
        self.folder.update(seeds=self.seeds)

    def choose(self, builder: Builder) -> Plan:
        """The plan of the model to publish."""
        return self.plan

    def publish_model(self, plan: Plan) -> None:
        self.folder.publish_model(plan)
        if self.corpus_arguments is not None:
            self.folder.update(corpus_arguments=self.corpus_arguments)

    def evaluate(self, builder: Builder, plan: Plan) -> None:
        builder.build([plan.evaluation])

    def publish_report(self, plan: Plan) -> Metrics:
        return self.folder.publish_report(plan, self.report)


class Tracker:
    """Logs a job somewhere outside its folder. This one logs nothing."""

    def __call__(self, event: Event) -> None:
        """Hear of the job's progress."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Surrounds all of the job's work, and so sees how it ends."""
        yield

    def finish(self, plan: Plan, metrics: Metrics) -> None:
        """Log the results of the plan that was published, once the report is written."""


OpenRunner = Callable[[Job, Listener], AbstractContextManager[Runner]]
"""Starts what a job's stages run on, such as Ray, and ends it afterwards."""


def in_this_process(job: Job, listener: Listener) -> AbstractContextManager[Runner]:
    """The `OpenRunner` that needs no Ray."""
    for stage in job.networks():
        if (needs := stage.kind.training_needs(stage.settings)) and needs.replicas > 1 and not stage.finished():
            raise NloError(f"The {stage.name} has {needs.replicas} replicas, and those need Ray's workers.")
    runner = LocalRunner.like_ray(job.plan.settings.compute, listener)
    if not runner.uses_gpus:
        check_memory(job.networks())
    return nullcontext(runner)


def drive(job: Job, open_runner: OpenRunner, show: Listener = ignore, tracker: Tracker | None = None) -> Metrics:
    """Bring the job's folder up to date. The runner is opened only if some stage is unfinished."""
    folder, tracker, progress = job.folder, tracker or Tracker(), Progress()

    locks: list[Lease] = []
    one_at_a_time = threading.RLock()

    def listener(event: Event) -> None:
        for lease in locks:  # a command that has lost its folder stops now, and not at its next write
            lease(folder.root / "model")
        with one_at_a_time:
            show(event)
            progress(event)
            tracker(event)

    job.check()  # before the lock too, so that a refusal leaves no trace
    for plan in job.plans():
        plan.check_needs()
    with folder.locked():
        locks += held_leases()
        job.check()
        progress.stages = progress_of(job.named_stages())
        # The runner is closed last, since `ray job stop` allows only three seconds for recording how a job ended.
        with ExitStack() as opened, saving(progress, folder.root):
            names = {stage.key: name for name, stage in job.named_stages().items()}
            builder = Builder(LocalRunner(torch.device("cpu")), listener, job.corpus, names)
            builder.build(stage for plan in job.plans() for stage in plan.stages.values() if stage.kind.fetches)
            with tracker.running():
                if not job.finished():
                    builder = replace(builder, runner=opened.enter_context(open_runner(job, listener)))
                    opened.callback(builder.join)
                job.begin()
                plan = job.choose(builder)
                builder.build(plan.training_stages())
                job.publish_model(plan)
                job.evaluate(builder, plan)
                opened.close()
                metrics = job.publish_report(plan)
                tracker.finish(plan, metrics)
    return metrics
