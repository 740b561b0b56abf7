"""What is compared of a finished run, and whether its scores may be ranked against another's."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nlo_core.evaluation.comparing.table import Figure
from nlo_core.evaluation.report.figures import Metrics, figures_of
from nlo_core.settings.flat import Flat

_IN_EVERY_RUN = ("corpus", "init", "tokeniser", "encoder", "vectors", "decoder", "sampling")
"""The sections of the settings that count whichever stages a run has."""
_OF_THE_PROTOCOL = {
    "version": "version of the scoring protocol",
    "order": "order of the n-gram model",
    "tokenized": "rule for cutting text into words",
    "samples": "number of samples",
    "reference_sentences": "number of reference sentences",
    "reference_digest": "reference text",
    "vocab_pad": "number of distinct words in the reference",
}


@dataclass(frozen=True)
class Results:
    name: str
    settings: Flat
    metrics: Metrics
    leaderboard: dict[str, Any] | None = None
    """The content of `leaderboard.json`, if the run is a sweep."""

    @property
    def seeds(self) -> list[int]:
        """The seeds that it was trained under."""
        return list(self.metrics["replicates"]["seeds"]) if "replicates" in self.metrics else [self.settings["seed"]]

    @property
    def used_settings(self) -> Flat:
        """Its settings, without those of components that it lacks, and those that change no score."""
        sections = {*_IN_EVERY_RUN, *self.metrics["seconds"]} - {"evaluation"}
        return {
            key: value
            for key, value in self.settings.items()
            if key.partition(".")[0] in sections or key in ("preset", "minutes", "prior")
        }

    def figure(self, name: str, form: str = ".1f", seed: int | None = None) -> Figure | None:
        """One of `figures_of`: the mean over the run's seeds, or else the value under one of them."""
        if "replicates" not in self.metrics:
            return Figure(self._figures[name], None, form) if name in self._figures else None
        if not (figure := self.metrics["replicates"]["figures"].get(name)):
            return None
        if seed is None:
            return Figure(figure["mean"], figure["margin"], form)
        return Figure(figure["values"][self.seeds.index(seed)], None, form)

    @cached_property
    def _figures(self) -> dict[str, float]:
        return figures_of(self.metrics)

    @property
    def protocol_in_words(self) -> str:
        protocol = self.metrics["protocol"]
        return f"{protocol['samples']:,} samples a row, on {protocol['reference_sentences']:,} reference sentences"


def why_not_comparable(runs: Sequence[Results]) -> str | None:
    """The first way in which two of the runs were scored differently, as a sentence."""
    for key, meaning in _OF_THE_PROTOCOL.items():
        stated = [(run.name, run.metrics["protocol"][key]) for run in runs if key in run.metrics["protocol"]]
        for name, value in stated[1:]:
            if value != stated[0][1]:
                return f"The {meaning} differs: {stated[0][0]} has {stated[0][1]}, and {name} has {value}."
    return None
