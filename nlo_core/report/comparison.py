"""The paper's Table 6, with each system's RPPL at matched FPPL and its training time."""

from collections.abc import Mapping, Sequence
from typing import Any

from nlo_core.config import LANGUAGE_MODELS
from nlo_core.metrics.curves import rppl_at
from nlo_core.stages.plan import Plan

POINTS = {"rppl_at_real_fppl": 1, "rppl_at_half_fppl": 0.5}

Row = Mapping[str, Any]


def compare_systems(plan: Plan, rows: Sequence[Row], seconds: Mapping[str, float]) -> dict[str, Any]:
    real, compared = next(row["fppl"] for row in rows if row["system"] == "real"), []
    for system, stages in _stages(plan).items():
        own = [row for row in rows if row["system"] == system and not row["decoding"].startswith("beam")]
        if curve := [(row["fppl"], row["rppl"]) for row in own]:
            matched = {point: rppl_at(share * real, curve) for point, share in POINTS.items()}
            spent = {"seconds": sum(seconds[stage] for stage in stages), "outside_data": plan.has_outside_data(system)}
            compared.append({"system": system, **matched, **spent})
    compared.sort(key=lambda own: [row["system"] for row in rows].index(str(own["system"])))
    return {"real_fppl": real, "rows": compared, "against": against_the_best(compared)}


def against_the_best(compared: Sequence[Row]) -> dict[str, Any]:
    """At each point, outlines' RPPL over the best language model's. Both have outside data, or neither has.

    `unmeasured` names the rivals whose curves do not reach the point.
    """
    ours, found = next(row for row in compared if row["system"] == "outlines"), {}
    rivals = [
        row for row in compared if row["system"] in LANGUAGE_MODELS and row["outside_data"] == ours["outside_data"]
    ]
    for point in POINTS:
        if ours[point] and (figures := {row["system"]: row[point] for row in rivals if row[point]}):
            best = min(figures, key=figures.__getitem__)
            unmeasured = [row["system"] for row in rivals if not row[point]]
            found[point] = {"system": best, "ratio": ours[point] / figures[best], "unmeasured": unmeasured}
    return found


def _stages(plan: Plan) -> dict[str, list[str]]:
    """Those whose time each system is charged with."""
    priors = {"outlines" if stage is plan.prior else name: stage for name, stage in plan.priors.items()}
    shared = ["encoder", "vectors", "decoder"]
    return {name: [*shared, stage.name] for name, stage in priors.items()} | {name: [name] for name in plan.baselines}
