"""What a component learns from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import Tokeniser, load_tokeniser
from nlo_core.storage.location import Location
from nlo_core.training.batching import Labels, Shards

Splits = tuple[Shards, Shards]
"""The training split and the validation split."""

PairUse = Literal["paired", "pooled"] | None


@dataclass(frozen=True)
class TrainingData:
    """The outputs of the stages that a component's own stage depends on, and of no others."""

    survey: Survey
    folders: Mapping[str, Location]
    summaries: Mapping[str, Mapping[str, Any]]
    """The summary of each stage that it depends on, by the stage's name."""
    output: Location
    """The folder of the component's own stage."""

    def part(self, stage: str) -> Location:
        return self.folders[stage] / "part"

    @property
    def scratch(self) -> Location:
        """A folder for files that are needed only while training. It is deleted afterwards."""
        return self.output / "scratch"

    @cached_property
    def tokeniser(self) -> Tokeniser:
        return load_tokeniser(self.part("tokens"))

    @property
    def longest(self) -> int:
        """The most tokens in a training sentence."""
        return int(self.summaries["tokens"]["longest"])

    @property
    def labels(self) -> Labels | None:
        return Labels(self.folders["corpus"], self.summaries["corpus"]["labels"]) if self.survey.labelled else None

    def tokens(
        self, pairs: PairUse, *, labels: bool = False, vectors: bool = False, tokeniser: Tokeniser | None = None
    ) -> Splits:
        """Sentences as ids of the run's tokeniser, or of another. `Shards` says what `pairs` does."""
        foreign = None if tokeniser is self.tokeniser else tokeniser
        return self._splits(
            pairs,
            tokens=self.folders["corpus" if foreign else "tokens"],
            tokeniser=foreign,
            vectors=self.folders["vectors"] if vectors else None,
            labels=self.labels if labels else None,
        )

    def vectors(self) -> Splits:
        """The encoder's vectors, with their labels and given sentences' vectors if the corpus has any."""
        return self._splits("paired", vectors=self.folders["vectors"], labels=self.labels)

    def _splits(self, pairs: PairUse, **sources: Any) -> Splits:
        sources["pairs"] = pairs if self.survey.paired else None
        return Shards("train", **sources), Shards("valid", **sources)
