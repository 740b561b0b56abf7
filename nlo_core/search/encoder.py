"""The encoder as the search sees it: a function from texts to vectors, and the pieces to write texts with."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.errors import NloError
from nlo_core.kernels.devices import pick_device
from nlo_core.search.geometry import unit
from nlo_core.search.vocabulary import Vocabulary

Encode = Callable[[list[str]], Any]
"""From a list of sentences to an array of (sentences, width)."""

_PROBES = ["The old man said that it was 42.", "the old man said that it was 42.", "Why can't I see my new card?"]
"""Their vectors tell one encoder from another. The first two differ only in case."""
PROBE_CALLS = len(_PROBES)
_SAME_VECTOR = 1e-3
"""The distance between unit vectors that the rounding errors of one encoder stay below."""


class SearchEncoder:
    def __init__(self, encode: Encode, vocabulary: Any = None, *, metered: bool = True, device: str = "cpu") -> None:
        """Wraps any function from a list of sentences to an array of (sentences, width).

        `vocabulary` is a tokeniser of `transformers` or `tokenizers`, or a list of words, in which `##` begins a
        piece that continues a word. With none, the search uses its language model's. `metered` says that calls cost
        money, so that the one-time work has to fit in the budget too. The language model runs on `device`.
        """
        self._encode = encode
        self._approximate: Encode | None = None
        self._vocabulary = vocabulary
        self.metered = metered
        self.device = str(pick_device(device))
        self.calls = 0
        """How many texts have been encoded so far, for any purpose."""

    @classmethod
    def of_hub_encoder(cls, encoder: HubEncoder, device: torch.device) -> Self:
        """A pretrained encoder, which is searched over its own vocabulary, and in bfloat16 where that is faster."""
        wrapped = cls(encoder.encode, encoder.tokenizer, metered=False, device=str(device))
        wrapped._approximate = encoder.approximate if encoder.can_approximate else None
        return wrapped

    def __call__(self, texts: list[str]) -> np.ndarray:
        """The texts' vectors, as float32 of shape (texts, width)."""
        return self._call(self._encode, texts)

    @property
    def approximates(self) -> bool:
        """Whether `quickly` gives vectors that are too rough to show that a text is the very one that is sought."""
        return self._approximate is not None

    def quickly(self, texts: list[str]) -> np.ndarray:
        """The texts' vectors by the fastest means that the encoder has."""
        return self._call(self._approximate or self._encode, texts)

    def _call(self, encode: Encode, texts: list[str]) -> np.ndarray:
        self.calls += len(texts)
        answer = encode(texts)
        try:
            vectors = np.asarray(answer.detach().float().cpu() if torch.is_tensor(answer) else answer, np.float32)
        except (TypeError, ValueError) as error:
            raise NloError(f"The encoder must return an array of numbers, one row a sentence ({error}).") from error
        if vectors.ndim != 2 or len(vectors) != len(texts):
            raise NloError(f"The encoder returned shape {vectors.shape} for {len(texts)} sentences. Return a row each.")
        return np.where(np.isfinite(vectors).all(1, keepdims=True), vectors, np.float32(0))

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        if self._vocabulary is None:
            return None
        is_list = isinstance(self._vocabulary, Iterable) and not hasattr(self._vocabulary, "get_vocab")
        return Vocabulary.of_words(self._vocabulary) if is_list else Vocabulary.of_tokenizer(self._vocabulary)

    @cached_property
    def fingerprint(self) -> np.ndarray:
        """The unit vectors of a few fixed texts. The first use makes `PROBE_CALLS` calls."""
        return unit(self(_PROBES))

    @property
    def width(self) -> int:
        return self.fingerprint.shape[1]

    @property
    def uncased(self) -> bool:
        """Whether capitals make no difference to a vector, so that none can be recovered."""
        return bool(np.linalg.norm(self.fingerprint[0] - self.fingerprint[1]) < _SAME_VECTOR)

    def has_fingerprint(self, fingerprint: np.ndarray) -> bool:
        same_shape = fingerprint.shape == self.fingerprint.shape
        return same_shape and bool(np.linalg.norm(fingerprint - self.fingerprint, axis=1).max() < _SAME_VECTOR)
