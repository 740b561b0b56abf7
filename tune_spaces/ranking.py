"""The leaderboard: trials in order, with ties, beside the controls."""

import math
from dataclasses import asdict, dataclass
from typing import get_args

from nlo_core.metrics.intervals import mean_of
from nlo_core.settings.flat import Flat
from tune_spaces.journal import Journal, Score, State, Trial
from tune_spaces.selection import Finalists

_NOT_SHOWN = {"seconds", "fppl_goal"}


@dataclass(frozen=True)
class Entry:
    """A row of the leaderboard. Its scores are those of the search, apart from `mean`."""

    name: str
    """A trial's number, `gaussian` or `real`."""
    state: str
    settings: Flat
    rank: int | None = None
    """Complete trials have one."""
    tied: bool = False
    steps: int | None = None
    mean: float | None = None
    margin: float | None = None
    """For a trial that was trained again, the objective's mean over its replicates, and half the width of its
    interval."""
    rppl: float | None = None
    fppl: float | None = None
    frechet: float | None = None
    classifier: float | None = None
    mauve: float | None = None
    copies: float | None = None
    bleu: float | None = None
    reason: str | None = None


def ranked(journal: Journal) -> list[Trial]:
    """The winner, the other finalists by their means, and then the rest by state, by steps and by their objective."""
    finalists = Finalists.concluded(journal)

    def place(trial: Trial) -> tuple[float, ...]:
        if finalists and trial.number in finalists.scores:
            return -1, trial.number != finalists.winner, finalists.loss(trial.number), trial.number
        last = (-trial.rungs[-1].steps, trial.rungs[-1].loss) if trial.rungs else (0, math.inf)
        if trial.state == "complete":  # its steps may vary with its settings
            last = (0, last[1])
        return get_args(State).index(trial.state), *last, trial.number

    return sorted(journal.trials, key=place)


def best(journal: Journal) -> Trial | None:
    return next((trial for trial in ranked(journal) if trial.state == "complete"), None)


def spread(journal: Journal) -> float:
    """The least gap between two finalists' means that is beyond the noise between seeds; 0 with no finalists."""
    return finalists.margin if (finalists := Finalists.concluded(journal)) else 0


def leaderboard(journal: Journal) -> list[Entry]:
    trials, finalists = ranked(journal), Finalists.concluded(journal)
    ranks = _ranks([trial for trial in trials if trial.state == "complete"], finalists)
    entries = []
    for position, trial in enumerate(trials):
        rank = ranks[position] if position < len(ranks) else None
        figures = trial.rungs[-1].model_dump(exclude=_NOT_SHOWN) if trial.rungs else {}
        figures |= {"bleu": journal.bleu_of(trial), "reason": trial.reason}
        if finalists and trial.number in finalists.scores:
            figures["mean"], figures["margin"] = mean_of([score.value for score in finalists.scores[trial.number]])
        elif journal.conclusion and trial.number in journal.conclusion.replicates:
            figures["reason"] = "under another seed it failed, or copied too much"
        entries.append(
            Entry(str(trial.number), trial.state, trial.settings, rank, ranks.count(rank or 0) > 1, **figures)
        )
    controls: list[tuple[str, Flat, Score | None, float | None]] = [
        *(("gaussian", variant.settings, variant.gaussian, variant.bleu) for variant in journal.variants),
        ("real", {}, journal.real, None),
    ]
    return entries + [
        Entry(name, "control", settings, bleu=bleu, **score.model_dump(exclude=_NOT_SHOWN))
        for name, settings, score, bleu in controls
        if score
    ]


def as_table(journal: Journal) -> list[Flat]:
    """The leaderboard with a column for each setting."""
    entries = leaderboard(journal)
    return [
        {name: value for name, value in asdict(entry).items() if name != "settings"}
        | {key: entry.settings.get(key) for key in entries[0].settings}
        for entry in entries
    ]


def _ranks(trials: list[Trial], finalists: Finalists | None) -> list[int]:
    """A finalist ties with the rank above it if its mean is within the margin of that rank's first trial."""
    ranks: list[int] = []
    for position, trial in enumerate(trials):
        tied = False
        if ranks and finalists and trial.number in finalists.scores:
            tied = finalists.loss(trial.number) - finalists.loss(trials[ranks[-1] - 1].number) <= finalists.margin
        ranks.append(ranks[-1] if tied else position + 1)
    return ranks
