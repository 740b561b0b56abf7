"""What a baseline's file has to define."""

from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

import torch
from torch import Tensor

from nlo_core.corpus.survey import Survey
from nlo_core.corpus.tokenisers import Tokeniser
from nlo_core.errors import NloError
from nlo_core.events import Summary
from nlo_core.networks.decoder import Decoder
from nlo_core.networks.prior import VectorSource
from nlo_core.settings.run import Settings
from nlo_core.storage.parts import Part
from nlo_core.training.component import Component


class System(NamedTuple):
    """A baseline as it is loaded. `generation` samples from it as it does from outlines."""

    decoder: Decoder
    source: VectorSource | None = None
    """Where the decoder's vectors come from. A plain language model has none."""
    encode: Callable[[Sequence[str]], Tensor] | None = None
    """Turns the given sentences of pairs into what `source` takes for them."""


class BaselineKind(Component):
    about: str
    """One sentence for the report."""
    is_language_model = False
    """Whether it gives a sentence a probability."""
    needs_given = False
    outside_data = False
    """Whether it starts from weights that were trained on other text."""
    unsearchable: Set[str] = frozenset()
    """Its settings that a sweep may not vary."""

    def load(self, part: Part, tokeniser: Tokeniser, device: torch.device) -> System:
        """`tokeniser` is the run's."""
        raise NotImplementedError

    def describe(self, settings: Settings, summary: Summary) -> str:
        """`about`, for a finished stage."""
        return self.about

    def check(self, settings: Settings, survey: Survey) -> None:
        if self.needs_given and not survey.paired:
            raise NloError(
                f"The {self.name} baseline writes for a given sentence. Add --given-column, or leave it out."
            )
