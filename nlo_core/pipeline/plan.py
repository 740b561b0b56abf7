"""A run's settings and stages, and the questions that commands ask of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nlo_core.baselines import BASELINES
from nlo_core.encoders.loading import identify_pretrained
from nlo_core.evaluation.judges import check_judges
from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.pipeline.graph import stage_graph
from nlo_core.pipeline.progress import StageProgress
from nlo_core.pipeline.settings import change_settings
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage, StoredStage
from nlo_core.pipeline.stages.evaluation import trained_run
from nlo_core.priors import PRIORS
from nlo_core.settings.flat import Flat
from nlo_core.storage.location import Location


class Plan:
    def __init__(
        self, spec: RunSpec, cache: Location, stored_keys: Mapping[str, str] | None = None, kept: Sequence[Stage] = ()
    ) -> None:
        """Refuses settings that cannot work. See `graph.stored_keys` and `graph.stage_graph` for the last two."""
        self.spec, self.cache, self.stored_keys = spec, cache, dict(stored_keys or {})
        self.settings, self.survey = spec.settings, spec.survey
        self.stages = stages = stage_graph(spec, cache, self.stored_keys, kept)
        self.corpus, self.tokens, self.encoder = stages["corpus"], stages["tokens"], stages["encoder"]
        self.vectors, self.transform, self.gaussian = stages["vectors"], stages["transform"], stages["gaussian"]
        self.decoder, self.evaluation = stages["decoder"], stages["evaluation"]
        self.priors = {name: stages[PRIORS[name].section] for name in spec.settings.priors}
        self.prior = self.priors[spec.settings.prior]
        self.baselines = {name: stages[BASELINES[name].section] for name in spec.settings.systems}
        for stage in stages.values():
            if stage.kind.component:
                stage.kind.component.check(spec.settings, spec.survey)

    def with_changes(self, changes: Flat) -> "Plan":
        """The plan for other settings, on the same corpus and cache."""
        spec = replace(self.spec, settings=change_settings(self.settings, changes))
        if spec.settings.encoder.name != self.settings.encoder.name:
            spec = replace(spec, pretrained=identify_pretrained(spec.settings.encoder.name))
        return Plan(spec, self.cache, self.stored_keys)

    def with_seed(self, seed: int, kept: Sequence[Stage] = ()) -> "Plan":
        """The plan of a replicate. It shares the stages that no seed changes, and those that are `kept`."""
        spec = replace(self.spec, settings=change_settings(self.settings, {"seed": seed}))
        return Plan(spec, self.cache, self.stored_keys, kept)

    def training_stages(self) -> list[Stage]:
        """All the stages but the evaluation, in the order they run."""
        return [stage for stage in self.stages.values() if stage is not self.evaluation]

    def networks(self) -> list[Stage]:
        """The stages that need training workers, in the order they run."""
        return [stage for stage in self.stages.values() if stage.kind.training_needs(self.settings)]

    def finished(self) -> bool:
        return all(stage.finished() for stage in self.stages.values())

    def used_settings(self) -> set[str]:
        """The dotted keys of the settings that some stage uses."""
        keys = (stage.kind.key(self.spec) for stage in self.stages.values())
        return {name for fixed, late in keys for name in (*fixed, *late)}

    def check_needs(self) -> None:
        """Refuse before any work if an unfinished stage lacks a package, or the evaluation a model."""
        for stage in self.stages.values():
            if stage.kind.component and not stage.finished():
                stage.kind.component.check_installed()
        if not self.evaluation.finished():
            check_judges(self.settings, self.survey, self.spec.pretrained)

    def parts(self) -> dict[str, Stage]:
        """The stages that make the model, by the name of their part."""
        parts = {name: stage for stage in self.stages.values() if (name := stage.part_name)}
        return dict(sorted(parts.items()))

    def stored_stages(self) -> dict[str, StoredStage]:
        return {name: stage.stored() for name, stage in self.stages.items()}

    def trained_run(self) -> TrainedRun:
        """The run as measurements see it. At least the corpus's stage must be finished."""
        return trained_run(self.spec, self.stages)


def progress_of(stages: Mapping[str, Stage]) -> list[StageProgress]:
    """Which of these named stages are finished, and how long those took."""
    return [
        StageProgress(name=name, state="finished", seconds=stage.summary()["seconds"])
        if stage.finished()
        else StageProgress(name=name)
        for name, stage in stages.items()
    ]
