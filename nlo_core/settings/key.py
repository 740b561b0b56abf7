"""What a stage's output depends on, apart from the stages before it."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, NamedTuple


class Key(NamedTuple):
    """Every setting that a stage uses, by its dotted name, and any other fact that decides the stage's output.

    A setting that is in no stage's key has no effect on the run, so a user who sets it is refused.
    """

    fixed: Mapping[str, Any]
    late: Mapping[str, Any] = {}
    """The settings that do not change the early steps of training. Stages that differ only here share checkpoints."""


def digest(value: object) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
