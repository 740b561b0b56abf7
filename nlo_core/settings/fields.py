"""What every section of the settings is made from.

A default is what most users should get, which is the `cpu` preset. Defaults may change between releases, because a
stage's key hashes every value that the stage uses, and a run stores all of its values.
"""

import math
from collections.abc import Set
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _no_booleans(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Input should be a number")
    return value


Number = BeforeValidator(_no_booleans)
Count = Annotated[int, Field(ge=1), Number]
Positive = Annotated[float, Field(gt=0), Number]
NonNegative = Annotated[float, Field(ge=0), Number]
Share = Annotated[float, Field(ge=0, lt=1), Number]

LENGTH_SETTINGS = frozenset({"epochs", "min_steps", "max_steps", "steps"})
"""The settings that say only how long a network trains."""
_SMALLEST_BATCH = 16
_LEAST_STEPS_AN_EPOCH = 64


class Section(BaseModel):
    # Validators are built on first use, so that sampling, which reads no settings, does not wait for them.
    # Defaults are validated too, so that a default of 1 and a typed 1.0 are one value in a stage's key.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True, validate_default=True)
    section: ClassVar[str]
    """Its name in a settings file, as `gan` is in `gan.steps`."""
    switches_off: ClassVar[dict[str, dict[str, Any]]] = {}
    """For a key, the values of other keys that stop those from overruling it. Setting the key implies them."""
    model_names: ClassVar[tuple[str, ...]] = ()
    """The keys whose value may be a pretrained model's folder."""

    def overruled(self) -> dict[str, str]:
        """The keys that have no effect because of another value in this section, each with the reason."""
        return {}

    def in_effect(self, *, only: Set[str] | None = None, without: Set[str] = frozenset()) -> dict[str, Any]:
        """The values that are not overruled, by dotted key, as they enter a stage's key."""
        values = self.model_dump(mode="json", include=None if only is None else set(only), exclude=set(without))
        overruled = self.overruled()
        return {f"{self.section}.{key}": value for key, value in values.items() if key not in overruled}


class Optimisation(Section):
    """How a network is fitted by maximum likelihood, with AdamW. Each network overrides the defaults that it needs."""

    switches_off: ClassVar[dict[str, dict[str, Any]]] = {"epochs": {"steps": None, "min_steps": 1, "max_steps": None}}

    epochs: Positive = 20
    min_steps: Count = 1000
    max_steps: Count | None = 8000
    steps: Count | None = None
    batch_size: Count = 128
    learning_rate: Positive = 1e-3
    betas: tuple[Share, Share] = (0.9, 0.99)
    epsilon: Positive = 1e-8
    weight_decay: NonNegative = 0.01
    clip: Positive | None = 1
    warmup_steps: Annotated[int, Field(ge=0)] = 100
    decay_share: Annotated[float, Field(ge=0, le=1)] = 0.6
    replicas: Annotated[int, Field(ge=1, le=256), Number] = 1
    """With more than 1, so many workers each train a copy, and the copies are averaged every `local_steps`."""
    local_steps: Count = 25

    def overruled(self) -> dict[str, str]:
        averaging = {} if self.replicas > 1 else {"local_steps": f"{self.section}.replicas is 1"}
        return self._overruled_lengths() | averaging

    def _overruled_lengths(self) -> dict[str, str]:
        if self.steps is not None:
            reason = f"{self.section}.steps is {self.steps:,}, which fixes the length of training"
            return dict.fromkeys(("epochs", "min_steps", "max_steps"), reason)
        if self.max_steps is not None and self.min_steps > self.max_steps:
            return dict.fromkeys(("epochs", "min_steps"), f"{self.section}.max_steps is only {self.max_steps:,}")
        return {}

    def batch_for(self, sentences: int) -> int:
        """The rows of a step, over all the replicas. A small corpus gets fewer, so that an epoch has enough steps."""
        return self.replicas * min(self.batch_size, max(_SMALLEST_BATCH, sentences // _LEAST_STEPS_AN_EPOCH))

    def steps_for(self, sentences: int) -> int:
        """The number of training steps on a corpus of this size. Replicas share out those that one network takes."""
        steps = max(self.min_steps, math.ceil(self.epochs * sentences * self.replicas / self.batch_for(sentences)))
        return math.ceil((self.steps or min(steps, self.max_steps or steps)) / self.replicas)
