"""A run as evaluation sees it: its settings, and where its stages left their results."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from nlo_core.baselines import BASELINES
from nlo_core.baselines.kind import BaselineKind
from nlo_core.corpus.personal.output_filter import NO_FILTER, PART, OutputFilter
from nlo_core.corpus.survey import Survey
from nlo_core.decoders.loading import decoder_kind
from nlo_core.encoders.kind import EncoderKind, PretrainedKind
from nlo_core.events import Summary
from nlo_core.generation.systems import fitted_noise
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import DefaultBeam


def default_beam_of(settings: Settings) -> DefaultBeam | None:
    if not settings.sampling.beam:
        return None
    return DefaultBeam(
        width=settings.sampling.beam, noise=round(settings.sampling.beam_noise * settings.decoder.noise, 3)
    )


def baselines_of(settings: Settings) -> dict[str, BaselineKind]:
    """A run's baselines, in the order of their table, and then any from outside."""
    return {name: BASELINES[name] for name in (*BASELINES, *settings.systems) if name in settings.systems}


def language_models_of(settings: Settings) -> list[str]:
    return [name for name, kind in baselines_of(settings).items() if kind.is_language_model]


def generators_of(settings: Settings) -> list[str]:
    """A run's systems that write with nothing given."""
    unaided = (name for name, kind in baselines_of(settings).items() if not kind.needs_given)
    return ["outlines", *settings.priors[1:], *unaided]


@dataclass(frozen=True)
class TrainedRun:
    settings: Settings
    survey: Survey
    encoder: EncoderKind
    corpus: Location
    corpus_summary: Summary
    vectors: Location
    parts: Mapping[str, Location]
    """The folder of each part, by its name in a model."""
    reference: Location | None = None
    """The folder of the text that it is scored on, if that is not the corpus's own reference split."""

    def shards_of(self, split: str) -> Location:
        """The folder that holds a split's sentences."""
        return self.reference if self.reference and split == "reference" else self.corpus

    @property
    def sampling_radius(self) -> float:
        """The noise on a prior's vectors, in the decoder's units."""
        fitted = fitted_noise(self)
        return self.settings.sampling.noise * (self.settings.decoder.noise if fitted is None else fitted)

    @cached_property
    def report_filter(self) -> OutputFilter:
        """The filter for the real sentences that a report shows, and for those that a pretrained model is shown."""
        if self.settings.corpus.personal == "keep":
            return NO_FILTER
        return OutputFilter.load(self.part(PART)).for_real_text if self.has(PART) else OutputFilter.fit(self.corpus)

    def output_filter(self) -> OutputFilter:
        """The filter for what the run's systems write. It is the one that its stored model has."""
        if self.has(PART):
            return OutputFilter.load(self.part(PART))
        return self.report_filter if self.settings.corpus.personal == "withhold" else NO_FILTER

    def has(self, name: str) -> bool:
        return name in self.parts

    def part(self, name: str) -> Location:
        return self.parts[name]

    @property
    def baselines(self) -> dict[str, BaselineKind]:
        return baselines_of(self.settings)

    @property
    def language_models(self) -> list[str]:
        return language_models_of(self.settings)

    @property
    def generators(self) -> list[str]:
        return generators_of(self.settings)

    def has_outside_data(self, system: str) -> bool:
        """Whether a row of the report rests on weights that were trained on other text."""
        if system in self.baselines:
            return BASELINES[system].outside_data
        decoder = decoder_kind(self.settings.decoder.name)
        return system != "real" and (isinstance(self.encoder, PretrainedKind) or decoder.outside_data)
