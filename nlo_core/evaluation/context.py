"""What a process needs to measure a trained run: its systems, its text and the scorer."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import Any, TypeVar

import torch

from nlo_core.corpus.shards import sample_rows, sample_texts
from nlo_core.evaluation.frechet import FrechetScorer
from nlo_core.evaluation.judges import Judges
from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.generation.systems import Baseline, Outlines, System
from nlo_core.metrics.classifier import Classifier
from nlo_core.metrics.mauve import MauveScorer
from nlo_core.metrics.scorer import Scorer
from nlo_core.networks.featuriser import Featuriser
from nlo_core.settings.seeds import random_stream

SHOWN = 10
"""How many examples a report shows."""

_LOOKED_AT = 1000
"""Among how many rows a report looks for its examples."""
_JUDGE_ROWS = 30_000
Item = TypeVar("Item")


class EvaluationContext:
    """What the measurements of a run share.

    Each process builds one, and keeps the models that it loads from one task to the next.
    """

    def __init__(self, run: TrainedRun, judges: Judges, device: torch.device) -> None:
        self.run, self.judges, self.device = run, judges, device
        self.settings, self.seed = run.settings.evaluation, run.settings.seed
        self.outlines = Outlines(self.run, run.settings.prior, run.sampling_radius, device, run.output_filter)

    def __call__(self, task: "Callable[[EvaluationContext], Any]") -> Any:
        """Run one measurement. `Runner.map_with` calls this with each of its items."""
        return task(self)

    @cached_property
    def scorer(self) -> Scorer:
        reference = sample_texts(self.run.shards_of("reference"), "reference", self.settings.max_reference)
        return Scorer(reference)

    @cached_property
    def frechet_scorer(self) -> FrechetScorer:
        reference = shuffled(sample_texts(self.run.shards_of("reference"), "reference", self.settings.max_reference))
        with self.judges.frechet.as_local_folder() if self.judges.frechet else nullcontext() as model:
            return FrechetScorer(reference, model, self.device)

    @cached_property
    def mauve_scorer(self) -> MauveScorer | None:
        if not self.judges.mauve:
            return None
        with self.judges.mauve.as_local_folder() as model:
            featuriser = Featuriser(model, self.device)
        reference = sample_texts(self.run.shards_of("reference"), "reference", self.settings.max_reference)
        return MauveScorer(reference, featuriser)

    @cached_property
    def classifier(self) -> Classifier | None:
        """A classifier of the run's labels.

        It learns from all but the validation split. `None` if that has fewer than two labels.
        """
        rows = [row for split in ("train", "reference") for row in self.rows(split, _JUDGE_ROWS) if row["label"]]
        labels = [row["label"] for row in rows]
        return Classifier([row["text"] for row in rows], labels) if len(set(labels)) > 1 else None

    def system(self, name: str) -> System:
        if name in self.run.baselines:
            return Baseline(name, self.run, self.device, lambda: self.outlines.filter)
        if name == "outlines":
            return self.outlines
        return Outlines(self.run, name, self.run.sampling_radius, self.device, lambda: self.outlines.filter)

    def rows_to_show(self, *columns: Sequence[str], most: int = SHOWN) -> list[int]:
        """The first rows in which the real sentence of every column passes the filter for personal values."""
        passes = (self.run.report_filter.passes(column[:_LOOKED_AT]) for column in columns)
        return [row for row, each in enumerate(zip(*passes, strict=True)) if all(each)][:most]

    def outputs_to_show(self, outputs: Sequence[str], rows: Sequence[int]) -> list[str]:
        """Those rows of what was decoded from real sentences' vectors, with what the filter refuses redacted."""
        return self.outlines.filter.redacted([outputs[row] for row in rows])

    def rows(self, split: str, count: int) -> list[dict[str, str]]:
        """`text`, `label` and `given` of a sample that is the same for every seed, in random order."""
        return shuffled(sample_rows(self.run.shards_of(split), split, ["text", "label", "given"], count, 0).to_pylist())


def shuffled(items: list[Item]) -> list[Item]:
    """The rows in a seeded order, so that the few which are shown do not all come from the start of the corpus."""
    return [items[index] for index in random_stream(0, "shown").permutation(len(items))]
