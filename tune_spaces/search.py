"""The sampler that Tune's `OptunaSearch` is given by default."""

from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler, TPESampler
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from nlo_core.settings.flat import Flat
from nlo_core.settings.seeds import derive_seed
from tune_spaces.space import Space

_RANDOM_TRIALS = 5
"""How many trials are drawn at random before TPE has enough to model."""
_TPE_DRAWS, _DRAWS = 3, 20
"""TPE keeps coming back to the best point of a small space. After three repeats, random draws look for a new one."""


class DistinctTpe(BaseSampler):
    """Optuna's TPE, which proposes no point twice, and has no random state that would have to be stored.

    A proposal is a function of the seed and the trials so far, so a resumed sweep proposes what an unbroken one would.
    """

    def __init__(self, space: Space, distributions: dict[str, BaseDistribution], seed: int) -> None:
        self._space, self._distributions, self._seed = space, distributions, seed

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._distributions

    def sample_relative(self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]) -> Flat:
        tried = [other.params for other in study.get_trials(deepcopy=False) if other.number != trial.number]
        ended = study.get_trials(states=(TrialState.COMPLETE, TrialState.PRUNED))
        for draw in range(_DRAWS):
            seed = derive_seed(self._seed, "search", trial.number, draw) % 2**32
            history = optuna.create_study(sampler=TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed))
            history.add_trials(ended if draw < _TPE_DRAWS else [])
            if (point := self._rounded(history.ask(search_space).params)) not in tried:
                return point
        return point if self._space.spans else next((each for each in self._space.grid() if each not in tried), point)

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        raise KeyError(f"The space has no setting {param_name}.")

    def _rounded(self, point: Flat) -> Flat:
        """Three digits are all that a sweep can tell apart, and they make a settings file readable."""
        spans = {key: span for key, span in self._space.spans.items() if not span.whole}
        return point | {key: min(max(float(f"{point[key]:.3g}"), span.low), span.high) for key, span in spans.items()}
