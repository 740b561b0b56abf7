"""Choosing a sweep's winner from replicates, which are trainings of one trial's settings under new seeds.

The search keeps the trials that were lucky as well as those that are good, so its own scores overstate their lead.
Only the replicates' scores count here, and the starting settings are kept unless a trial beats them beyond chance.
"""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from nlo_core.metrics.intervals import margin_of_gaps, pooled_deviation
from tune_spaces.journal import Journal, Score, Trial

FINALISTS = 3
"""How many of the best trials are trained again, beside that of the starting settings."""


@dataclass(frozen=True)
class Finalists:
    """The trials that were trained again, and that came through all of their replicates."""

    scores: Mapping[int, Sequence[Score]]
    """The scores of each one's replicates, by its number."""
    start: int | None
    """The number of the starting settings' trial, if it is among them."""

    @classmethod
    def of(cls, journal: Journal, replicates: Mapping[int, Sequence[Score | None]]) -> Self | None:
        """`None` if there are none. A trial is out if a replicate failed, or if together they copy too much."""
        scores = {}
        for number, results in replicates.items():
            trained = [score for score in results if score]
            if len(trained) == len(results) and not journal.copies_too_much(mean_score(trained)):
                scores[number] = trained
        start = journal.starting_trial()
        return cls(scores, start.number if start and start.number in scores else None) if scores else None

    @classmethod
    def concluded(cls, journal: Journal) -> Self | None:
        """The finalists of a sweep that has ended."""
        return cls.of(journal, journal.conclusion.replicates) if journal.conclusion else None

    @property
    def noise(self) -> float:
        """The standard deviation of the objective from one seed to another."""
        return pooled_deviation(self._losses())

    @property
    def margin(self) -> float:
        """A gap between two means of the objective is real if it is larger than this."""
        return margin_of_gaps(self._losses(), max(1, len(self.scores) - 1))

    def loss(self, number: int) -> float:
        return mean_score(self.scores[number]).loss

    @property
    def challenger(self) -> int | None:
        """The best of the trials that do not have the starting settings."""
        return min((number for number in self.scores if number != self.start), key=self.loss, default=None)

    @property
    def winner(self) -> int:
        """The trial that becomes the sweep's model."""
        challenger, start = self.challenger, self.start
        if challenger is not None and (start is None or self.loss(start) - self.loss(challenger) > self.margin):
            return challenger
        assert start is not None
        return start

    def _losses(self) -> list[list[float]]:
        return [[score.loss for score in scores] for scores in self.scores.values()]


def to_train_again(journal: Journal) -> list[Trial]:
    """The starting settings' trial and the best few others, as far as those are complete."""
    complete = [trial for trial in journal.trials if trial.state == "complete"]
    start = journal.starting_trial()
    others = sorted((trial for trial in complete if trial is not start), key=lambda trial: trial.rungs[-1].loss)
    return [*(trial for trial in complete if trial is start), *others[:FINALISTS]]


def mean_score(scores: Sequence[Score]) -> Score:
    """The mean of each figure that all the scores have."""
    columns = {name: [getattr(score, name) for score in scores] for name in Score.model_fields}
    return Score(**{name: statistics.fmean(values) for name, values in columns.items() if None not in values})
