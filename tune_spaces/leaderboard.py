"""A sweep's results as files: `leaderboard.json`, a plot, and one self-contained page."""

import math
from collections.abc import Sequence
from dataclasses import asdict

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter

from nlo_core.evaluation.report.page import embed, render
from nlo_core.evaluation.report.plots import BLUE, ORANGE, tidy, to_png
from nlo_core.storage.location import Location
from tune_spaces.journal import Journal
from tune_spaces.ranking import Entry, leaderboard, spread
from tune_spaces.verdict import figures, verdict

LEADERBOARD_VERSION = 1
FILES = ("leaderboard.html", "leaderboard.json", "settings.png")

_MARKERS = {
    "complete": ("o", BLUE, BLUE),
    "stopped": ("o", BLUE, "none"),
    "low BLEU": ("x", ORANGE, ORANGE),
    "high FPPL": ("^", ORANGE, "none"),
    "copying": ("+", ORANGE, ORANGE),
}
_COLUMNS = 3


def write_leaderboard(journal: Journal, folder: Location, title: str) -> None:
    entries, keys = leaderboard(journal), list(journal.trials[0].settings)
    plot = _objective_by_setting(entries, keys, journal.objective.metric)
    decodings = journal.conclusion.decodings if journal.conclusion else []
    decoders = [
        {
            "settings": variant.settings,
            "bleu": variant.bleu,
            "decodings": decodings[at] if decodings else None,
            "noise_is_fitted": "noise" in variant.stages,
        }
        for at, variant in enumerate(journal.variants)
    ]
    board = {
        "version": LEADERBOARD_VERSION,
        "space": journal.space,
        "verdict": verdict(journal),
        "objective": journal.scored_by.model_dump(),
        "min_bleu": journal.min_bleu,
        "seeds": journal.conclusion.seeds if journal.conclusion else [],
        "spread": spread(journal),
        "figures": figures(journal),
        "rows": [asdict(entry) for entry in entries],
        "decoders": decoders,
    }
    page, data, picture = (folder / name for name in FILES)
    picture.write_bytes(plot)
    shown = {"title": title, "keys": keys, "plot": embed(plot), "objective": journal.scored_by}
    page.write_bytes(render("leaderboard.html.jinja", board=board, outside_data=journal.outside_data_notices, **shown))
    data.write_json(board)


def _objective_by_setting(entries: Sequence[Entry], keys: list[str], metric: str) -> bytes:
    columns = min(_COLUMNS, len(keys))
    rows = math.ceil(len(keys) / columns)
    figure = Figure(figsize=(max(5, 3.3 * columns), 2.6 * rows + 0.5), layout="constrained")
    panels = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    shown = [entry for entry in entries if entry.state in _MARKERS and entry.rppl is not None]
    for axes, key in zip(panels, keys, strict=False):
        values = [entry.settings[key] for entry in shown]
        numeric = all(type(value) in (int, float) for value in values)
        for state, (marker, edge, face) in _MARKERS.items():
            if own := [entry for entry in shown if entry.state == state]:
                # A dollar sign would start Matplotlib's mathematics.
                at = [entry.settings[key] if numeric else str(entry.settings[key]).replace("$", r"\$") for entry in own]
                heights = [getattr(entry, metric.lower()) for entry in own]
                axes.plot(at, heights, marker, color=edge, markerfacecolor=face, label=state)
        if numeric and values and 0 < 5 * min(values) < max(values):
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.xaxis.set_minor_locator(NullLocator())
            axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
        elif numeric and len(set(values)) <= 6:
            axes.set_xticks(sorted(set(values)))
        axes.set_xlabel(key)
        tidy(axes)
    for axes in panels[len(keys) :]:
        axes.set_visible(False)
    figure.supylabel(f"validation {metric} ({'lower' if metric == 'RPPL' else 'higher'} is better)", size="medium")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return to_png(figure)
