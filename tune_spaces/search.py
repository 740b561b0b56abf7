"""Which settings to try next: a pure function of the space, the seed and the trials so far.

No search state is stored, so a resumed sweep proposes what an unbroken one would.
"""

import math
from collections.abc import Sequence

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from nlo_core.settings.flat import Flat
from nlo_core.settings.seeds import derive_seed
from tune_spaces.journal import Trial
from tune_spaces.space import Space

_RANDOM_TRIALS = 5
_DRAWS = 20


def propose(space: Space, start: Flat, trials: Sequence[Trial], seed: int) -> Flat | None:
    """`None` once every point has been tried. Optuna's search begins with the starting settings, if it can."""
    tried = [trial.settings for trial in trials]
    if space.search == "optuna":
        if not trials and space.holds(start):
            return {key: start[key] for key in space.keys}
        for draw in range(_DRAWS):
            # TPE keeps coming back to the best point of a small space. Random draws then find a new one.
            point = _draw(space, trials if draw < 3 else [], derive_seed(seed, "search", len(trials), draw) % 2**32)
            if point not in tried:
                return point
    return None if space.spans else next((point for point in space.grid() if point not in tried), None)


def _draw(space: Space, trials: Sequence[Trial], seed: int) -> Flat:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Choices go by position, because Optuna takes only scalars and a setting may be a list.
    distributions: dict[str, BaseDistribution] = {
        key: CategoricalDistribution(range(len(values))) for key, values in space.choices.items()
    }
    for key, span in space.spans.items():
        distributions[key] = (
            IntDistribution(int(span.low), int(span.high), log=span.log)
            if span.whole
            else FloatDistribution(span.low, span.high, log=span.log)
        )
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed))
    study.add_trials(_as_optuna(trial, space, distributions) for trial in trials if trial.state != "unfinished")
    drawn = study.ask(distributions).params
    point = {key: values[drawn[key]] for key, values in space.choices.items()}
    for key, span in space.spans.items():
        # Three digits are all that a sweep can tell apart, and they make a settings file readable.
        point[key] = drawn[key] if span.whole else min(max(float(f"{drawn[key]:.3g}"), span.low), span.high)
    return point


def _as_optuna(trial: Trial, space: Space, distributions: dict[str, BaseDistribution]) -> FrozenTrial:
    """TPE ranks pruned trials below complete ones: by how far they got, and then by their last value."""
    params = trial.settings | {key: values.index(trial.settings[key]) for key, values in space.choices.items()}
    if trial.state == "complete":
        return optuna.trial.create_trial(params=params, distributions=distributions, value=trial.rungs[-1].loss)
    reached = {rung.steps: rung.loss for rung in trial.rungs} if trial.state == "stopped" else {0: math.inf}
    return optuna.trial.create_trial(
        params=params, distributions=distributions, state=TrialState.PRUNED, intermediate_values=reached
    )
