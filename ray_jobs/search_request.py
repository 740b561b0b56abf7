"""The options with which `nlo decode` and `nlo audit` turn vectors back into text."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass

import numpy as np

from nlo_core import Inverter, OutlineModel
from nlo_core.encoders.hub_options import AS_PUBLISHED, HubOptions
from nlo_core.errors import NloError
from nlo_core.events import Listener, ignore
from nlo_core.search.budget import DEFAULT_BUDGET, LEAST_EDITS, Budget, check_budget
from nlo_core.search.defences import Defence
from nlo_core.search.distillation import DEFAULT_LANGUAGE_MODEL
from nlo_core.search.search import Recovered


@dataclass(frozen=True)
class SearchRequest:
    """A run or a hub encoder, and how hard to search with it. It can be sent to a worker, which opens it there."""

    run: str | None
    encoder: str | None = None
    hub: HubOptions = AS_PUBLISHED
    language_model: str | None = None
    budget: int | None = None
    candidates: int | None = None
    beam: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if self.run and self.language_model:
            raise NloError("--language-model goes with --encoder. A run has its own.")
        if self.encoder and (self.candidates, self.beam) != (None, None):
            raise NloError("--candidates and --beam are for a run's decoder. With --encoder, give --budget N.")
        check_budget(self.calls, LEAST_EDITS if self.encoder else 1)

    @property
    def calls(self) -> int:
        """The most encoder calls for a vector."""
        return self._budget().calls

    @property
    def edits(self) -> bool:
        """Whether the search goes beyond the decoder's guesses, which takes seconds for each vector."""
        return self._budget().edits

    def _budget(self) -> Budget:
        if self.run:
            return Budget.with_decoder(self.budget, self.candidates)
        return Budget(DEFAULT_BUDGET if self.budget is None else self.budget)

    def open(self, device: str, listener: Listener = ignore, keep_personal: bool = False) -> OutlineModel | Inverter:
        """Load the run's model, or else an inverter for the hub encoder. Both have `width`, `encode` and `prepare`."""
        if self.run:
            return OutlineModel.load(self.run, device=device, keep_personal=keep_personal, listener=listener)
        language_model = self.language_model or DEFAULT_LANGUAGE_MODEL
        return Inverter(
            self.encoder or "", **asdict(self.hub), language_model=language_model, device=device, listener=listener
        )

    def search(self, model: OutlineModel | Inverter, vectors: np.ndarray, defence: Defence) -> Iterator[Recovered]:
        """Search for the text of `vectors`, (rows, width), with what `open` returned."""
        if isinstance(model, Inverter):
            return model.search(vectors, self.calls, defence=defence, seed=self.seed)
        return model.search(
            vectors, self.calls, candidates=self.candidates, beam=self.beam, defence=defence, seed=self.seed
        )
