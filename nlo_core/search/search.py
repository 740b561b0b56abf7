"""The search for one vector's text: its budget, its best text so far, and when it stops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nlo_core.search.defences import Defence
from nlo_core.search.geometry import unit
from nlo_core.search.rounds import Rounds

_POOR_COSINE = 0.7
"""Below this similarity, a match is poor."""
_WORTH_VERIFYING = 0.99
"""A text is encoded precisely once its approximate similarity is this share of what the right text would have."""
_APPROXIMATION = 0.0005
"""How far an approximate similarity may be from the true one."""
_PATIENCE = 300
"""Once the best text is as close as a defence's noise allows, the search goes on for so many calls without a better."""
_EMPTY_ROUNDS = 8
"""After so many rounds in a row with no new text to try, a small vocabulary is taken to be exhausted."""


@dataclass(frozen=True)
class Recovered:
    text: str
    similarity: float | None
    """The cosine of the text's vector with the stored one. `None` if there is no encoder to call."""
    exact: bool
    """The text's vector equals the stored one, to the precision that it was stored with."""
    calls: int
    """How many texts were encoded for this vector, without the one-time work."""
    poor: bool
    """No text came close. The vector may be another encoder's, or that of a long text."""


NOTHING = Recovered("", 0.0, exact=False, calls=0, poor=False)
"""The result for a vector of zeros, which stands for a blank line."""


class Search:
    """With no `rounds`, it only tries the guesses."""

    def __init__(
        self, row: int, stored: np.ndarray, guesses: Sequence[str], budget: int, defence: Defence, rounds: Rounds | None
    ) -> None:
        self.row, self.stored = row, stored
        self.done = False
        self.result = NOTHING
        self._guesses = list(dict.fromkeys(guesses))[:budget] if stored.any() else []
        self._budget, self._defence, self._rounds = budget, defence, rounds
        self._calls = 0
        self._texts: list[str] = []
        self._similarities: list[float] = []
        self._consistent: list[bool] = []
        self._attainable = defence.attainable(len(stored))

    def finish(self) -> None:
        self.done, self._rounds = True, None

    def propose(self, reserve: int) -> list[str]:
        """The texts to encode next. `reserve` calls are kept back, for verifying one of them."""
        texts, self._guesses = self._guesses, []
        for _ in range(_EMPTY_ROUNDS):
            if not texts and self._rounds:
                texts = self._rounds.propose(max(0, self._budget - self._calls - reserve))
        if not texts:
            self.finish()
        return texts

    def record(self, texts: list[str], vectors: np.ndarray, verify: Callable[[list[str]], np.ndarray] | None) -> None:
        """With `verify`, the vectors are approximate, and that function gives the true one of a text that is close."""
        self._calls += len(texts)
        similarities = unit(vectors) @ unit(self.stored)
        top, least = int(similarities.argmax()), max([_WORTH_VERIFYING * self._attainable, *self._similarities])
        if verify and similarities[top] > least - _APPROXIMATION and self._calls < self._budget:
            vectors[top] = verify([texts[top]])[0, : len(self.stored)]
            similarities[top] = unit(vectors[top]) @ unit(self.stored)
            self._calls += 1
        similarities = similarities.clip(-1, 1)
        if (equal := self._defence.equal(self.stored, vectors)).any():
            best = int(np.where(equal, similarities, -np.inf).argmax())
            self.result = Recovered(texts[best], float(similarities[best]), exact=True, calls=self._calls, poor=False)
            self.finish()
            return
        self._texts += texts
        self._similarities += similarities.tolist()
        self._consistent += self._defence.consistent(self.stored, vectors).tolist()
        if self._rounds:
            self._rounds.record(texts, vectors)
        best = self._rounds.best if self._rounds else int(np.argmax(self._similarities))
        poor = self._similarities[best] < _POOR_COSINE * self._attainable
        poor |= self._rounds is not None and self._rounds.is_poor
        self.result = Recovered(self._texts[best], self._similarities[best], exact=False, calls=self._calls, poor=poor)
        settled = self._consistent[best] and len(self._texts) - best > _PATIENCE
        if self._calls >= self._budget or not self._rounds or settled:
            self.finish()
