"""What every section of the settings is made from.

The defaults are the paper's values, or ours where it gives none, and they never change: a stage's key
covers only the values that differ from them, so that adding a setting leaves stored runs valid. Tuned
values belong in `presets/`. A new setting's default must keep the earlier behaviour.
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


class Section(BaseModel):
    # Validators are built on first use, so that sampling, which reads no settings, does not wait for them.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)
    section: ClassVar[str]
    """Its name in a settings file, as `gan` is in `gan.steps`."""
    fitted_by: ClassVar[dict[str, str]] = {}
    """From a key to the one that has it fitted to the corpus. Giving the first a value turns the second off."""
    model_names: ClassVar[tuple[str, ...]] = ()
    """Its keys whose value may be a pretrained model's folder."""

    def changed(self, *, only: Set[str] | None = None, without: Set[str] = frozenset()) -> dict[str, Any]:
        """The values that differ from the defaults, as they enter a stage's key."""
        values = self.model_dump(mode="json", exclude_defaults=True)
        return {key: value for key, value in values.items() if key not in without and (only is None or key in only)}


class Optimisation(Section):
    """How a network is fitted by maximum likelihood."""

    epochs: Positive = 10
    min_steps: Count = 1
    max_steps: Count | None = None
    steps: Count | None = None
    batch_size: Count = 64
    learning_rate: Positive = 2e-4
    betas: tuple[Share, Share] = (0.5, 0.9)
    weight_decay: NonNegative = 0
    clip: Positive | None = None
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    decay_share: Annotated[float, Field(ge=0, le=1)] = 0

    def batch_for(self, sentences: int) -> int:
        """A small corpus gets smaller batches, so that an epoch still has some dozens of steps."""
        return min(self.batch_size, max(16, sentences // 64))

    def steps_for(self, sentences: int) -> int:
        if self.steps is not None:
            return self.steps
        steps = max(self.min_steps, math.ceil(self.epochs * sentences / self.batch_for(sentences)))
        return min(steps, self.max_steps or steps)


class ModernOptimisation(Optimisation):
    """AdamW's usual defaults, for networks that the paper does not have. Those above are the paper's."""

    learning_rate: Positive = 1e-3
    betas: tuple[Share, Share] = (0.9, 0.99)
    weight_decay: NonNegative = 0.01
    clip: Positive | None = 1
    warmup_steps: Annotated[int, Field(ge=0)] = 100
    decay_share: Annotated[float, Field(ge=0, le=1)] = 0.6
