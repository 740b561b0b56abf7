"""Noise to vector. A prior is one file here, and one line in the table."""

from typing import TYPE_CHECKING

from nlo_core.settings.table import Table

if TYPE_CHECKING:
    from nlo_core.priors.kind import PriorKind

PRIORS: Table["PriorKind"] = Table(
    __name__,
    {
        "wgan": "wgan.Wgan",
        "gmm": "gmm.Gmm",
        "flow": "flow.Flow",
        "ppca": "ppca.PpcaKind",
    },
    base="kind.PriorKind",
)
