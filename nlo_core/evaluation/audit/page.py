"""An audit as one HTML page."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from nlo_core.evaluation.audit.findings import MEASURES, NEIGHBOURS, Findings
from nlo_core.evaluation.report.page import embed, render
from nlo_core.evaluation.report.plots import BLUE, ORANGE, tidy, to_png

MARK = b'<meta name="generator" content="nlo audit">'
"""Shows that a page is an earlier audit's, which a new one may replace."""


def audit_page(title: str, found: Findings, examples: dict[str, list[Findings]]) -> bytes:
    plotted = [row for row in found.get("defences", []) if row["retrieval"] is not None]
    page = render(
        "audit.html.jinja",
        title=title,
        found=found,
        examples=examples,
        measures=MEASURES,
        plot=embed(defences_plot(plotted)) if plotted else None,
    )
    return page.replace(b"<head>", b"<head>\n" + MARK, 1)


def defences_plot(rows: Sequence[Findings]) -> bytes:
    """What is recovered against the retrieval that is kept. A good defence would lie at the bottom right."""
    figure = Figure(figsize=(7.5, 4.5), layout="constrained")
    axes, kept = figure.subplots(), [100 * row["retrieval"] for row in rows]
    for measure, colour, marker in (("word_f1", BLUE, "o"), ("exact", ORANGE, "s")):
        axes.plot(kept, [100 * row[measure] for row in rows], marker, color=colour, label=MEASURES[measure])
    for place, row in enumerate(sorted(rows, key=lambda row: row["retrieval"])):
        at, above = (100 * row["retrieval"], 100 * row["word_f1"]), 7 if place % 2 else -13
        axes.annotate(row["defence"], at, (0, above), textcoords="offset points", size=8, ha="center")
    axes.set(xlabel=f"retrieval kept (% of the {NEIGHBOURS} nearest neighbours)", ylabel="recovered (%)")
    axes.set(xlim=(0, 108), ylim=(-5, 108))
    axes.legend(frameon=False, loc="upper left")
    tidy(axes)
    return to_png(figure)
