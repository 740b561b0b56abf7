"""A trained model: sample sentences, and move between sentences and vectors."""

import os
import secrets
from collections.abc import Iterable
from functools import cached_property

import numpy as np
import numpy.typing as npt
import torch

from nlo_core.corpus.text import clean
from nlo_core.decoding.strategy import DEFAULT_TEMPERATURE, Strategy
from nlo_core.decoding.writer import Writer
from nlo_core.devices import pick_device
from nlo_core.encoders import Encoder, load_encoder
from nlo_core.errors import NloError
from nlo_core.model_folder import ModelFolder
from nlo_core.priors import load_prior
from nlo_core.seeds import derive_seed
from nlo_core.storage import Location
from nlo_core.transform import Transform

MAX_SAMPLES = 10_000_000


class OutlineModel:
    """Open one with `OutlineModel.load`. Bad input and a damaged folder raise `NloError`."""

    def __init__(self, folder: ModelFolder, device: torch.device) -> None:
        self._folder, self._device = folder, device
        self._transform = Transform.load(folder.part("transform"))
        self._writer = Writer.load(folder.part("decoder"), folder.part("tokeniser"), device)
        self._prior = load_prior(folder.part(f"prior/{folder.manifest.default_prior}"), device)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str = "auto") -> "OutlineModel":
        """Open a run folder or a model folder. `device` is `auto`, `cpu`, `cuda` or `cuda:N`."""
        return cls(ModelFolder.open(Location.parse(path)), pick_device(device))

    @property
    def width(self) -> int:
        """The length of this model's vectors."""
        return self._transform.width

    def sample(
        self,
        n: int,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        beam: int | None = None,
        seed: int | None = None,
    ) -> list[str]:
        """`n` new sentences, each one non-empty line.

        The temperature is 0.7 unless given, and 0 is greedy. `beam` searches instead of sampling. The same
        seed draws the same outlines however they are decoded; with none, every call differs.
        """
        if not 0 <= n <= MAX_SAMPLES:
            raise NloError(f"The number of samples must be from 0 to {MAX_SAMPLES:,}; got {n}.")
        strategy = Strategy.of(temperature, top_k, top_p, beam, default_temperature=DEFAULT_TEMPERATURE)
        return self._writer.sample(self._prior, n, strategy, _or_random(seed))

    def encode(self, sentences: Iterable[str]) -> npt.NDArray[np.float32]:
        """The frozen encoder's vectors, [sentences, width]."""
        texts = list(sentences)
        if isinstance(sentences, str) or not all(isinstance(text, str) for text in texts):
            raise NloError("encode takes a list of strings, one for each sentence.")
        cleaned = [clean(text) for text in texts]
        return self._encoder.encode(cleaned) if cleaned else np.empty((0, self.width), np.float32)

    def decode(
        self,
        vectors: npt.ArrayLike,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        beam: int | None = None,
        seed: int | None = None,
    ) -> list[str]:
        """A sentence for each row of `vectors`, which are as `encode` gives them. Greedy unless told otherwise."""
        strategy = Strategy.of(temperature, top_k, top_p, beam, default_temperature=0)
        try:
            rows = torch.from_numpy(np.asarray(vectors).astype(np.float32, order="C"))
        except (TypeError, ValueError) as error:
            raise NloError(f"decode takes an array of numbers, as encode gives it: {error}") from error
        if rows.ndim != 2 or rows.shape[1] != self.width:
            raise NloError(f"This model decodes vectors of shape (n, {self.width}); got {tuple(rows.shape)}.")
        if not rows.isfinite().all():
            raise NloError(f"Row {int((~rows.isfinite()).nonzero()[0, 0])} of the vectors is not finite.")
        generator = torch.Generator().manual_seed(derive_seed(_or_random(seed), "tokens"))
        return self._writer.write(self._transform(rows), strategy, generator)

    @cached_property
    def _encoder(self) -> Encoder:
        # A pretrained encoder is slow to load and needs an extra package, and sampling does without it.
        return load_encoder(self._folder.part("encoder"), self._device)


def _or_random(seed: int | None) -> int:
    return secrets.randbits(63) if seed is None else int(seed)
