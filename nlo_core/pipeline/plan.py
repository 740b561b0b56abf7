"""A run's settings and stages, and the questions that commands ask of them."""

from nlo_core.baselines import BASELINES
from nlo_core.corpus.survey import Survey
from nlo_core.encoders.kind import Identity
from nlo_core.encoders.loading import encoder_kind, identify_pretrained
from nlo_core.evaluation.judges import check_judges
from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.pipeline.graph import stage_graph
from nlo_core.pipeline.settings import change_settings
from nlo_core.pipeline.stage import Stage
from nlo_core.priors import PRIORS
from nlo_core.settings.flat import Flat
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location


class Plan:
    def __init__(self, settings: Settings, survey: Survey, pretrained: Identity | None, cache: Location) -> None:
        """`pretrained` is `None` for an encoder that learns from the corpus. Refuses settings that cannot work."""
        self.settings, self.survey, self.pretrained, self.cache = settings, survey, pretrained, cache
        self.encoder_kind = encoder_kind(settings.encoder.name, pretrained)
        self.stages = stages = stage_graph(settings, survey, pretrained, cache)
        self.corpus, self.tokens, self.encoder = stages["corpus"], stages["tokens"], stages["encoder"]
        self.vectors, self.transform, self.gaussian = stages["vectors"], stages["transform"], stages["gaussian"]
        self.decoder, self.evaluation = stages["decoder"], stages["evaluation"]
        self.priors = {name: stages[PRIORS[name].section] for name in settings.priors}
        self.prior = self.priors[settings.prior]
        self.baselines = {name: stages[BASELINES[name].section] for name in settings.systems}
        for stage in stages.values():
            if stage.component:
                stage.component.check(settings, survey)
        for name in PRIORS.keys() - self.priors:
            PRIORS[name].check_left_out(settings)

    def with_changes(self, changes: Flat) -> "Plan":
        """The plan for other settings, on the same corpus and cache."""
        settings = change_settings(self.settings, changes)
        same_encoder = settings.encoder.name == self.settings.encoder.name
        pretrained = self.pretrained if same_encoder else identify_pretrained(settings.encoder.name)
        return Plan(settings, self.survey, pretrained, self.cache)

    def downloads(self) -> list[Stage]:
        """The pretrained models. They are fetched first, so that a wrong name costs no work."""
        return [stage for stage in self.stages.values() if stage.component and not stage.inputs]

    def training_stages(self) -> list[Stage]:
        """All but the evaluation, in the order they run."""
        first = self.downloads()
        return [*first, *(stage for stage in self.stages.values() if stage not in [*first, self.evaluation])]

    def networks(self) -> list[Stage]:
        """The stages that need training workers, in the order they run."""
        return [
            stage for stage in self.stages.values() if stage.inputs and stage.component and stage.component.takes_steps
        ]

    def finished(self) -> bool:
        return all(stage.finished() for stage in self.stages.values())

    def check_judges(self) -> None:
        if not self.evaluation.finished():
            check_judges(self.settings, self.survey, self.pretrained)

    def check_installed(self) -> None:
        for stage in self.stages.values():
            if stage.component and not stage.finished():
                stage.component.check_installed()

    def parts(self) -> dict[str, Stage]:
        """The stages that make the model, by the name of their part."""
        return {
            "tokeniser": self.tokens,
            "encoder": self.encoder,
            "transform": self.transform,
            "decoder": self.decoder,
            **{name: self.stages[name] for name in ("noise", "corrector", "constraints") if name in self.stages},
            **{f"prior/{name}": stage for name, stage in sorted(self.priors.items())},
            "prior/gaussian": self.gaussian,
        } | {f"system/{name}": stage for name, stage in self.baselines.items()}

    def trained_run(self) -> TrainedRun:
        """For measuring what is finished. At least the corpus's stage must be."""
        parts = {name: stage.part for name, stage in self.parts().items()}
        text = self.corpus.folder, self.corpus.summary()
        return TrainedRun(self.settings, self.survey, self.encoder_kind, *text, self.vectors.folder, parts)
