"""The stage of any component: it is copied in, fitted in this process, or trained on a runner's workers."""

from functools import partial

import torch

from nlo_core.encoders.kind import EncoderKind, PretrainedKind
from nlo_core.errors import RunFailedError
from nlo_core.events import Event, Listener, Measured
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.runner import Runner
from nlo_core.pipeline.stage import Stage
from nlo_core.storage.parts import Part
from nlo_core.training.checkpoints import Checkpoints
from nlo_core.training.component import Summary
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective, train
from nlo_core.training.workers import WorkerGroup, seeded_weights


def build_component(plan: Plan, stage: Stage, runner: Runner) -> Summary:
    settings, kind, summary = plan.settings, stage.component, {}
    assert kind is not None
    if isinstance(kind, PretrainedKind):
        kind.copy_in(settings, plan.pretrained or {}, stage.part)
    elif not stage.inputs:
        kind.download(settings, stage.part)
    elif not kind.takes_steps:
        summary = kind.fit(settings, training_data(plan, stage), stage.part)
    else:
        data = training_data(plan, stage)
        summary = kind.prepare(settings, data, runner.map)
        if not (stage.curve() and (stage.part / "part.json").is_file()):  # unless an earlier attempt stored it
            runner.train(stage.name, partial(_train, plan, stage))
        data.scratch.delete()
        summary["last"] = stage.curve()[-1]
    return summary | {"width": kind.width(Part.open(stage.part))} if isinstance(kind, EncoderKind) else summary


def training_data(plan: Plan, stage: Stage) -> TrainingData:
    earlier = stage.ancestors()
    folders = {name: each.folder for name, each in earlier.items()}
    return TrainingData(plan.survey, folders, {name: each.summary() for name, each in earlier.items()}, stage.folder)


def new_objective(plan: Plan, stage: Stage, workers: WorkerGroup) -> Objective:
    assert stage.component is not None
    with seeded_weights(plan.settings.seed, stage.component.section):
        return stage.component.objective(plan.settings, training_data(plan, stage), workers)


def _train(plan: Plan, stage: Stage, workers: WorkerGroup, listener: Listener) -> None:
    """What each worker does."""

    def under_stage_name(event: Event) -> None:
        listener(Measured(stage.name, event.curve) if isinstance(event, Measured) else event)

    assert stage.component is not None
    try:
        objective = new_objective(plan, stage, workers)
        curve = train(
            objective, workers, stage.checkpoints(), under_stage_name, plan.settings.compute.checkpoint_seconds
        )
    except (RuntimeError, MemoryError) as error:
        if not isinstance(error, torch.OutOfMemoryError | MemoryError) and "can't allocate memory" not in str(error):
            raise
        name = stage.component.section
        raise RunFailedError(
            f"The {'GPU' if isinstance(error, torch.OutOfMemoryError) else 'machine'} ran out of memory while training "
            f"the {name}. Lower {name}.batch_size, or {name}.hidden; finished stages are kept."
        ) from error
    if workers.is_leader:
        objective.save(stage.part)
        stage.curve_file.write_json(curve)  # last, so that it shows the part to be whole
        Checkpoints(stage.checkpoints(), objective.steps, objective.steady_steps).prune(keep=0)
