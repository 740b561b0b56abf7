"""The model that `--init` names: the settings that a new run takes from it, and what that run may not change."""

from dataclasses import dataclass
from typing import Self

from nlo_core.corpus.survey import Survey
from nlo_core.encoders import ENCODERS
from nlo_core.encoders.kind import Identity
from nlo_core.errors import NloError
from nlo_core.events import Listener, Notice
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import change_settings, known_settings, read_settings, settings_from
from nlo_core.pipeline.spec import STORED_KIND
from nlo_core.settings.flat import Flat
from nlo_core.settings.run import InitSettings, Settings
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import ModelFolder
from nlo_core.storage.parts import Part

_NOT_INHERITED = ("compute.", "corpus.limit", "systems")


@dataclass(frozen=True)
class EarlierModel:
    """The model that a new run starts from."""

    model: ModelFolder
    inherited: Settings
    """The settings that it was trained with, without those that a new run chooses afresh."""

    @classmethod
    def open(cls, address: str) -> Self:
        model = ModelFolder.open(Location.parse(address))
        if (file := settings_file(model)) is None:
            raise NloError(
                f"--init {address} lacks its settings. Name its run, or copy that run's config.yaml into it."
            )
        values = {key: value for key, value in read_settings(file).values.items() if not key.startswith(_NOT_INHERITED)}
        return cls(model, settings_from(known_settings(values)))

    def settings(self, preset: str | None, overrides: Flat) -> Settings:
        """The new run's settings: this model's, with `overrides` over them."""
        if preset not in (None, earlier := self.inherited.preset):
            raise NloError(f"--init brings its model's settings, from the {earlier} preset. Leave out --preset.")
        return change_settings(self.inherited, overrides | {"init.model": str(self.model.root)})

    def check(self, settings: Settings, survey: Survey, listener: Listener) -> None:
        """Refuse settings and a corpus that this model's parts cannot serve."""
        refuse_changes(self.inherited, settings)
        if self.inherited.corpus.personal != "replace" and settings.corpus.personal != "keep":
            listener(Notice("--init's model learnt its corpus's personal values, and this one may repeat them.", True))
        prior = Part.open(self.model.part(f"prior/{self.model.manifest.default_prior}")).config
        for what, key, has_now in (("labels", "labels", survey.labelled), ("pairs", "given", survey.paired)):
            if bool(prior.get(key)) != has_now:
                then, now = ("without", "has them") if has_now else ("with", "has none")
                raise NloError(
                    f"--init's model was trained {then} {what}, and this corpus {now}. Read it with the same options."
                )

    @property
    def encoder_identity(self) -> Identity | None:
        """What the new run knows the encoder by. Its name is of no use, as the model's own copy is the one kept."""
        kind = Part.open(self.model.part("encoder")).kind
        return None if kind in ENCODERS else {STORED_KIND: kind}


def settings_file(model: ModelFolder) -> Location | None:
    """A run's model has its `config.yaml` beside it, and one that was logged to MLflow has it inside."""
    run = RunFolder(model.root.parent)
    places = [RunFolder(model.root).config]
    if run.is_run() and model.root.name == run.model.name:
        places.append(run.config)
    return next((file for file in places if file.is_file()), None)


def refuse_changes(earlier: Settings, settings: Settings) -> None:
    """Refuse a change to a setting of the parts that `--init` keeps."""
    before = earlier.flat()
    for key, value in settings.flat().items():
        if key.startswith(InitSettings.kept) and value != before.get(key, value):
            raise NloError(f"--init keeps its model's {key}, which is {before[key]}. Leave out one or the other.")
