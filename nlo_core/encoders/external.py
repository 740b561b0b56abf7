"""`external`: stands for an encoder that nlo cannot call, whose vectors the user brought."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from nlo_core.corpus.in_memory import as_matrix
from nlo_core.corpus.reading.vectors import Vectors
from nlo_core.encoders.kind import Encoder, Identity, PretrainedKind
from nlo_core.errors import NloError
from nlo_core.settings.run import EncoderSettings, Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part

_AT_ONCE = 256
EXTERNAL = "external"
"""The `encoder.name` that `--vectors` implies."""


class ExternalEncoder:
    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        raise NloError(
            "This model was trained with --vectors, so it has no encoder to call. Embed the sentences with your own, "
            "and give the result to `nlo decode` without --candidates or --budget. In Python, pass your encoding "
            "function to `OutlineModel.load(path, encoder=...)`."
        )


class FunctionEncoder:
    """The user's own function from a list of sentences to their vectors, such as a call to an embedding service."""

    def __init__(self, function: Callable[[list[str]], Any], width: int) -> None:
        self._function, self._width = function, width

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        batches = (list(sentences[at : at + _AT_ONCE]) for at in range(0, len(sentences), _AT_ONCE))
        return np.concatenate([self._encode(batch) for batch in batches])

    def _encode(self, sentences: list[str]) -> np.ndarray:
        vectors = as_matrix(self._function(sentences), self._width, "The encoder function must return")
        if len(vectors) != len(sentences):
            raise NloError(f"The encoder function returned {len(vectors):,} vectors for {len(sentences):,} sentences.")
        return vectors


class External(PretrainedKind):
    title, settings, can_encode = "user's own encoder", EncoderSettings, False

    def identify(self, name: str, vectors: Vectors | None) -> Identity | None:
        if vectors is None and name == EXTERNAL and not Location.parse(name).exists():
            raise NloError("These settings are for ready-made vectors. Give them with --vectors FILE.")
        return None if vectors is None else {"vectors": vectors.digest(), "width": str(vectors.width)}

    def recognises(self, name: str, identity: Identity) -> bool:
        return name == EXTERNAL and "vectors" in identity

    def copy_in(self, settings: Settings, identity: Identity, folder: Location) -> None:
        save_part(folder, self.name, {"width": int(identity["width"])})

    def load(self, part: Part, device: torch.device) -> Encoder:
        return ExternalEncoder()
