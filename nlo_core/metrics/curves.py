"""Comparing systems along their temperature curves."""

import itertools
import math
from collections.abc import Sequence


def rppl_at(fppl: float, curve: Sequence[tuple[float, float]]) -> float | None:
    """From (FPPL, RPPL) points by rising temperature, interpolated in log space. `None` outside them."""
    for (low, first), (high, second) in itertools.pairwise(curve):
        if min(low, high) <= fppl <= max(low, high):
            return first if low == high else first * math.pow(second / first, math.log(fppl / low, high / low))
    return None
