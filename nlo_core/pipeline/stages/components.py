"""The stages that fit a component, or fetch a pretrained one. The component's own file has its settings and work."""

from collections.abc import Sequence
from functools import partial

import torch

from nlo_core.baselines.kind import BaselineKind
from nlo_core.corpus.survey import Corpus
from nlo_core.encoders.kind import EncoderKind, PretrainedKind
from nlo_core.errors import RunFailedError
from nlo_core.events import Listener, Summary, ignore
from nlo_core.pipeline.runner import Runner, TrainingNeeds
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StageKind
from nlo_core.pipeline.stages.monitoring import Monitor
from nlo_core.priors.kind import PriorKind
from nlo_core.settings.fields import Optimisation
from nlo_core.settings.key import Key
from nlo_core.settings.run import Settings
from nlo_core.storage.parts import Part
from nlo_core.training.checkpoints import CheckpointWriter
from nlo_core.training.component import Component
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective, checkpoints_of, latest_losses, train
from nlo_core.training.workers import WorkerGroup, seeded_weights


class WeightsStage(StageKind):
    """Stores the pretrained model that a component starts from, so that no worker needs the hub."""

    fetches = True
    component: Component

    def __init__(self, component: Component) -> None:
        self.component = component
        self.name = f"{component.section}_weights"
        self.title = f"Fetch the {component.title}"

    def key(self, spec: RunSpec) -> Key:
        key = self.component.download_key(spec.settings)
        assert key is not None
        return key

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        self.component.download(stage.settings, stage.part)
        return {}


class ComponentStage(StageKind):
    """Fits a component: in the driver's process, or on training workers if it takes gradient steps."""

    component: Component
    workers_setting: str | None = None
    """The key of `compute` that sets its number of workers, ahead of `compute.workers`."""
    prefers_one_worker = False

    def __init__(self, component: Component, name: str, part: str | None) -> None:
        self.component = component
        self.name = name
        self.part = part
        self.title = f"{'Train' if component.takes_steps else 'Fit'} the {component.title}"
        self.version = component.version

    def key(self, spec: RunSpec) -> Key:
        return self.component.key(spec.settings, spec.survey)

    def weights(self, spec: RunSpec) -> list[WeightsStage]:
        """The stage that fetches the pretrained model it starts from, if it starts from one."""
        return [WeightsStage(self.component)] if self.component.download_key(spec.settings) else []

    def training_needs(self, settings: Settings) -> TrainingNeeds | None:
        if not self.component.takes_steps:
            return None
        compute = settings.compute
        workers = (getattr(compute, self.workers_setting) if self.workers_setting else None) or compute.workers
        section, threads = settings.of(self.component.settings), self.component.useful_threads(settings)
        replicas = section.replicas if isinstance(section, Optimisation) else 1
        workers = replicas if replicas > 1 else workers
        return TrainingNeeds(workers, self.prefers_one_worker, compute.threads, threads, replicas)

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        data, needs = training_data(stage), self.training_needs(stage.settings)
        if needs is None:
            return self.component.fit(stage.settings, data, stage.part)
        summary = self.component.prepare(stage.settings, data, runner.map)
        if not (stage.curve() and (stage.part / "part.json").is_file()):  # unless an earlier attempt stored it
            runner.train(partial(_train, stage), needs, stage.checkpoints())
        data.scratch.delete()
        return summary | {"last": stage.curve()[-1]}


class EncoderStage(ComponentStage):
    """Fits an encoder to the corpus."""

    component: EncoderKind
    workers_setting = "encoder_workers"

    def __init__(self, component: EncoderKind) -> None:
        super().__init__(component, "encoder", "encoder")
        self.title = f"{'Train' if component.takes_steps else 'Fit'} the encoder"

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["tokens" if self.component.takes_steps else "corpus"]

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        summary = super().build(stage, runner, corpus)
        return summary | {"width": self.component.width(Part.open(stage.part))}


class PretrainedEncoderStage(StageKind):
    """Copies in an encoder that learns nothing from the corpus."""

    name = "encoder"
    title = "Copy the encoder in"
    part = "encoder"
    fetches = True
    component: PretrainedKind

    def __init__(self, component: PretrainedKind) -> None:
        self.component = component
        self.version = component.version

    def key(self, spec: RunSpec) -> Key:
        return Key({"encoder.name": spec.pretrained, **self.component.key(spec.settings, spec.survey).fixed})

    def build(self, stage: Stage, runner: Runner, corpus: Corpus | None) -> Summary:
        self.component.copy_in(stage.settings, stage.spec.pretrained or {}, stage.part)
        return {"width": self.component.width(Part.open(stage.part))}


class PriorStage(ComponentStage):
    workers_setting = "gan_workers"
    prefers_one_worker = True  # a prior's steps are so short that exchanging gradients would slow them

    def __init__(self, component: PriorKind) -> None:
        super().__init__(component, component.section, f"prior/{component.name}")

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["vectors", "transform"]


class BaselineStage(ComponentStage):
    def __init__(self, component: BaselineKind) -> None:
        super().__init__(component, component.section, f"system/{component.name}")

    def inputs(self, spec: RunSpec) -> Sequence[str]:
        return ["tokens", *(kind.name for kind in self.weights(spec))]


def training_data(stage: Stage) -> TrainingData:
    """What the stages before this one offer a component to learn from."""
    folders = {name: each.folder for name, each in stage.ancestors.items()}
    summaries = {name: each.summary() for name, each in stage.ancestors.items()}
    return TrainingData(stage.spec.survey, folders, summaries, stage.folder)


def new_objective(stage: Stage, workers: WorkerGroup) -> Objective:
    """What the stage trains, with the weights that it has before the first step."""
    component = stage.kind.component
    assert component is not None
    with seeded_weights(stage.settings.seed, component.section):
        return component.objective(stage.settings, training_data(stage), workers)


def _train(stage: Stage, workers: WorkerGroup, writer: CheckpointWriter, listener: Listener) -> None:
    """Train the stage's network. Every worker runs this, and the leader stores the result."""
    try:
        objective = new_objective(stage, workers)
        monitor = None if listener is ignore else Monitor(stage, objective, workers, listener)
        seconds = stage.settings.compute.checkpoint_seconds
        curve = train(stage.name, objective, workers, writer, listener, seconds, monitor)
    except (RuntimeError, MemoryError) as error:
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and "can't allocate memory" not in str(error):
            raise
        assert stage.kind.component is not None
        section = stage.kind.component.section
        raise RunFailedError(
            f"The {'GPU' if isinstance(error, torch.OutOfMemoryError) else 'machine'} ran out of memory while training "
            f"the {stage.name}. Lower {section}.batch_size, or {section}.hidden; finished stages are kept."
        ) from error
    if workers.is_leader:
        objective.save(stage.part)
        stage.curve_file.write_json(curve)  # last, so that it shows the part to be whole
    writer.finish(stage.part if workers.is_leader else None, {"step": objective.steps} | latest_losses(curve))
    if workers.is_leader:
        checkpoints_of(objective, writer.folder, workers).prune(keep=0)
