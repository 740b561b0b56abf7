"""What a sweep has found, in figures and in a few sentences."""

from dataclasses import dataclass
from typing import Self

from nlo_core.settings.flat import Flat
from tune_spaces import ranking
from tune_spaces.journal import Journal, Score, Trial
from tune_spaces.selection import Finalists, mean_score


@dataclass(frozen=True)
class Gain:
    """How far the best other trial leads the starting settings, as shares of their objective. Above 0 is better."""

    mean: float
    low: float
    high: float
    of_noise: float | None
    """The gain of its settings outside the prior alone, such as the noise radius, if it changes the prior's too."""

    @classmethod
    def of(cls, journal: Journal) -> Self | None:
        """`None` unless the starting settings and another trial were both trained again."""
        finalists = Finalists.concluded(journal)
        if not (finalists and journal.conclusion) or finalists.start is None or finalists.challenger is None:
            return None
        start = mean_score(finalists.scores[finalists.start])
        gap, margin = start.loss - finalists.loss(finalists.challenger), finalists.margin
        alone = journal.conclusion.with_starting_prior
        of_noise = (start.loss - mean_score(alone).loss) / start.value if alone else None
        return cls(gap / start.value, (gap - margin) / start.value, (gap + margin) / start.value, of_noise)


def figures(journal: Journal) -> dict[str, float]:
    """The noise between seeds, the gain and the controls' scores, by their names in MLflow."""
    results, metric = dict[str, float](), journal.objective.metric.lower()
    if finalists := Finalists.concluded(journal):
        results["seed_noise"] = finalists.noise
    if gain := Gain.of(journal):
        results |= {"gain": gain.mean, "gain_low": gain.low, "gain_high": gain.high}
        results |= {} if gain.of_noise is None else {"gain_of_noise": gain.of_noise}
    controls = {"gaussian": _gaussian(journal), "real": journal.real}
    return results | {f"control/{name}/{metric}": score.value for name, score in controls.items() if score}


def verdict(journal: Journal) -> str:
    """Whether the sweep beat the settings that it started from, and whether a control beat the sweep."""
    if (best := ranking.best(journal)) is None:
        return "No trial ran to its end, so the sweep found nothing."
    finalists = Finalists.concluded(journal)
    outcome = _confirmed(journal, best, finalists) if finalists else _unconfirmed(journal, best)
    return f"{outcome} {_against_gaussian(journal, best, finalists)}".strip()


def changes(journal: Journal, trial: Trial) -> Flat:
    """The trial's settings that differ from the starting ones."""
    return {key: value for key, value in trial.settings.items() if journal.start.get(key) != value}


def _confirmed(journal: Journal, best: Trial, finalists: Finalists) -> str:
    seeds, count = len(finalists.scores[best.number]), len(journal.trials)
    ours = _shown(journal, mean_score(finalists.scores[best.number]))
    if finalists.start is None:
        rivals = [number for number in finalists.scores if number != best.number]
        tied = [number for number in rivals if finalists.loss(number) - finalists.loss(best.number) <= finalists.margin]
        doubt = f" Its lead over trial {' and '.join(map(str, tied))} is within the noise between seeds." * bool(tied)
        return (
            f"Trial {best.number} is the best of {count}, with a mean validation {journal.objective.metric} of {ours} "
            f"over {seeds} new seeds.{doubt} {_without_start(journal)}"
        )
    if finalists.challenger is None or (gain := Gain.of(journal)) is None:
        return f"The sweep keeps the starting settings, as none of its other {count - 1} trials could be compared."
    start, other = (_shown(journal, mean_score(finalists.scores[n])) for n in (finalists.start, finalists.challenger))
    evidence = (
        f"a mean validation {journal.objective.metric} of {other} against {start} over {seeds} new seeds, which is a "
        f"gain of {gain.mean:.1%} (95% interval {gain.low:.1%} to {gain.high:.1%})"
    )
    if best.number == finalists.start:
        return (
            f"The sweep keeps the starting settings, as none of its other {count - 1} trials beat them beyond the "
            f"noise between seeds. The best other, trial {finalists.challenger}, has {evidence}."
        )
    text = f"Trial {best.number} beat the starting settings, with {evidence}. It has {_listed(journal, best)}."
    if gain.of_noise is not None:
        text += f" With the starting prior its other settings gain {gain.of_noise:.1%}, and the rest is its prior's."
    return text


def _unconfirmed(journal: Journal, best: Trial) -> str:
    start, count = journal.starting_trial(), len(journal.trials)
    if start is best:
        return f"The sweep found nothing better than the starting settings, in {count} trials."
    lead = f"Trial {best.number} has the best validation {journal.objective.metric} of {count} trials"
    doubt = "No trial was trained again under other seeds, so its lead may be chance."
    if journal.conclusion and journal.conclusion.replicates:
        doubt = "Under other seeds, each of the best trials failed or copied too much, so none can be relied on."
    if start is None or start.state != "complete":
        return f"{lead}. {doubt} {_without_start(journal)}"
    scores = " against ".join(_shown(journal, trial.rungs[-1]) for trial in (best, start))
    return f"{lead}, {scores} for the starting settings. It has {_listed(journal, best)}. {doubt}"


def _without_start(journal: Journal) -> str:
    if (start := journal.starting_trial()) is None:
        return "The starting settings were not among the trials."
    if start.state == "complete":
        return "Under those seeds the starting settings failed, or copied too much."
    return f"The trial of the starting settings ended as {start.state}."


def _against_gaussian(journal: Journal, best: Trial, finalists: Finalists | None) -> str:
    if (control := _gaussian(journal)) is None:
        return ""
    ours = mean_score(finalists.scores[best.number]) if finalists else best.rungs[-1]
    lead, margin = control.loss - ours.loss, finalists.margin if finalists else 0
    if lead > margin:
        return ""
    outcome = "does better" if lead < -margin else "does as well"
    return (
        f"A control {outcome}: a fitted Gaussian in the prior's place has {_shown(journal, control)}, against "
        f"{_shown(journal, ours)}."
    )


def _gaussian(journal: Journal) -> Score | None:
    """The Gaussian's score under the winner's decoder."""
    if journal.conclusion and journal.conclusion.gaussian:
        return mean_score(journal.conclusion.gaussian)
    best = ranking.best(journal)
    return variant.gaussian if best and (variant := journal.variant_of(best.settings)) else None


def _shown(journal: Journal, score: Score) -> str:
    return f"{score.value:.3f}" if journal.objective.mauve else f"{score.value:.1f}"


def _listed(journal: Journal, trial: Trial) -> str:
    return ", ".join(f"{key}={value}" for key, value in changes(journal, trial).items())
