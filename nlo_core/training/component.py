"""What the pipeline needs to know of any encoder, decoder, prior or baseline in order to fit it."""

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from nlo_core.corpus.shards import MapShards
from nlo_core.corpus.survey import Survey
from nlo_core.settings.fields import LENGTH_SETTINGS, Section
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import WorkerGroup

Summary = dict[str, Any]
"""Figures about a finished stage, stored as JSON."""


class Key(NamedTuple):
    """The settings that a stage's output depends on."""

    fixed: dict[str, Any]
    late: Mapping[str, Any] = {}
    """Those that do not change the early steps of training. Stages that differ only in these share checkpoints."""


class Panel(NamedTuple):
    """A plot of a training curve, in the report."""

    title: str
    unit: str
    measures: tuple[str, ...]


class Component:
    """One kind of encoder, decoder, prior or baseline. It defines `objective` or else `fit`, and how it is loaded."""

    title: str
    """In messages and plots, where it may follow "the"."""
    settings: type[Section]
    version = 1
    """Raise it when the same inputs and settings come to give another result."""
    late_settings: Set[str] = LENGTH_SETTINGS
    """See `Key.late`."""
    panels: Sequence[Panel] = ()
    """Its plots in the report. With none, it gets one of its training and validation loss."""
    requirements: tuple[str, ...] = ()
    """Packages that loading it needs, beyond those that every model needs."""

    def __init__(self, name: str) -> None:
        self.name, self.section = name, self.settings.section

    @property
    def takes_steps(self) -> bool:
        """Whether the training loop fits it, on workers. Otherwise the driver calls `fit`."""
        return type(self).objective is not Component.objective

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        """Called on every worker, with PyTorch's generator seeded so that all start from the same weights."""
        raise NotImplementedError

    def fit(self, settings: Settings, data: TrainingData, folder: Location) -> Summary:
        """Fit it in this process, and store it in `folder` as a part."""
        raise NotImplementedError

    def key(self, settings: Settings, survey: Survey) -> Key:
        """Override it if the result depends on another section, or not on all of its own."""
        own = settings.of(self.settings)
        return Key(
            own.changed(without=self.late_settings) | {"seed": settings.seed}, own.changed(only=self.late_settings)
        )

    def check(self, settings: Settings, survey: Survey) -> None:
        """Raise `NloError` if it cannot serve this corpus with these settings. Called before any work."""

    def check_installed(self) -> None:
        """Raise `NloError` if fitting it needs a package that is missing. Called before Ray starts."""

    def prepare(self, settings: Settings, data: TrainingData, map_shards: MapShards) -> Summary:
        """Any work on the corpus's shards that has to come before `objective`."""
        return {}

    def download_key(self, settings: Settings) -> Key | None:
        """What identifies the pretrained model that it starts from, if it starts from one."""
        return None

    def download(self, settings: Settings, folder: Location) -> None:
        """Store that model, once, so that no worker needs the hub. Its stage is named SECTION_weights."""
        raise NotImplementedError
