"""The leaderboard: trials in order, with ties, beside the controls."""

import math
from dataclasses import asdict, dataclass
from typing import get_args

from nlo_core.settings.flat import Flat
from tune_spaces.journal import Journal, Score, State, Trial


@dataclass(frozen=True)
class Entry:
    name: str
    """A trial's number, `gaussian` or `real`."""
    state: str
    settings: Flat
    rank: int | None = None
    """Complete trials have one."""
    tied: bool = False
    steps: int | None = None
    rppl: float | None = None
    fppl: float | None = None
    frechet: float | None = None
    mauve: float | None = None
    copies: float | None = None
    bleu: float | None = None
    reason: str | None = None


def ranked(journal: Journal) -> list[Trial]:
    """Order the trials by state, then by how far each got, then by its objective there."""

    def place(trial: Trial) -> tuple[float, ...]:
        last = (-trial.rungs[-1].steps, trial.rungs[-1].loss) if trial.rungs else (0, math.inf)
        if trial.state == "complete":  # a baseline's steps vary with its settings
            last = (0, last[1])
        return get_args(State).index(trial.state), *last, trial.number

    return sorted(journal.trials, key=place)


def best(journal: Journal) -> Trial | None:
    return next((trial for trial in ranked(journal) if trial.state == "complete"), None)


def spread(journal: Journal) -> float:
    """The range of the best trial's objective over sampling seeds."""
    return max(values) - min(values) if journal.conclusion and (values := journal.conclusion.reseeded) else 0


def leaderboard(journal: Journal) -> list[Entry]:
    """A complete trial ties with the rank above it if its objective is within `spread` of that rank's best trial."""
    trials, margin = ranked(journal), spread(journal)
    ranks: list[int] = []
    for position, trial in enumerate(trial for trial in trials if trial.state == "complete"):
        tied = ranks and trial.rungs[-1].loss - trials[ranks[-1] - 1].rungs[-1].loss < margin
        ranks.append(ranks[-1] if tied else position + 1)

    entries = []
    for position, trial in enumerate(trials):
        rank = ranks[position] if position < len(ranks) else None
        figures = trial.rungs[-1].model_dump(exclude={"seconds"}) if trial.rungs else {}
        figures |= {"bleu": journal.bleu_of(trial), "reason": trial.reason}
        entries.append(
            Entry(str(trial.number), trial.state, trial.settings, rank, ranks.count(rank or 0) > 1, **figures)
        )
    controls: list[tuple[str, Flat, Score | None, float | None]] = [
        *(("gaussian", variant.settings, variant.gaussian, variant.bleu) for variant in journal.variants),
        ("real", {}, journal.real, None),
    ]
    return entries + [
        Entry(name, "control", settings, bleu=bleu, **score.model_dump())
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


def verdict(journal: Journal, start: Flat) -> str:
    """Whether the sweep beat the settings that it started from, in a sentence or two."""
    entries = leaderboard(journal)
    winner, trials = entries[0], [entry for entry in entries if entry.state != "control"]
    if winner.state != "complete" or winner.rppl is None:
        return "No trial ran to its end, so the sweep found nothing."
    first = next((entry for entry in trials if entry.settings == start), None)
    if first is None:
        return f"Trial {winner.name} is the best of {len(trials)}. The starting settings were not among them."
    if first.rank == 1:
        tie = "" if first is winner else f" Trial {winner.name} leads by less than the noise of sampling."
        return f"The sweep found nothing better than the starting settings, in {len(trials)} trials.{tie}"
    changes = ", ".join(f"{key}={value}" for key, value in winner.settings.items() if start.get(key) != value)
    if first.state != "complete" or first.rppl is None:
        return f"Trial {winner.name} beat the starting settings, whose trial ended as {first.state}. It has {changes}."
    gain = f"a validation RPPL of {winner.rppl:.1f} against {first.rppl:.1f} ({1 - winner.rppl / first.rppl:.1%} lower)"
    if journal.objective.mauve:
        gain = f"a validation MAUVE of {winner.mauve:.3f} against {first.mauve:.3f}"
    return f"Trial {winner.name} beat the starting settings, with {gain}. It has {changes}."
