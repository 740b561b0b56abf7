"""The paper's Table 6, with each system's RPPL at matched FPPL and its training time."""

from collections.abc import Mapping, Sequence
from typing import Any

from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.metrics.curves import rppl_at
from nlo_core.priors import PRIORS

POINTS = {"rppl_at_real_fppl": 1, "rppl_at_half_fppl": 0.5}

Row = Mapping[str, Any]


def compare_systems(run: TrainedRun, rows: Sequence[Row], seconds: Mapping[str, float]) -> dict[str, Any]:
    real, compared = next(row["fppl"] for row in rows if row["system"] == "real"), []
    for system, stages in _stages(run).items():
        own = [row for row in rows if row["system"] == system and not row["decoding"].startswith("beam")]
        if curve := [(row["fppl"], row["rppl"]) for row in own]:
            matched = {point: rppl_at(share * real, curve) for point, share in POINTS.items()}
            spent = {
                "seconds": sum(seconds.get(stage, 0) for stage in stages),
                "outside_data": run.has_outside_data(system),
            }
            compared.append({"system": system, **matched, **spent})
    compared.sort(key=lambda own: [row["system"] for row in rows].index(str(own["system"])))
    return {"real_fppl": real, "rows": compared, "against": against_the_best(compared, run.language_models)}


def against_the_best(compared: Sequence[Row], models: Sequence[str]) -> dict[str, Any]:
    """The ratio of outlines' RPPL to the lowest among `models`, at each point.

    Either both have outside data, or neither has.

    `unmeasured` names the rivals whose curves do not reach the point.
    """
    ours, found = next(row for row in compared if row["system"] == "outlines"), {}
    rivals = [row for row in compared if row["system"] in models and row["outside_data"] == ours["outside_data"]]
    for point in POINTS:
        if ours[point] and (figures := {row["system"]: row[point] for row in rivals if row[point]}):
            best = min(figures, key=figures.__getitem__)
            unmeasured = [row["system"] for row in rivals if not row[point]]
            found[point] = {"system": best, "ratio": ours[point] / figures[best], "unmeasured": unmeasured}
    return found


def _stages(run: TrainedRun) -> dict[str, list[str]]:
    """The stages that count towards each system's training time."""
    priors = dict(zip(run.generators, run.settings.priors, strict=False))
    shared = ["encoder", "vectors", "token_vectors", "draft", "augmentation", "decoder", "noise"]
    return {name: [*shared, PRIORS[prior].section] for name, prior in priors.items()} | {
        name: [kind.section] for name, kind in run.baselines.items()
    }
