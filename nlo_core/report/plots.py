"""The report's figures, as PNG."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from nlo_core.events import Point

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN = "#0072b2", "#d55e00", "#009e73"
_SYSTEMS = {
    "real": ("real text (the goal)", "black", "*", 15),
    "outlines": ("outlines", BLUE, "o", 6),
    "real_vectors": ("decoder on real vectors", GREEN, "s", 6),
    "gaussian": ("decoder on a Gaussian", ORANGE, "^", 6),
}
_PANELS = {
    "encoder": ("Encoder (as an autoencoder)", "nats a token", ("loss", "valid_loss")),
    "decoder": ("Decoder", "nats a token", ("loss", "valid_loss")),
    "gan": ("GAN", "distance", ("wasserstein", "frechet")),
}


def fppl_rppl(rows: Sequence[Mapping[str, Any]]) -> bytes:
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes = figure.subplots()
    for system, (label, colour, marker, size) in _SYSTEMS.items():
        own = [row for row in rows if row["system"] == system]
        axes.plot(*_points(own), marker, color=colour, markersize=size, label=label)
        if system == "outlines":
            axes.plot(*_points([row for row in own if not row["decoding"].startswith("beam")]), color=colour)
        for row in own if system != "real" else []:
            offset, side = ((6, 5), "left") if system != "real_vectors" else ((-6, -10), "right")
            if system == "gaussian":
                offset = (6, -10)
            at = (row["fppl"], row["rppl"])
            axes.annotate(row["decoding"], at, offset, textcoords="offset points", size=8, color=colour, ha=side)
    axes.set(xscale="log", yscale="log", xlabel="FPPL (fluency; compare with real text)")
    axes.set_ylabel("RPPL (coverage; lower is better)")
    axes.margins(0.1)
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]) if high < 10 * low else LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_locator(NullLocator())
    tidy(axes)
    axes.legend(frameon=False)
    return to_png(figure)


def training_curves(curves: Mapping[str, Sequence[Point]]) -> bytes:
    figure = Figure(figsize=(3.6 * len(curves), 3), layout="constrained")
    for axes, (stage, curve) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True):
        title, unit, names = _PANELS[stage]
        for name, colour, style in zip(names, (BLUE, ORANGE), ("-", ".-"), strict=True):
            points = [(point["step"], point[name]) for point in curve if name in point]
            axes.plot(*zip(*points, strict=True), style, color=colour, label=name.replace("_", " "))
        axes.set(title=title, xlabel="step", ylabel=unit)
        tidy(axes)
        axes.legend(frameon=False)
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
