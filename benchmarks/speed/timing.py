"""Timing rivals in turns, so that a machine whose speed drifts treats them alike."""

import statistics
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from nlo_core.kernels.products import square_products, tensor_cores


@dataclass(frozen=True)
class Row:
    name: str
    measured: str
    """The absolute figures behind `value`."""
    value: float
    form: str
    """How `value` and `target` are written."""
    target: float | None
    at_most: bool = False

    @property
    def missed(self) -> bool:
        return self.target is not None and (self.value > self.target if self.at_most else self.value < self.target)

    def __str__(self) -> str:
        target = "" if self.target is None else f"{'≤' if self.at_most else '≥'} {self.form.format(self.target)}"
        return (
            f"| {self.name} | {self.measured} | {self.form.format(self.value)} | {target}{', missed' * self.missed} |"
        )


HEADER = "| work | measured | result | target |\n|---|---|--:|--:|"
MISSED = "Some targets were missed."
TIMES, SHARE, SECONDS = "{:.2f}×", "{:.0%}", "{:.2f} s"  # noqa: RUF001

Work = Callable[[], float]
"""Does some work, and returns how much."""


def report(rows: Iterable[Row]) -> None:
    """Prints each row as it comes, and then exits: with 1, if one missed its target."""
    missed = False
    for row in rows:
        print(row, flush=True)
        missed |= row.missed
    if missed:
        print(f"\n{MISSED}")
    sys.exit(missed)


def rate(work: Work) -> float:
    """In the work's units a second."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    wait()
    began = time.perf_counter()
    amount = work()
    wait()
    return amount / (time.perf_counter() - began)


def race(*rivals: Work, rounds: int, warm_up: bool = True) -> list[float]:
    """The median rate of each."""
    for work in rivals if warm_up else ():
        work()
    rates = [[rate(work) for work in rivals] for _ in range(rounds)]
    return [statistics.median(own) for own in zip(*rates, strict=True)]


def products(device: torch.device) -> Work:
    """The limit: floating-point operations in large square products, at the precision that training uses."""
    multiply = square_products(device, 8192 if device.type == "cuda" else 2048)

    @tensor_cores()
    def work() -> float:
        return sum(multiply() for _ in range(4))

    return work
