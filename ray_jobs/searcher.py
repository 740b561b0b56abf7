"""What `decode`, `audit` and `reconstruct` search with: a trained model, or a hub encoder alone."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from nlo_core import Inverter, OutlineModel
from nlo_core.encoders.hub_options import AS_PUBLISHED, HubOptions
from nlo_core.errors import NloError
from nlo_core.events import Listener, ignore
from nlo_core.generation.proposals import check_candidates
from nlo_core.generation.strategy import Strategy
from nlo_core.search.defences import Defence
from nlo_core.search.distillation import DEFAULT_LANGUAGE_MODEL
from nlo_core.search.inverter import DEFAULT_BUDGET, LEAST_EDITS, check_budget
from nlo_core.search.search import Recovered


@dataclass(frozen=True)
class SearchRequest:
    """What the user asked for. It can be sent to a worker, which opens a `Searcher` of its own."""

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
        if self.encoder and (self.candidates or self.beam):
            raise NloError("--candidates and --beam are for a run's decoder. With --encoder, give --budget N.")
        if self.candidates is not None:
            check_candidates(self.candidates)
        check_budget(self.calls, LEAST_EDITS if self.encoder else 1)

    @property
    def calls(self) -> int:
        """The most encoder calls for a vector."""
        if self.budget is not None:
            return self.budget
        return DEFAULT_BUDGET if self.encoder else self.candidates or 1

    @property
    def edits(self) -> bool:
        """Whether the search goes beyond the decoder's proposals, which takes seconds for each vector."""
        return bool(self.encoder) or self.calls > 2 * LEAST_EDITS + (self.candidates or LEAST_EDITS)


class Searcher:
    def __init__(
        self, request: SearchRequest, device: str, listener: Listener = ignore, keep_personal: bool = False
    ) -> None:
        self.request, self._device, self._listener = request, device, listener
        self.model = OutlineModel.load(request.run, device=device, keep_personal=keep_personal) if request.run else None
        if self.model:
            self.model._listener = listener

    @cached_property
    def inverter(self) -> Inverter:
        if self.model:
            return self.model._recovery.inverter
        request = self.request
        return Inverter(
            request.encoder or "",
            **asdict(request.hub),
            language_model=request.language_model or DEFAULT_LANGUAGE_MODEL,
            device=self._device,
            listener=self._listener,
        )

    @property
    def width(self) -> int:
        return self.model.width if self.model else self.inverter.encoder.width

    @property
    def can_encode(self) -> bool:
        return self.model is None or self.model._outlines.can_encode

    def encode(self, sentences: list[str]) -> np.ndarray:
        return self.model.encode(sentences) if self.model else self.inverter.encoder(sentences)

    def prepare(self) -> None:
        """Do the one-time work now, so that it does not count in the time left."""
        if self.request.edits:
            self.inverter.prepare()

    def search(self, vectors: np.ndarray, defence: Defence) -> Iterator[Recovered]:
        request = self.request
        if self.model is None:
            return self.inverter.search(vectors, request.calls, defence=defence, seed=request.seed)
        first = Strategy.of(None, None, None, request.beam, default_temperature=0)
        return self.model._recovery.search(vectors, request.calls, request.candidates, first, request.seed, defence)
