"""A search space: as its file states it, and made concrete for the settings that a sweep starts from."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from nlo_core.encoders import ENCODERS
from nlo_core.errors import NloError
from nlo_core.pipeline.settings import change_settings
from nlo_core.priors import PRIORS
from nlo_core.settings.fields import Section
from nlo_core.settings.flat import Flat
from nlo_core.settings.run import Settings
from tune_spaces.journal import Objective
from tune_spaces.target import Target, targets_for

SPACE_VERSION = 1
MAX_DECODERS = 64

_OF_THE_DECODER = ("tokeniser", "vectors", "decoder", *(kind.section for kind in ENCODERS.values()))
"""The searchable sections in which each value needs a decoder of its own."""


class Dimension(Section):
    """A list of values or a range. With `relative`, they are multiples of the setting's starting value."""

    values: Annotated[list[Any], Field(min_length=1, max_length=1000)] | None = None
    low: float | None = None
    high: float | None = None
    log: bool = False
    relative: bool = False
    optional: bool = False
    """Whether it is left out, and not refused, if another of the starting settings overrules it."""

    @model_validator(mode="before")
    @classmethod
    def _bare_list(cls, written: object) -> object:
        if isinstance(written, dict):
            return written
        return {"values": written if isinstance(written, list) else [written]}

    @model_validator(mode="after")
    def _list_or_range(self) -> Self:
        if self.values is not None and (self.low, self.high, self.log) == (None, None, False):
            return self
        if self.values is not None or self.low is None or self.high is None:
            raise ValueError("give a list of values, or `low` and `high`")
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ValueError("`low` must be below `high`, and above 0 with `log`")
        return self


class Halving(Section):
    """ASHA: a trial is scored `rungs` times, and about one in `factor` goes on to `factor` times the steps."""

    rungs: Annotated[int, Field(ge=1, le=10)] = 3
    factor: Annotated[int, Field(ge=2, le=10)] = 2

    def steps(self, full: int) -> list[int]:
        first = full // self.factor ** (self.rungs - 1)
        earlier = [first * self.factor**rung for rung in range(self.rungs - 1)] if first else []
        return [*earlier, full]


class Span(Section):
    low: float
    high: float
    log: bool
    whole: bool


class Space(Section):
    """Every value in it is absolute, and valid for its setting."""

    search: Literal["optuna", "grid"]
    objective: Objective
    halving: Halving
    choices: dict[str, list[Any]]
    spans: dict[str, Span]

    @property
    def keys(self) -> list[str]:
        return [*self.choices, *self.spans]

    @property
    def size(self) -> float:
        return math.inf if self.spans else math.prod(map(len, self.choices.values()))

    def target(self, start: Settings) -> Target:
        """The one whose settings are searched; or the starting prior, if there is none or `prior` is searched."""
        targets = targets_for(start)
        searched = (section for section in map(_section, self.keys) if section in targets and "prior" not in self.keys)
        target = targets[next(searched, PRIORS[start.prior].section)]
        return replace(target, varies=not {"prior", f"{target.section}.steps"}.isdisjoint(self.keys))

    def holds(self, point: Flat) -> bool:
        return all(point[key] in values for key, values in self.choices.items()) and all(
            span.low <= point[key] <= span.high for key, span in self.spans.items()
        )

    def point(self, config: Mapping[str, Any], start: Settings) -> Flat:
        """The values that a searcher has proposed, as the settings hold them."""
        if absent := [key for key in self.keys if key not in config]:
            raise NloError(f"The searcher proposed no value for {absent[0]}. Give it no space of its own.")
        plain = {key: value.item() if isinstance(value := config[key], np.generic) else value for key in self.keys}
        current = change_settings(start, plain).flat()
        return {key: current[key] for key in self.keys}

    def grid(self) -> Iterator[Flat]:
        return _product(self.choices)

    def decoders(self) -> list[Flat]:
        """The changes to the settings that give each decoder.

        Each combination of the settings that are not a trial's own needs a decoder.
        """
        combinations = _product(of_the_decoder(self.choices))
        return list(itertools.islice(combinations, MAX_DECODERS + 1))


class SpaceFile(Section):
    version: Literal[1] = 1
    search: Literal["optuna", "grid"] = "optuna"
    objective: Objective = Objective()
    halving: Halving = Halving()
    settings: Annotated[dict[str, Dimension], Field(min_length=1)]

    def around(self, start: Settings) -> Space:
        choices, spans, sections = {}, {}, set(map(_section, self.settings))
        available = targets_for(start)
        fixed = [f"{section}.{key}" for section, target in available.items() for key in target.unsearchable]
        targets = sorted(sections & set(available))
        if len(targets) > 1 and "prior" not in sections:
            raise NloError(
                f"A space searches one prior or baseline, and this has {' and '.join(targets)}. To compare priors, "
                "search `prior` too."
            )
        if len(sections) > 1 and (baselines := [name for name in targets if available[name].is_baseline]):
            raise NloError(f"A space for the {baselines[0]} baseline can search only `{baselines[0]}` settings.")
        for key, dimension in self.settings.items():
            current = _checked(start, key, start.flat().get(key))
            if _section(key) not in (*_OF_THE_DECODER, *available, "sampling", "prior") or key in fixed:
                raise NloError(f"A space cannot search {key}, as its trials would not be comparable. Use --set.")
            if dimension.optional and "." in key and key.partition(".")[2] in getattr(start, _section(key)).overruled():
                continue
            if dimension.values is not None:
                values = [_absolute(start, key, dimension, value, current) for value in dimension.values]
                choices[key] = [value for at, value in enumerate(values) if value not in values[:at]]
                continue
            if self.search == "grid" or _section(key) in _OF_THE_DECODER:
                reason = "this search is a grid" if self.search == "grid" else "each value trains a whole decoder"
                raise NloError(f"{key} needs a list of values and not a range, because {reason}.")
            low, high = (_absolute(start, key, dimension, end, current) for end in (dimension.low, dimension.high))
            spans[key] = Span(low=low, high=high, log=dimension.log, whole=isinstance(current, int))
        if not (choices or spans):
            raise NloError("The starting settings overrule every setting of this space.")
        space = Space(search=self.search, objective=self.objective, halving=self.halving, choices=choices, spans=spans)
        if len(space.decoders()) > MAX_DECODERS:
            raise NloError(
                f"This space needs more than {MAX_DECODERS} decoders. Shorten its lists outside the prior's settings."
            )
        return space


def changes_for(point: Flat, start: Settings) -> Flat:
    """The values of a point that differ from the starting settings'.

    Setting a key can switch a fit off, as `decoder.noise` does `decoder.keep_bleu`. A value that is not changed must
    not do so, or the trial of the starting settings would not be what `nlo train` gives.
    """
    current = start.flat()
    return {key: value for key, value in point.items() if current[key] != value}


def of_the_decoder(point: Flat) -> Flat:
    """The values of a point that decide which decoder its trial needs."""
    return {key: value for key, value in point.items() if _section(key) in _OF_THE_DECODER}


def of_the_prior(point: Flat) -> Flat:
    """The values of a point that decide how its prior is trained."""
    return {key: value for key, value in point.items() if _section(key) not in (*_OF_THE_DECODER, "sampling")}


def _section(key: str) -> str:
    return key.partition(".")[0]


def _product(choices: dict[str, list[Any]]) -> Iterator[Flat]:
    return (dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values()))


def _absolute(start: Settings, key: str, dimension: Dimension, value: Any, current: Any) -> Any:
    if dimension.relative:
        if not (current and all(type(number) in (int, float) for number in (value, current))):
            raise NloError(f"The space asks for {value!r} times {key}, which is {current!r}. List plain values.")
        value = max(1, round(value * current)) if isinstance(current, int) else float(f"{value * current:.12g}")
    return _checked(start, key, value)


def _checked(start: Settings, key: str, value: Any) -> Any:
    """The value as the settings hold it, so that `1e-3`, `0.001` and `"0.001"` are one."""
    return change_settings(start, {key: value}).flat()[key]
