"""Confidence intervals. All are at 95%."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

Z = 1.959964
_TAIL = 0.025


class Mean(NamedTuple):
    """The mean of independent repeats, and half the width of its interval. One repeat gives no interval."""

    value: float
    margin: float | None


def wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share of `count` independent trials."""
    spread = Z**2 / count
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return max(0.0, centre - half), min(1.0, centre + half)


def mean_of(values: Sequence[float]) -> Mean:
    """The mean with Student's interval."""
    if len(values) < 2:
        return Mean(values[0], None)
    error = statistics.stdev(values) / math.sqrt(len(values))
    return Mean(statistics.fmean(values), _student(_TAIL, len(values) - 1) * error)


def pooled_deviation(groups: Sequence[Sequence[float]]) -> float:
    """The standard deviation within groups of one size, which are taken to share it."""
    return math.sqrt(statistics.fmean(map(statistics.variance, groups)))


def margin_of_gaps(groups: Sequence[Sequence[float]], comparisons: int) -> float:
    """Half the width of the interval of a gap between two groups' means.

    The intervals of so many `comparisons` hold all at once (Bonferroni), so the largest gap may be picked afterwards.
    """
    size = len(groups[0])
    quantile = _student(_TAIL / comparisons, len(groups) * (size - 1))
    return quantile * pooled_deviation(groups) * math.sqrt(2 / size)


def _student(tail: float, degrees_of_freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 1 - tail))
