"""The paper's Table 6, with each system's RPPL at matched FPPL and its training time."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.metrics.curves import rppl_at
from nlo_core.priors import PRIORS

Row = Mapping[str, Any]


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


def curves_of(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """One system's rows by what varies along them: the temperature, or the noise or the opening of a beam search."""
    curves = {"temperature": [row for row in rows if not row["decoding"].startswith("beam")]}
    curves |= {name: [row for row in rows if f" {name}=" in row["decoding"]] for name in ("noise", "opening")}
    return {name: curve for name, curve in curves.items() if curve}


def compare_systems(run: TrainedRun, rows: Sequence[Row], seconds: Mapping[str, float]) -> dict[str, Any]:
    """A system's figure at each point is that of its best curve there."""
    real, compared = next(row["fppl"] for row in rows if row["system"] == "real"), []
    for system, stages in _stages(run).items():
        own = curves_of([row for row in rows if row["system"] == system])
        if curves := {name: _at_each_point(real, curve) for name, curve in own.items()}:
            best = {
                point: min(filter(None, (each[point] for each in curves.values())), default=None) for point in POINTS
            }
            spent = {
                "seconds": sum(seconds.get(stage, 0) for stage in stages),
                "outside_data": run.has_outside_data(system),
            }
            compared.append({"system": system, **best, "curves": curves, **spent})
    compared.sort(key=lambda own: [row["system"] for row in rows].index(str(own["system"])))
    return {"real_fppl": real, "rows": compared, "against": against_the_best(compared, run.language_models)}


def _at_each_point(real_fppl: float, curve: Sequence[Row]) -> dict[str, float | None]:
    figures = [(row["fppl"], row["rppl"]) for row in curve]
    return {name: rppl_at(point.share * real_fppl, figures) for name, point in POINTS.items()}


def against_the_best(compared: Sequence[Row], models: Sequence[str]) -> dict[str, Any]:
    """The ratio of outlines' RPPL to the lowest among `models`, at each point.

    A model with outside data is a rival only of outlines that have some too. `unmeasured` names the rivals whose curves
    do not reach the point.
    """
    ours, found = next(row for row in compared if row["system"] == "outlines"), {}
    rivals = [row for row in compared if row["system"] in models and row["outside_data"] <= ours["outside_data"]]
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
