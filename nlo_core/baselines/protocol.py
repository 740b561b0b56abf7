"""What every system offers, and what a baseline adds so that it can be trained and stored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import torch

from nlo_core.config import Settings
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.decoding.strategy import Strategy
from nlo_core.parts import Part
from nlo_core.steering import UNSTEERED, Steering
from nlo_core.storage import Location
from nlo_core.training.batching import Shards
from nlo_core.training.loop import Objective
from nlo_core.training.team import Team


class System(Protocol):
    def sample(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> list[str]:
        """Refuses steering that it was not trained for."""


@dataclass(frozen=True)
class Course:
    """What a baseline learns from."""

    settings: Settings
    vocabulary: int
    longest: int
    """The most tokens in a sentence."""
    train: Shards
    valid: Shards
    team: Team
    corpus: Location
    """The same splits as text, for a model that has a tokeniser of its own."""
    weights: Location | None
    """A pretrained model to start from."""


class Lesson(Objective, Protocol):
    def save(self, folder: Location) -> None:
        """After training, store the system as a part."""


class Baseline(NamedTuple):
    lesson: Callable[[Course], Lesson] | None
    """`None` for the n-gram, which is counted and takes no steps."""
    open: Callable[[Part, Tokeniser, torch.device], System]
    needs_given: bool = False
