"""How many encoder calls a vector may cost, and how they are divided between a decoder's guesses and edits."""

from dataclasses import dataclass
from typing import Self

from nlo_core.errors import NloError

DEFAULT_BUDGET = 3000
MAX_BUDGET = 1_000_000
MAX_CANDIDATES = 1024
LEAST_EDITS = 32
"""With fewer calls than this to spare after the guesses, the best guess is returned and no one-time work is done."""
GUESSES_KEPT = 8
"""The edits start from this many of a decoder's closest guesses, each of which is encoded once more."""
_DEFAULT_CANDIDATES = 32
"""How many calls of a budget go to a decoder's guesses, unless the user says."""
_LEAST_DIVIDED = _DEFAULT_CANDIDATES + 2 * LEAST_EDITS
"""A budget of fewer calls than this goes to a decoder's guesses alone, unless the user limits their number."""


@dataclass(frozen=True)
class Budget:
    """The most encoder `calls` for one vector, of which `candidates` go to a decoder's guesses."""

    calls: int
    candidates: int = 0
    """It is 0 for a search that has no decoder."""

    @classmethod
    def with_decoder(cls, calls: int | None, candidates: int | None) -> Self:
        """Check the user's `--budget` and `--candidates`, and fill in those left out. With neither, it is one guess."""
        if candidates is not None:
            check_candidates(candidates)
        if calls is None:
            calls = candidates or 1
        check_budget(calls)
        if candidates is None:
            candidates = calls if calls < _LEAST_DIVIDED else _DEFAULT_CANDIDATES
        return cls(calls, min(candidates, calls))

    @property
    def edits(self) -> bool:
        """Whether the search goes on from the guesses by edits, which takes seconds for each vector."""
        return not self.candidates or self.calls - self.candidates >= GUESSES_KEPT + LEAST_EDITS


def check_budget(calls: int, least: int = 1) -> None:
    """Refuse a number of encoder calls that is out of range."""
    if not least <= calls <= MAX_BUDGET:
        raise NloError(f"The budget must be from {least} to {MAX_BUDGET:,} encoder calls for a vector; got {calls}.")


def check_candidates(count: int) -> None:
    """Refuse a number of a decoder's guesses that is out of range."""
    if not 1 <= count <= MAX_CANDIDATES:
        raise NloError(f"The number of candidates must be from 1 to {MAX_CANDIDATES:,}; got {count}.")
