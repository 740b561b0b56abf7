"""Sentence to vector. A new encoder is a file here, a line in `ENCODERS`, and its settings."""

from collections.abc import Callable, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import torch

from nlo_core.encoders.elmo import ElmoEncoder, ElmoLesson
from nlo_core.encoders.external import ExternalEncoder
from nlo_core.encoders.gru import GruEncoder
from nlo_core.encoders.lsa import LsaEncoder
from nlo_core.encoders.mlm import MlmEncoder, MlmLesson
from nlo_core.encoders.pretrained import PretrainedEncoder
from nlo_core.encoders.word2vec import Word2vecEncoder
from nlo_core.encoders.words import WordVectors
from nlo_core.parts import Part
from nlo_core.storage import Location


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


ENCODERS: dict[str, Callable[[Part, torch.device], Encoder]] = {
    ExternalEncoder.kind: ExternalEncoder,
    GruEncoder.kind: GruEncoder,
    LsaEncoder.kind: LsaEncoder,
    Word2vecEncoder.kind: Word2vecEncoder,
    ElmoEncoder.kind: ElmoEncoder,
    MlmEncoder.kind: MlmEncoder,
    PretrainedEncoder.kind: PretrainedEncoder,
}
LESSONS: dict[str, type[ElmoLesson | MlmLesson]] = {lesson.name: lesson for lesson in (ElmoLesson, MlmLesson)}
"""For the encoders that learn as language models."""


def load_encoder(folder: Location, device: torch.device) -> Encoder:
    part = Part.open(folder)
    return part.choose(ENCODERS)(part, device)
