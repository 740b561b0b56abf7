"""What the pipeline needs to know of any encoder, decoder, prior or baseline in order to fit it."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from nlo_core.corpus.shards import MapShards
from nlo_core.corpus.survey import Survey
from nlo_core.events import Summary
from nlo_core.settings.fields import LENGTH_SETTINGS, Section
from nlo_core.settings.key import Key
from nlo_core.settings.outside import is_address
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.training.cost import Cost, Sizes
from nlo_core.training.data import TrainingData
from nlo_core.training.loop import Objective
from nlo_core.training.workers import WorkerGroup

MAX_THREADS = 8
_HIDDEN_A_THREAD = 128
"""With less of a network's hidden width than this to work on, a thread mostly waits."""


class Panel(NamedTuple):
    """A plot of a training curve, in the report."""

    title: str
    unit: str
    measures: tuple[str, ...]


class Component:
    """One kind of encoder, decoder, prior or baseline. It defines `objective` or else `fit`, and how it is loaded."""

    title: str
    """What messages and plots call it, where it may follow "the"."""
    settings: type[Section]
    version = 1
    """Raise it when the same inputs and settings come to give another result."""
    late_settings: Set[str] = LENGTH_SETTINGS
    """Its keys that do not change the early steps of training. See `Key.late`."""
    panels: Sequence[Panel] = ()
    """Its plots in the report. With none, it gets one of its training and validation loss."""
    requirements: tuple[str, ...] = ()
    """Packages that loading it needs, beyond those that every model needs."""

    def __init__(self, name: str) -> None:
        self.name, self.section = name, self.settings.section
        self.address = name if is_address(name) else None
        """`MODULE:CLASS` for a component from outside nlo."""

    @property
    def takes_steps(self) -> bool:
        """Whether the training loop fits it, on workers. Otherwise the driver calls `fit`."""
        return type(self).objective is not Component.objective

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        """Make the networks and their loss.

        Called on every worker, with PyTorch's generator seeded so that all start from the same weights.
        """
        raise NotImplementedError

    def fit(self, settings: Settings, data: TrainingData, folder: Location) -> Summary:
        """Fit it in this process, and store it in `folder` as a part."""
        raise NotImplementedError

    def key(self, settings: Settings, survey: Survey) -> Key:
        """The settings that it uses: by default the seed, and all those that its settings class declares."""
        own, declared = settings.of(self.settings), self.settings.model_fields.keys() - self.ignored(settings, survey)
        fixed = own.in_effect(only=declared - self.late_settings) | {"seed": settings.seed}
        return Key(fixed, own.in_effect(only=declared & self.late_settings))

    def ignored(self, settings: Settings, survey: Survey) -> Set[str]:
        """The keys of its settings class that it has no use for in this run, such as those for labels."""
        return frozenset()

    def check(self, settings: Settings, survey: Survey) -> None:
        """Raise `NloError` if it cannot serve this corpus with these settings. Called before any work."""

    def check_installed(self) -> None:
        """Raise `NloError` if fitting it needs a package that is missing. Called before Ray starts."""

    def cost(self, settings: Settings, sizes: Sizes) -> Cost | None:
        """Its size and its work, from which a run's time and layout are planned. `None` if those are not known."""
        return None

    def useful_threads(self, settings: Settings) -> int:
        """The most CPU threads that training it gains from."""
        hidden: int | None = getattr(settings.of(self.settings), "hidden", None)
        return MAX_THREADS if hidden is None else max(1, min(MAX_THREADS, hidden // _HIDDEN_A_THREAD))

    def prepare(self, settings: Settings, data: TrainingData, map_shards: MapShards) -> Summary:
        """Any work on the corpus's shards that has to come before `objective`."""
        return {}

    def download_key(self, settings: Settings) -> Key | None:
        """What identifies the pretrained model that it starts from, if it starts from one."""
        return None

    def download(self, settings: Settings, folder: Location) -> None:
        """Store that model, once, so that no worker needs the hub. Its stage is named SECTION_weights."""
        raise NotImplementedError
