"""What a process needs to measure a trained run: its systems, its text and the scorer."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import torch

from nlo_core.baselines.protocol import System
from nlo_core.corpus.shards import sample_column, sample_rows
from nlo_core.metrics.classifier import Classifier
from nlo_core.metrics.frechet import Yardstick
from nlo_core.metrics.scorer import Scorer
from nlo_core.seeds import random_stream
from nlo_core.stages.plan import Plan
from nlo_core.storage import Location
from nlo_core.systems import Outlines, open_baseline

SHOWN = 10
"""Examples, in a report."""

Item = TypeVar("Item")


class Bench:
    """Calling it with a question makes it fit for `Runner.map_with`."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        self.plan, self.device = plan, device
        self.settings, self.seed = plan.settings.evaluation, plan.settings.seed
        self.outlines = Outlines(self._part, plan.settings.prior, plan.settings.sampling_radius, device)

    def __call__(self, question: "Callable[[Bench], Any]") -> Any:
        return question(self)

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer(texts(self.plan, "reference", self.settings.max_reference))

    @cached_property
    def yardstick(self) -> Yardstick:
        reference = shuffled(texts(self.plan, "reference", self.settings.max_reference))
        return Yardstick(reference, self.settings.frechet_encoder, self.device)

    @cached_property
    def classifier(self) -> Classifier | None:
        """It learns from the reference, which the generator never saw. `None` if that has fewer than two labels."""
        rows = [row for row in self.rows("reference", self.settings.max_reference) if row["label"]]
        labels = [row["label"] for row in rows]
        return Classifier([row["text"] for row in rows], labels) if len(set(labels)) > 1 else None

    def system(self, name: str) -> System:
        if name in self.plan.baselines:
            return open_baseline(name, self._part, self.device)
        if name == "outlines":
            return self.outlines
        return Outlines(self._part, name, self.plan.settings.sampling_radius, self.device)

    def rows(self, split: str, count: int) -> list[dict[str, str]]:
        """`text`, `label` and `given` of a sample that is the same for every seed, in random order."""
        return shuffled(sample_rows(self.plan.corpus.folder, split, ["text", "label", "given"], count, 0).to_pylist())

    def _part(self, name: str) -> Location:
        return self.plan.parts()[name].part


def texts(plan: Plan, split: str, count: int) -> list[str]:
    """A sample that is the same for every seed, so that runs on one corpus are scored against the same text."""
    return list(sample_column(plan.corpus.folder, split, "text", count, seed=0).to_pylist())


def shuffled(items: list[Item]) -> list[Item]:
    """So that the first few, which are shown, do not all come from the start of the corpus."""
    return [items[index] for index in random_stream(0, "shown").permutation(len(items))]
