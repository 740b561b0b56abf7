"""The report's figures, as PNG."""

import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator, StrMethodFormatter

from nlo_core.events import Point

# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, ORANGE, GREEN, PINK, YELLOW = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"
SKY, GREY = "#56b4e9", "#666666"
_SYSTEMS = {
    "real": ("real text (the goal)", "black", "*", 15),
    "outlines": ("outlines", BLUE, "o", 6),
    "wgan": ("outlines from the WGAN-GP", SKY, "o", 4),
    "gmm": ("outlines from a mixture", SKY, "P", 6),
    "flow": ("outlines from a flow", SKY, "X", 6),
    "ngram": ("n-gram", "black", "+", 7),
    "nnlm": ("feed-forward", GREY, "x", 6),
    "rnn": ("simple RNN", GREY, "<", 5),
    "gru": ("GRU with no outline", GREEN, ">", 5),
    "lstm": ("weight-dropped LSTM", PINK, "D", 5),
    "transformer": ("Transformer", ORANGE, "p", 6),
    "gpt": ("fine-tuned GPT", YELLOW, "h", 6),
    "arae": ("ARAE", YELLOW, "v", 6),
    "real_vectors": ("decoder on real vectors", GREEN, "s", 6),
    "gaussian": ("decoder on a Gaussian", ORANGE, "^", 6),
}
_CONTROLS = ("real", "real_vectors", "gaussian")
_PANELS = [
    ("encoder", "Encoder (as an autoencoder)", "nats a token", ("loss", "valid_loss")),
    ("decoder", "Decoder", "nats a token", ("loss", "valid_loss")),
    ("gan", "GAN: the critic's view", "distance", ("wasserstein",)),
    ("gan", "GAN: against held-out vectors", "share of real vectors' variance", ("frechet",)),
    ("flow", "Flow: its velocity", "squared error", ("loss",)),
    *((name, _SYSTEMS[name][0], "nats a token", ("loss", "valid_loss")) for name in ("nnlm", "rnn", "gru", "lstm")),
    ("transformer", "Transformer", "nats a token", ("loss", "valid_loss")),
    ("gpt", "GPT (outside data)", "nats a token of its own", ("loss", "valid_loss")),
    ("arae", "ARAE: autoencoder", "nats a token", ("loss", "valid_loss")),
    ("arae", "ARAE: against its codes", "share of the codes' variance", ("frechet",)),
    ("seq2seq", "Seq2seq", "nats a token", ("loss", "valid_loss")),
]
_PANELS_ACROSS = 4


def fppl_rppl(rows: Sequence[Mapping[str, Any]]) -> bytes:
    figure = Figure(figsize=(7.5, 4.6), layout="constrained")
    axes, crowded = figure.subplots(), any(row["system"] not in ("outlines", *_CONTROLS) for row in rows)
    for system, (label, colour, marker, size) in _SYSTEMS.items():
        if not (own := [row for row in rows if row["system"] == system]):
            continue
        label += " (outside data)" * own[0]["outside_data"]
        axes.plot(*_points(own), marker, color=colour, markersize=size, label=label)
        if system not in _CONTROLS:
            curve = [row for row in own if not row["decoding"].startswith("beam")]
            axes.plot(*_points(curve), color=colour, linewidth=2 if system == "outlines" else 1)
        named = own if system == "outlines" or not crowded else []
        for row in named if system != "real" else []:
            leftward = system == "real_vectors" or row["decoding"].startswith("beam")
            offset, side = (-6 if leftward else 6, 5 if system == "outlines" else -10), "right" if leftward else "left"
            at = (row["fppl"], row["rppl"])
            axes.annotate(row["decoding"], at, offset, textcoords="offset points", size=8, color=colour, ha=side)
    axes.set(xscale="log", yscale="log", xlabel="FPPL (fluency; compare with real text)")
    axes.set_ylabel("RPPL (coverage; lower is better)")
    axes.margins(0.12)
    for axis in (axes.xaxis, axes.yaxis):
        low, high = axis.get_view_interval()
        axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]) if high < 10 * low else LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter(StrMethodFormatter("{x:,g}"))
        axis.set_minor_locator(NullLocator())
    tidy(axes)
    axes.legend(frameon=False, fontsize="small" if crowded else None)
    return to_png(figure)


def training_curves(curves: Mapping[str, Sequence[Point]]) -> bytes:
    panels = [panel for panel in _PANELS if panel[0] in curves]
    across, down = min(len(panels), _PANELS_ACROSS), -(-len(panels) // _PANELS_ACROSS)
    figure = Figure(figsize=(3.2 * across, 3 * down), layout="constrained")
    for number, (stage, title, unit, names) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number)
        for name, colour in zip(names, (BLUE, ORANGE), strict=False):
            points = [(point["step"], point[name]) for point in curves[stage] if name in point]
            style = ".-" if len(points) < 25 else "-"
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
