"""Recovers the texts of many vectors at once, within a budget of encoder calls.

Every search runs here: that of a hub encoder, of a function, and of a trained model, which brings a `Guesser`.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np
import numpy.typing as npt

from nlo_core.corpus.in_memory import as_matrix
from nlo_core.encoders.hub_options import HubOptions
from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.errors import NloError
from nlo_core.events import Listener, ignore
from nlo_core.kernels.devices import pick_device
from nlo_core.search.budget import DEFAULT_BUDGET, GUESSES_KEPT, LEAST_EDITS, Budget, check_budget
from nlo_core.search.defences import NO_DEFENCE, Defence
from nlo_core.search.distillation import DEFAULT_LANGUAGE_MODEL, DistilledModel, distil
from nlo_core.search.effects import effects_of
from nlo_core.search.encoder import PROBE_CALLS, Encode, SearchEncoder
from nlo_core.search.geometry import Whitening
from nlo_core.search.language import LanguagePrior
from nlo_core.search.rounds import Rounds
from nlo_core.search.search import Recovered, Search
from nlo_core.search.space import SearchSpace
from nlo_core.search.vocabulary import Vocabulary

_ONE_TIME_SHARE = 0.5
"""The most of a metered encoder's calls that go to the one-time work."""
_CPU_SEARCHES, _GPU_SEARCHES, _GUESSED_AT_ONCE = 4, 64, 1024
"""How many searches share a call of the encoder. A few fill a CPU's batches, and more would delay the results."""
_GUESSED_BEFORE_EDITS = 64
"""A guesser is given so many vectors at a time when edits follow, so that the first results do not wait for all."""

OnRound = Callable[[int, Recovered], bool | None]
"""Is told a vector's row and its best text so far. If it returns true, the search for that vector ends."""


class Guesser(ABC):
    """Writes texts for a search to start from, as a trained decoder does."""

    count: int
    """The most texts that it writes, and encodes, for a vector. They are paid for out of the search's budget."""

    @abstractmethod
    def rank(self, vectors: np.ndarray) -> list[list[str]]:
        """Return at least one text for each of `vectors`, (rows, width), the closest first."""


class Inverter:
    """Turns an encoder's vectors back into text, with no training."""

    def __init__(
        self,
        encoder: str | Encode | SearchEncoder,
        *,
        prefix: str = "",
        prompt_name: str | None = None,
        dimensions: int | None = None,
        trust_remote_code: bool = False,
        vocabulary: Any = None,
        language_model: str | None = DEFAULT_LANGUAGE_MODEL,
        domain: Sequence[str] | Callable[[], Sequence[str]] = (),
        device: str = "auto",
        listener: Listener = ignore,
    ) -> None:
        """`encoder` is a hub model's name or folder, or any function from a list of sentences to their vectors.

        `prefix`, `prompt_name`, `dimensions` and `trust_remote_code` are for a hub model, and `HubOptions` describes
        them. `vocabulary` is a function's tokeniser or a list of its words; without one the language model's is used.
        `language_model` is a GPT-style model's hub name or folder, from which word order is learnt. `domain` holds
        sentences like those that are sought, or returns them when they are first needed. `listener` is told how the
        one-time work is going.
        """
        if isinstance(encoder, str):
            place, options = pick_device(device), HubOptions(prefix, prompt_name, dimensions, trust_remote_code)
            encoder = SearchEncoder.of_hub_encoder(HubEncoder.named(encoder, place, options), place)
        self.encoder = (
            encoder if isinstance(encoder, SearchEncoder) else SearchEncoder(encoder, vocabulary, device=device)
        )
        self._language_model = language_model
        self._domain_source = domain
        self._listener = listener
        self._effects: dict[str, np.ndarray] | None = None
        self._prior: LanguagePrior | None = None
        self._spaces: dict[Defence, SearchSpace] = {}

    @property
    def width(self) -> int:
        """The length of the encoder's vectors."""
        return self.encoder.width

    def encode(self, sentences: list[str]) -> np.ndarray:
        """Return the encoder's vectors, (sentences, width)."""
        return self.encoder(sentences)

    def prepare(self, most_calls: int | None = None) -> None:
        """Do the one-time work, or read it from the cache. It makes at most `most_calls` calls, if that is given."""
        effects = effects_of(self.encoder, self._vocabulary, self._model, most_calls, self._listener, self._effects)
        if effects is not self._effects:
            self._effects, self._spaces = effects, {}
        self._prior = self._prior or LanguagePrior(self._vocabulary, self._model, self._domain)

    def search(
        self,
        vectors: npt.ArrayLike,
        budget: int = DEFAULT_BUDGET,
        *,
        guesses: Sequence[Sequence[str]] | Guesser | None = None,
        defence: Defence = NO_DEFENCE,
        seed: int = 0,
        on_round: OnRound | None = None,
    ) -> Iterator[Recovered]:
        """Yield a text for each row of `vectors`, in their order, each as soon as it and those before it are done.

        `budget` is the most encoder calls for a vector. A function gets at most `budget * len(vectors)` sentences in
        all, the one-time work included. `guesses` holds some texts to start from for each vector, best first, or writes
        them. `defence` is what was done to the vectors before they were stored.
        """
        rows = as_matrix(vectors, None, "The search takes")
        if isinstance(guesses, Guesser):
            return self._search_from(guesses, rows, Budget(budget, guesses.count), defence, seed, on_round)
        guesses = [()] * len(rows) if guesses is None else guesses
        if len(guesses) != len(rows) or any(isinstance(each, str) for each in guesses):
            raise NloError(f"Give a list of guesses for each of the {len(rows):,} vectors.")
        check_budget(budget, LEAST_EDITS if not all(map(len, guesses)) else 1)
        return self._search(rows, budget, guesses, defence, seed, on_round)

    def _search_from(
        self,
        guesser: Guesser,
        vectors: np.ndarray,
        budget: Budget,
        defence: Defence,
        seed: int,
        on_round: OnRound | None,
    ) -> Iterator[Recovered]:
        """Edit the guesser's best texts with the calls that it leaves. If those are too few, only measure its best."""
        calls, kept = (budget.calls - budget.candidates, GUESSES_KEPT) if budget.edits else (1, 1)
        # A metered encoder's one-time work is paid for out of one block's budget, so that block has all the vectors.
        size = _GUESSED_BEFORE_EDITS if budget.edits and not self.encoder.metered else max(1, len(vectors))
        for start in range(0, len(vectors), size):
            block = vectors[start : start + size]
            rankings = guesser.rank(block)
            guesses = [ranking[:kept] for ranking in rankings]
            results = self._search(block, calls, guesses, defence, seed, on_round, first_row=start)
            for ranking, result in zip(rankings, results, strict=True):
                yield replace(result, calls=len(ranking) + (result.calls if budget.edits else 0))

    def _search(
        self,
        vectors: np.ndarray,
        budget: int,
        guesses: Sequence[Sequence[str]],
        defence: Defence,
        seed: int,
        on_round: OnRound | None,
        first_row: int = 0,
    ) -> Iterator[Recovered]:
        """Search for several of `vectors` at a time. `on_round` is told their rows, counted from `first_row`."""
        spare = [budget - len(each) for each in guesses]
        space, at_once = None, _GUESSED_AT_ONCE
        if editing := sum(calls for calls in spare if calls >= LEAST_EDITS):
            calls_before = self.encoder.calls
            _check_width(vectors.shape[1], self.encoder.width, defence)
            self.prepare(int(_ONE_TIME_SHARE * editing) - PROBE_CALLS if self.encoder.metered else None)
            if self.encoder.metered:
                budget -= -(-(self.encoder.calls - calls_before) // len(vectors))
            space, at_once = self._space(defence), _CPU_SEARCHES if self.encoder.device == "cpu" else _GPU_SEARCHES

        waiting = deque(range(len(vectors)))
        running: list[Search] = []
        unreported: deque[Search] = deque()
        while waiting or running:
            while waiting and len(running) < at_once:
                stored = vectors[row := waiting.popleft()]
                rounds = (
                    Rounds(space, stored, defence.attainable(len(stored)), seed)
                    if space and spare[row] >= LEAST_EDITS and stored.any()
                    else None
                )
                running.append(Search(first_row + row, stored, guesses[row], budget, defence, rounds))
                unreported.append(running[-1])
            self._run_round(running, defence, on_round, quickly=space is not None)
            running = [search for search in running if not search.done]
            while unreported and unreported[0].done:
                yield unreported.popleft().result

    def _run_round(self, running: list[Search], defence: Defence, on_round: OnRound | None, quickly: bool) -> None:
        with _one_blas_thread():
            proposals = [search.propose(int(self.encoder.approximates)) for search in running]
        if not (texts := [text for each in proposals for text in each]):
            return
        vectors, width = self.encoder.quickly(texts) if quickly else self.encoder(texts), len(running[0].stored)
        _check_width(width, vectors.shape[1], defence)
        parts = np.split(vectors[:, :width], np.cumsum([len(each) for each in proposals])[:-1])
        for search, proposed, part in zip(running, proposals, parts, strict=True):
            if proposed:
                with _one_blas_thread():
                    search.record(proposed, part, self.encoder if quickly and self.encoder.approximates else None)
                if on_round and on_round(search.row, search.result):
                    search.finish()

    @cached_property
    def _domain(self) -> Sequence[str]:
        return self._domain_source() if callable(self._domain_source) else self._domain_source

    @cached_property
    def _model(self) -> DistilledModel | None:
        return distil(self._language_model, self.encoder.device, self._listener) if self._language_model else None

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        if self.encoder.vocabulary is not None:
            return self.encoder.vocabulary
        if self._model is None and not self._domain:
            raise NloError("The search needs a vocabulary, a language model or some sentences to take words from.")
        return Vocabulary.of_language(self._model.pieces if self._model else [], self._domain, self.encoder.uncased)

    def _space(self, defence: Defence) -> SearchSpace:
        assert self._effects is not None
        assert self._prior is not None
        if defence not in self._spaces:
            width = defence.stored_width(self.encoder.width)
            mean, covariance = self._effects["mean"], self._effects["covariance"]
            # Truncated vectors are scaled to length 1 again, and their mean grows with them.
            spread = (1 - mean @ mean) * np.trace(covariance[:width, :width]) / np.trace(covariance).clip(1e-12)
            kept = np.sqrt(mean[:width] @ mean[:width] + spread).clip(1e-6)
            whitening = Whitening(mean[:width] / kept, covariance[:width, :width], defence.noise(width))
            effects = self._effects["effects"][:, :width]
            prior = self._prior.under_noise(defence.attainable(width))
            self._spaces = {defence: SearchSpace.of(self._vocabulary, prior, whitening, effects)}
        return self._spaces[defence]


def _one_blas_thread() -> AbstractContextManager[object]:
    """Limit NumPy's and SciPy's BLAS to one thread, for the search's small products.

    Between products, idle BLAS threads keep spinning on the cores that the encoder needs, which halves the speed.
    """
    limited: AbstractContextManager[object] = _blas_libraries().limit(limits=1)
    return limited


@cache
def _blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401  It brings a BLAS of its own, which is found only once it is loaded.
    from threadpoolctl import ThreadpoolController  # A model that only samples needs neither.

    return ThreadpoolController().select(user_api="blas")


def _check_width(stored: int, encoded: int, defence: Defence) -> None:
    if stored != (expected := defence.stored_width(encoded)):
        raise NloError(
            f"The vectors are {stored:,} wide, and the encoder's are {expected:,}. Name the one that made them."
        )
