"""Asking for sentences of some kind: with a label, for a given sentence, or with an InfoGAN code."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from nlo_core.errors import NloError

_LISTED = 50


class Steering(NamedTuple):
    """A request, as a user says it. Each field is empty, holds one value for all the sentences, or one for each."""

    labels: Sequence[str] = ()
    givens: Sequence[str] = ()
    codes: Sequence[int] = ()

    def take(self, rows: Sequence[int]) -> "Steering":
        """The request for these of the sentences."""
        fields: list[Any] = [values if len(values) <= 1 else [values[row] for row in rows] for values in self]
        return Steering(*fields)


class Condition(NamedTuple):
    """`Steering` as a network takes it: label numbers, the given sentences' vectors, and codes."""

    label: Tensor | None = None
    given: Tensor | None = None
    code: Tensor | None = None

    def each(self, change: Callable[[Tensor], Tensor]) -> "Condition":
        return Condition(*(None if part is None else change(part) for part in self))

    def rows(self, start: int, count: int) -> "Condition":
        """The condition of `count` sentences from `start`. A single value stands for every sentence."""
        return self.each(lambda part: part.expand(count, *part.shape[1:]) if len(part) == 1 else part[start:][:count])


UNSTEERED, UNCONDITIONAL = Steering(), Condition()


class Controls(NamedTuple):
    """What a system can be asked for."""

    labels: tuple[str, ...] = ()
    given: bool = False
    codes: int = 0

    def check(self, steering: Steering, system: str) -> None:
        lacking = "was trained without" if system == "outlines" else "does not take"
        subject = "This model" if system == "outlines" else f"The {system} baseline"

        def refuse(what: str, fix: str) -> NloError:
            return NloError(f"{subject} {lacking} {what}." + f" Train with {fix}." * (system == "outlines"))

        if steering.labels and not self.labels:
            raise refuse("labels", "--label-column")
        if steering.givens and not self.given:
            raise refuse("given sentences", "--given-column")
        if steering.codes and not self.codes:
            raise refuse("codes", "--set gan.codes=10")
        if unknown := set(steering.labels) - set(self.labels):
            known = ", ".join(self.labels[:_LISTED]) + ", ..." * (len(self.labels) > _LISTED)
            raise NloError(f"There is no label {min(unknown)!r}. The labels are: {known}.")
        if outside := set(steering.codes) - set(range(self.codes)):
            raise NloError(f"The code must be from 0 to {self.codes - 1}; got {min(outside)}.")
        if not all(steering.givens):
            raise NloError("The given sentence is empty.")

    def condition(self, steering: Steering, encode: Callable[[Sequence[str]], Tensor]) -> Condition:
        numbers = {label: number for number, label in enumerate(self.labels)}
        return Condition(
            torch.tensor([numbers[label] for label in steering.labels]) if steering.labels else None,
            encode(steering.givens) if steering.givens else None,
            torch.tensor(steering.codes).long() if steering.codes else None,
        )


def draw_labels(counts: Tensor, count: int, generator: torch.Generator, asked: Tensor | None) -> Tensor:
    """The labels `asked` for, or else random ones in proportion to `counts`.

    They are drawn either way, so that a seed gives the same later random numbers whether or not one was asked for.
    """
    drawn = torch.multinomial(counts.cpu(), count, True, generator=generator)
    return (drawn if asked is None else asked).to(counts.device)
