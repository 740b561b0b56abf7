"""The paper's Table 6, with each system's RPPL at matched FPPL and its training time."""

from collections.abc import Mapping, Sequence
from typing import Any

from nlo_core.metrics.curves import rppl_at

_STAGES = {"outlines": ("encoder", "vectors", "decoder", "gan"), "lstm": ("lstm",), "arae": ("arae",)}


def compare_systems(rows: Sequence[Mapping[str, Any]], seconds: Mapping[str, float]) -> dict[str, Any]:
    real = next(row["fppl"] for row in rows if row["system"] == "real")
    compared = []
    for system, stages in _STAGES.items():
        own = [row for row in rows if row["system"] == system and not row["decoding"].startswith("beam")]
        if curve := [(row["fppl"], row["rppl"]) for row in own]:
            matched = {"rppl_at_real_fppl": rppl_at(real, curve), "rppl_at_half_fppl": rppl_at(real / 2, curve)}
            compared.append({"system": system, **matched, "seconds": sum(seconds[stage] for stage in stages)})
    return {"real_fppl": real, "rows": compared}
