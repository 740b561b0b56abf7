"""Comparing systems along their temperature curves."""

import itertools
import math
from collections.abc import Callable, Sequence

_COLDEST, _HOTTEST = 0.1, 1.5


def rppl_at(fppl: float, curve: Sequence[tuple[float, float]]) -> float | None:
    """The RPPL at an FPPL, interpolated in log space between (FPPL, RPPL) points by rising temperature.

    `None` outside them.
    """
    for (low, first), (high, second) in itertools.pairwise(curve):
        if min(low, high) <= fppl <= max(low, high):
            return first if low == high else first * math.pow(second / first, math.log(fppl / low, high / low))
    return None


def temperature_for(goal: float, fppl: Callable[[float], float]) -> float:
    """The temperature at which `fppl` is within 1% of `goal`, by the secant method in log space; or the range's nearest
    end.
    """
    last, now = 0.8, 0.95
    missed = math.log(fppl(last) / goal)
    for _ in range(6):
        before, missed = missed, math.log(fppl(now) / goal)
        if abs(missed) < 0.01:
            break
        slope = max((missed - before) / (now - last), 0.5)  # FPPL rises with temperature, whatever a sample says
        last, now = now, min(max(now - missed / slope, _COLDEST), _HOTTEST)
        if now == last:
            break
    return now
