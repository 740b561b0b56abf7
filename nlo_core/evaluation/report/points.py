"""The levels of fluency at which systems' RPPL is compared."""

from typing import NamedTuple


class Fluency(NamedTuple):
    """A point at which systems are compared."""

    share: float
    """Its FPPL, as a share of real text's."""
    title: str


POINTS = {
    "rppl_at_real_fppl": Fluency(1, "real text's FPPL"),
    "rppl_at_half_fppl": Fluency(0.5, "half of real text's FPPL"),
    "rppl_at_tenth_fppl": Fluency(0.1, "a tenth of real text's FPPL"),
}
