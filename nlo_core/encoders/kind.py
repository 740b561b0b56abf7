"""What an encoder offers, and what its file has to define."""

from collections.abc import Sequence, Set
from typing import Protocol, runtime_checkable

import numpy as np
import torch

from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.corpus.survey import Survey
from nlo_core.encoders.words import WordVectors
from nlo_core.settings.key import Key
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from nlo_core.training.component import Component

Identity = dict[str, str]
"""What a pretrained encoder is known by in a stage's key: checksums, or a hub name."""


class Encoder(Protocol):
    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        """float32 [sentences, width] for one or more cleaned sentences."""


@runtime_checkable
class HasWords(Protocol):
    @property
    def words(self) -> WordVectors: ...


@runtime_checkable
class Layered(Protocol):
    mix: np.ndarray
    """The weights with which `encode` adds the layers up."""

    def layers(self, sentences: Sequence[str]) -> np.ndarray:
        """[sentences, layers, width], for a probe to mix."""


class EncoderKind(Component):
    has_words = False
    """Whether its encoder is a `HasWords`."""
    can_encode = True
    can_fine_tune = False
    """Whether its part holds a `transformers` model, which `nlo probe --fine-tune` can train."""

    def load(self, part: Part, device: torch.device) -> Encoder:
        raise NotImplementedError

    def width(self, part: Part) -> int:
        return int(part.config["width"])

    def key(self, settings: Settings, survey: Survey) -> Key:
        """The stage has one name for every kind of encoder, so the key says which kind it is."""
        fixed, late = super().key(settings, survey)
        return Key({**fixed, "encoder.name": self.name}, late)


class PretrainedKind(EncoderKind):
    """A kind of encoder that learns nothing from the corpus. It is copied into the model, by `copy_in`."""

    own_keys: Set[str] = frozenset()
    """The settings in its section that apply to it."""

    def identify(self, name: str, vectors: Vectors | None) -> Identity | None:
        """`None` if `encoder.name` and `--vectors` are for another kind."""
        raise NotImplementedError

    def recognises(self, name: str, identity: Identity) -> bool:
        """Whether a stored identity is one that `identify` gave."""
        raise NotImplementedError

    def copy_in(self, settings: Settings, identity: Identity, folder: Location) -> None:
        raise NotImplementedError

    def key(self, settings: Settings, survey: Survey) -> Key:
        return Key(settings.of(self.settings).in_effect(only=self.own_keys))
