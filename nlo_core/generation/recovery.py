"""Turning vectors back into text with a trained model: its decoder proposes, and the search by edits goes on."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch

from nlo_core.encoders.external import FunctionEncoder
from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.events import Listener, ignore
from nlo_core.generation.proposals import EXACT, check_candidates, rank_candidates
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import Outlines
from nlo_core.search.defences import NO_DEFENCE, Defence
from nlo_core.search.distillation import DEFAULT_LANGUAGE_MODEL
from nlo_core.search.encoder import SearchEncoder
from nlo_core.search.geometry import unit
from nlo_core.search.inverter import LEAST_EDITS, Inverter, OnRound, check_budget
from nlo_core.search.search import Recovered
from nlo_core.settings.seeds import derive_seed

DOMAIN_SENTENCES = 20_000
"""How many training sentences the search learns the corpus's word order from."""
_SAMPLED_DOMAIN = 2000
"""A model that has no training text beside it writes so many sentences in its place."""
_PROPOSALS = 32
"""How many of a budget's calls go to the decoder's proposals, unless the user says."""
_PROPOSALS_KEPT = 8
_ROWS_AT_ONCE = 64


def best_proposals(
    outlines: Outlines, vectors: np.ndarray, count: int, first: Strategy, generator: torch.Generator
) -> list[list[str]]:
    """Up to `count` proposals for each of the encoder's `vectors`, the closest first."""
    targets = outlines.transform(torch.from_numpy(vectors))
    if count == 1:
        return [[text] for text in outlines.writer.write(targets, first, generator)]
    return rank_candidates(outlines, outlines.writer, targets, count, first, generator, EXACT)


class Recovery:
    def __init__(
        self,
        outlines: Outlines,
        device: torch.device,
        training_text: Callable[[], Sequence[str]],
        listener: Listener = ignore,
    ) -> None:
        self._outlines, self._device, self._training_text, self._listener = outlines, device, training_text, listener

    def search(
        self,
        vectors: np.ndarray,
        budget: int,
        candidates: int | None,
        first: Strategy,
        seed: int,
        defence: Defence = NO_DEFENCE,
        on_round: OnRound | None = None,
    ) -> Iterator[Recovered]:
        """`candidates` of the `budget` go to the decoder's proposals, and the rest to edits. It may be 0."""
        check_budget(budget)
        candidates = (
            (budget if budget < _PROPOSALS + 2 * LEAST_EDITS else _PROPOSALS) if candidates is None else candidates
        )
        if not candidates:
            yield from self.inverter.search(vectors, budget, defence=defence, seed=seed, on_round=on_round)
            return
        check_candidates(candidates := min(candidates, budget))
        generator = torch.Generator().manual_seed(derive_seed(seed, "tokens"))
        edits = budget - candidates >= LEAST_EDITS + _PROPOSALS_KEPT
        # A metered encoder's one-time work is paid for out of one call's budget, so that call gets all the vectors.
        size = _ROWS_AT_ONCE if edits and not isinstance(self._outlines.encoder, FunctionEncoder) else len(vectors)
        for start in range(0, len(vectors), max(1, size)):
            rows = vectors[start : start + size]
            rankings = best_proposals(self._outlines, self._as_encoded(rows, defence), candidates, first, generator)
            if not self._outlines.can_encode and budget == 1:
                yield from (Recovered(each[0], None, exact=False, calls=0, poor=False) for each in rankings)
                continue
            found = (self.inverter if edits else self._checker).search(
                rows,
                budget - candidates if edits else 1,
                guesses=[each[: _PROPOSALS_KEPT if edits else 1] for each in rankings],
                defence=defence,
                seed=seed,
                on_round=on_round and (lambda row, best, start=start: on_round(start + row, best)),  # type: ignore[misc]
            )
            for ranking, result in zip(rankings, found, strict=True):
                yield replace(result, calls=result.calls * edits + len(ranking))

    def _as_encoded(self, stored: np.ndarray, defence: Defence) -> np.ndarray:
        """Vectors that a defence has changed, with the width and the length that the decoder expects."""
        if defence == NO_DEFENCE:
            return stored
        usual = self._outlines.transform.undo(self._outlines.gaussian.sample(64, torch.Generator()).cpu()).numpy()
        restored, width = np.tile(usual.mean(0), (len(stored), 1)), stored.shape[1]
        restored[:, :width] = unit(stored) * np.linalg.norm(usual[:, :width], axis=1).mean()
        return restored

    @cached_property
    def _encoder(self) -> SearchEncoder:
        encoder = self._outlines.encoder
        if isinstance(encoder, HubEncoder):
            return SearchEncoder.of_hub_encoder(encoder, self._device)
        return SearchEncoder(encoder.encode, metered=isinstance(encoder, FunctionEncoder), device=str(self._device))

    @cached_property
    def _checker(self) -> Inverter:
        """An inverter for guesses alone, which needs no sentences."""
        return Inverter(self._encoder)

    @cached_property
    def inverter(self) -> Inverter:
        """An encoder that learnt from the corpus knows only its words, so its search needs no pretrained model."""
        pretrained = isinstance(self._outlines.encoder, HubEncoder | FunctionEncoder)
        domain = self._training_text() or self._outlines.unfiltered(_SAMPLED_DOMAIN, Strategy(1), seed=0)
        language_model = DEFAULT_LANGUAGE_MODEL if pretrained else None
        return Inverter(self._encoder, language_model=language_model, domain=domain, listener=self._listener)
