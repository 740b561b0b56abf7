"""A search space in Tune's terms, and back. A space is checked, and stored, in the terms of `tune_spaces`."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from ray import tune
from ray.tune.search import sample

from nlo_core.errors import NloError
from nlo_core.settings.flat import Flat
from tune_spaces.reading import dotted_keys, parse_space, read_space
from tune_spaces.space import Space, SpaceFile


def param_space(space: Space) -> dict[str, sample.Domain]:
    """The space as a `Tuner` takes it. Tune's ranges of whole numbers leave their upper end out."""
    domains: dict[str, sample.Domain] = {key: tune.choice(values) for key, values in space.choices.items()}
    for key, span in space.spans.items():
        if span.whole:
            domains[key] = (tune.lograndint if span.log else tune.randint)(int(span.low), int(span.high) + 1)
        else:
            domains[key] = (tune.loguniform if span.log else tune.uniform)(span.low, span.high)
    return domains


def from_python(space: Mapping[str, Any] | str | os.PathLike[str], sections: Flat) -> SpaceFile:
    """A space from its name, its file or Tune's domains. `sections` replace its `objective` and `halving`."""
    if isinstance(space, Mapping):
        dimensions = dotted_keys(dict(space))
        grids = [isinstance(domain, dict) and "grid_search" in domain for domain in dimensions.values()]
        if any(grids) and not all(grids):
            raise NloError("tune.grid_search has to be used for every setting or for none. Use tune.choice instead.")
        settings = {key: _dimension(key, domain) for key, domain in dimensions.items()}
        tree = {"search": "grid" if any(grids) else "optuna", "settings": settings}
    else:
        tree = read_space(os.fspath(space)).model_dump()
    return parse_space(tree | sections, "given in Python")


def _dimension(key: str, domain: Any) -> Any:
    """One of Tune's domains as a space's file would have it. Anything else is taken to be in that form already."""
    if isinstance(domain, dict) and "grid_search" in domain:
        return list(domain["grid_search"])
    if isinstance(domain, sample.Categorical):
        return list(domain.categories)
    if not isinstance(domain, sample.Domain):
        return domain
    sampler = domain.get_sampler()
    if isinstance(domain, sample.Float | sample.Integer):
        if isinstance(sampler, sample.Uniform | sample.LogUniform):
            high = domain.upper - isinstance(domain, sample.Integer)
            return {"low": domain.lower, "high": high, "log": isinstance(sampler, sample.LogUniform)}
        if isinstance(sampler, sample.Quantized) and isinstance(sampler.get_sampler(), sample.Uniform):
            multiples = np.arange(np.ceil(domain.lower / sampler.q - 1e-9), domain.upper / sampler.q + 1e-9)
            return [float(f"{value:.12g}") for value in multiples * sampler.q]
    raise NloError(f"{key} has a kind of domain that a sweep cannot record. Use a choice, or a uniform or log range.")
