"""Confidence intervals."""

import math

Z = 1.959964


def wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval for a share of `count` independent trials."""
    spread = Z**2 / count
    centre = (share + spread / 2) / (1 + spread)
    half = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return max(0.0, centre - half), min(1.0, centre + half)
