"""The paper's Table 6, with each system's RPPL at matched FPPL and its training time."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import chain, groupby
from typing import Any

from nlo_core.evaluation.report.points import POINTS
from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.metrics.curves import rppl_at
from nlo_core.priors import PRIORS

Row = Mapping[str, Any]

_LENGTH_TOLERANCE, _SHARE_TOLERANCE = 0.25, 0.01
"""How far a sound row's mean length may be from real text's, and by how much it may copy or repeat more."""


def is_sound(row: Row, real: Row, duplicates: float) -> bool:
    """Whether a row's perplexities were not bought with short samples, with repeats or with copies.

    `duplicates` is the share of the corpus that repeats an earlier sentence, and so what more real text would copy.
    """
    return bool(
        abs(row["length_mean"] / real["length_mean"] - 1) <= _LENGTH_TOLERANCE
        and row["distinct_sentences"] >= real["distinct_sentences"] - _SHARE_TOLERANCE
        and row["copy_rate"] <= duplicates + _SHARE_TOLERANCE
    )


def curves_of(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """One system's rows by what varies along them: the temperature, or the noise or the opening of a beam search.

    Each length reward has a curve of its own, with a name such as `opening reward=1`.
    """
    curves = defaultdict[str, list[Row]](list)
    for row in rows:
        kind, *options = row["decoding"].split()
        if not kind.startswith("beam"):
            curves["temperature"].append(row)
        elif options:
            curves[" ".join([options[0].partition("=")[0], *options[1:]])].append(row)
    return dict(curves)


def compare_systems(run: TrainedRun, rows: Sequence[Row], seconds: Mapping[str, float]) -> dict[str, Any]:
    """A system's figure at each point is that of its best curve there. Under `sound`, only sound rows count.

    `seconds` has each stage's time, as if it had run on one device.
    """
    real, compared = next(row for row in rows if row["system"] == "real"), list[dict[str, Any]]()
    duplicates = run.corpus_summary["duplicates"] / sum(run.corpus_summary["sentences"].values())
    sound_curves = dict[str, list[list[Row]]]()
    for system, stages in _stages(run).items():
        if not (curves := curves_of([row for row in rows if row["system"] == system])):
            continue
        at_points = {name: _at_each_point(real["fppl"], curve) for name, curve in curves.items()}
        pieces = (groupby(curve, lambda row: is_sound(row, real, duplicates)) for curve in curves.values())
        sound_curves[system] = [list(piece) for curve in pieces for is_kept, piece in curve if is_kept]
        sound = [_at_each_point(real["fppl"], curve) for curve in sound_curves[system]]
        compared.append(
            {
                "system": system,
                **_best(at_points.values()),
                "sound": _best(sound),
                "curves": at_points,
                "seconds": sum(seconds.get(stage, 0) for stage in stages),
                "outside_data": run.has_outside_data(system),
            }
        )
    compared.sort(key=lambda own: [row["system"] for row in rows].index(str(own["system"])))
    only_sound = [row | row["sound"] for row in compared]
    rivals = (sound_curves[own["system"]] for own in _rivals(compared, run.language_models))
    return {
        "real_fppl": real["fppl"],
        "rows": compared,
        "against": against_the_best(compared, run.language_models),
        "against_sound": against_the_best(only_sound, run.language_models),
        "against_rows": _against_rows(sound_curves["outlines"], [row for own in rivals for row in chain(*own)]),
    }


def _against_rows(ours: Sequence[Sequence[Row]], rivals: Sequence[Row]) -> list[dict[str, Any]]:
    """Outlines' RPPL at the FPPL of each rival's row that one of their curves reaches, from the lowest ratio up.

    A language model's best decoding may fall between the matched FPPLs, or stop just short of one.
    """
    found, curves = [], [[(row["fppl"], row["rppl"]) for row in curve] for curve in ours]
    for row in rivals:
        if rppl := min(filter(None, (rppl_at(row["fppl"], curve) for curve in curves)), default=None):
            theirs = {key: row[key] for key in ("system", "decoding", "fppl", "rppl")}
            found.append(theirs | {"ratio": rppl / row["rppl"]})
    return sorted(found, key=lambda each: each["ratio"])


def _best(curves: Collection[Mapping[str, float | None]]) -> dict[str, float | None]:
    return {point: min(filter(None, (curve[point] for curve in curves)), default=None) for point in POINTS}


def _at_each_point(real_fppl: float, curve: Sequence[Row]) -> dict[str, float | None]:
    figures = [(row["fppl"], row["rppl"]) for row in curve]
    return {name: rppl_at(point.share * real_fppl, figures) for name, point in POINTS.items()}


def against_the_best(compared: Sequence[Row], models: Sequence[str]) -> dict[str, Any]:
    """The ratio of outlines' RPPL to the lowest among `models`, at each point.

    `unmeasured` names the rivals whose curves do not reach the point.
    """
    ours, found = next(row for row in compared if row["system"] == "outlines"), {}
    rivals = _rivals(compared, models)
    for point in POINTS:
        if ours[point] and (figures := {row["system"]: row[point] for row in rivals if row[point]}):
            best = min(figures, key=figures.__getitem__)
            unmeasured = [row["system"] for row in rivals if not row[point]]
            found[point] = {"system": best, "ratio": ours[point] / figures[best], "unmeasured": unmeasured}
    return found


def _rivals(compared: Sequence[Row], models: Sequence[str]) -> list[Row]:
    """A model with outside data is a rival only of outlines that have some too."""
    ours = next(row for row in compared if row["system"] == "outlines")
    return [row for row in compared if row["system"] in models and row["outside_data"] <= ours["outside_data"]]


def _stages(run: TrainedRun) -> dict[str, list[str]]:
    """The stages that count towards each system's training time."""
    priors = dict(zip(run.generators, run.settings.priors, strict=False))
    shared = ["encoder", "vectors", "token_vectors", "draft", "augmentation", "decoder", "noise"]
    return {name: [*shared, PRIORS[prior].section] for name, prior in priors.items()} | {
        name: [kind.section] for name, kind in run.baselines.items()
    }
