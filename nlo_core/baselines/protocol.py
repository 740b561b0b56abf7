"""What every system offers, and what a baseline adds so that it can be trained and stored."""

from collections.abc import Callable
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


class Lesson(Objective, Protocol):
    def save(self, folder: Location) -> None:
        """After training, store the system as a part."""


class Baseline(NamedTuple):
    lesson: Callable[[Settings, int, int, Shards, Shards, Team], Lesson]
    """From the settings, the vocabulary's size, the most tokens in a sentence, and the splits to train and validate."""
    open: Callable[[Part, Tokeniser, torch.device], System]
    needs_given: bool = False
