"""What a trained model gives to `Inverter`, which turns vectors back into text: its encoder, and its guesses."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from nlo_core.encoders.external import FunctionEncoder
from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.events import Listener
from nlo_core.generation.candidates import rank_candidates
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import Outlines
from nlo_core.search.defences import NO_DEFENCE, Defence
from nlo_core.search.distillation import DEFAULT_LANGUAGE_MODEL
from nlo_core.search.encoder import SearchEncoder
from nlo_core.search.geometry import unit
from nlo_core.search.inverter import Guesser, Inverter
from nlo_core.settings.seeds import derive_seed

_EXACT = 0.005
"""A sentence this near, as a share of the target's length, has the target's vector up to rounding."""
_TYPICAL_VECTORS = 64
"""How many vectors are drawn to learn the usual mean and length of the encoder's."""


class DecoderGuesser(Guesser):
    """Guesses the text of vectors with a model's decoder: once by the strategy `first`, and then by sampling."""

    def __init__(
        self, outlines: Outlines, count: int, first: Strategy, seed: int, defence: Defence = NO_DEFENCE
    ) -> None:
        self.count = count
        self._outlines = outlines
        self._first = first
        self._defence = defence
        self._generator = torch.Generator().manual_seed(derive_seed(seed, "tokens"))

    def rank(self, vectors: np.ndarray) -> list[list[str]]:
        outlines = self._outlines
        targets = outlines.transform(torch.from_numpy(self._undo_defence(vectors)))
        if self.count == 1:  # which needs no encoder
            return [[text] for text in outlines.writer.write(targets, self._first, self._generator)]
        return rank_candidates(outlines, outlines.writer, targets, self.count, self._first, self._generator, _EXACT)

    def best(self, vectors: np.ndarray) -> list[str]:
        """Return the closest guess for each of `vectors`, or an empty string for a row of zeros."""
        return [ranking[0] if row.any() else "" for ranking, row in zip(self.rank(vectors), vectors, strict=True)]

    def _undo_defence(self, stored: np.ndarray) -> np.ndarray:
        """Give vectors that a defence has changed the width and the length that the decoder expects."""
        if self._defence == NO_DEFENCE:
            return stored
        drawn = self._outlines.gaussian.sample(_TYPICAL_VECTORS, torch.Generator())
        typical = self._outlines.transform.undo(drawn.cpu()).numpy()
        width = stored.shape[1]
        restored = np.tile(typical.mean(0), (len(stored), 1))
        restored[:, :width] = unit(stored) * np.linalg.norm(typical[:, :width], axis=1).mean()
        return restored


def model_inverter(outlines: Outlines, domain: Callable[[], Sequence[str]], listener: Listener) -> Inverter:
    """Make the inverter for a model's encoder. `domain` returns sentences like the corpus's, when edits need them."""
    encoder = outlines.encoder
    if isinstance(encoder, HubEncoder):
        wrapped = SearchEncoder.of_hub_encoder(encoder, outlines.device)
    else:
        metered = isinstance(encoder, FunctionEncoder)
        wrapped = SearchEncoder(encoder.encode, metered=metered, device=str(outlines.device))
    # An encoder that learnt from the corpus knows only its words, so its search needs no pretrained model.
    language_model = DEFAULT_LANGUAGE_MODEL if isinstance(encoder, HubEncoder | FunctionEncoder) else None
    return Inverter(wrapped, language_model=language_model, domain=domain, listener=listener)
