"""The report's figures, as PNG."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from nlo_core.baselines import BASELINES
from nlo_core.evaluation.remembering import REMEMBERING
from nlo_core.evaluation.report.comparison import curves_of
from nlo_core.events import Point
from nlo_core.priors import PRIORS
from nlo_core.settings.outside import is_address
from nlo_core.settings.seeds import derive_seed
from nlo_core.training.component import Panel

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, PINK, YELLOW = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"
SKY, GREY = "#56b4e9", "#666666"
_CONTROLS = {
    "real": ("real text (the goal)", "black", "*", 15),
    "real_vectors": ("decoder on real vectors", GREEN, "s", 6),
    "gaussian": ("decoder on a Gaussian", ORANGE, "^", 6),
    REMEMBERING: ("decoder on training vectors with noise", PINK, "v", 6),
}
_COLOURS, _MARKERS = ("black", GREY, PINK, GREEN, ORANGE, YELLOW), "+x<>Dphv8dXP"
_NEAR = {"fppl": 0.25, "rppl": 0.04}


def _style(system: str) -> tuple[str, str, str, int]:
    """Label, colour, marker and size. They follow from a component's place in its table, so all reports agree."""
    if is_address(system):
        place = derive_seed(0, system)
        return system, _COLOURS[place % len(_COLOURS)], _MARKERS[place % len(_MARKERS)], 6
    if system in PRIORS:
        return (
            f"outlines from the {PRIORS[system].title}",
            SKY,
            _MARKERS[~list(PRIORS).index(system) % len(_MARKERS)],
            6,
        )
    if system in BASELINES:
        place = list(BASELINES).index(system)
        return BASELINES[system].title, _COLOURS[place % len(_COLOURS)], _MARKERS[place % len(_MARKERS)], 6
    return _CONTROLS.get(system, ("outlines", BLUE, "o", 6))


def fppl_rppl(rows: Sequence[Mapping[str, Any]]) -> bytes:
    figure = Figure(figsize=(7.5, 5), layout="constrained")
    axes, crowded = figure.subplots(), any(row["system"] not in ("outlines", *_CONTROLS) for row in rows)
    for system in dict.fromkeys(row["system"] for row in rows):
        (label, colour, marker, size), own = _style(system), [row for row in rows if row["system"] == system]
        label += " (outside data)" * own[0]["outside_data"]
        axes.plot(*_points(own), marker, color=colour, markersize=size, label=label)
        for varied, curve in curves_of(own).items() if system not in _CONTROLS else ():
            line = "-" if varied == "temperature" else "--"
            axes.plot(*_points(curve), line, color=colour, linewidth=2 if system == "outlines" else 1)
        named = _far_apart(own) if system == "outlines" or not crowded else []
        for row in named if system != "real" else []:
            text = row["decoding"].split()[-1]
            searched = row["decoding"].startswith("beam")
            leftward, above = system == "real_vectors" or searched, system == "outlines" and not searched
            offset, side = (-6 if leftward else 6, 5 if above else -10), "right" if leftward else "left"
            at = (row["fppl"], row["rppl"])
            axes.annotate(text, at, offset, textcoords="offset points", size=8, color=colour, ha=side)
    axes.set(xscale="log", yscale="log", xlabel="FPPL (fluency; compare with real text)")
    axes.set_ylabel("RPPL (coverage; lower is better)")
    axes.margins(0.12)
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]) if high < 10 * low else LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_locator(NullLocator())
    tidy(axes)
    figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")  # clear of every point
    return to_png(figure)


def _far_apart(rows: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """The rows without those whose point is so near an earlier one's that their labels would overlap."""
    kept: list[Mapping[str, Any]] = []
    for row in rows:
        if not any(all(math.isclose(row[axis], other[axis], rel_tol=_NEAR[axis]) for axis in _NEAR) for other in kept):
            kept.append(row)
    return kept


def training_curve(panel: Panel, curve: Sequence[Point]) -> bytes:
    """One small plot. Each is an image of its own, so that a narrow page stacks them and does not shrink them."""
    figure = Figure(figsize=(3.4, 3))
    # Fixed margins: a layout engine would measure every label, which takes longer than a small run's training.
    figure.subplots_adjust(0.22, 0.17, 0.95, 0.89)
    axes, (title, unit, names) = figure.subplots(), panel
    for name, colour in zip(names, (BLUE, ORANGE), strict=False):
        points = [(point["step"], point[name]) for point in curve if name in point]
        style = ".-" if len(points) < 25 else "-"
        axes.plot(*zip(*points, strict=True), style, color=colour, label=name.replace("_", " "))
    axes.set(xlabel="step", ylabel=unit)
    axes.set_title(title[0].upper() + title[1:], size="medium", y=1)
    tidy(axes)
    axes.legend(frameon=False, loc="upper right")
    return to_png(figure)


def tidy(axes: Axes) -> None:
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()


def _points(rows: Sequence[Mapping[str, Any]]) -> tuple[list[float], list[float]]:
    return [row["fppl"] for row in rows], [row["rppl"] for row in rows]
