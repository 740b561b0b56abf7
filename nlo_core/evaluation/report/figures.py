"""A run's figures under flat names, such as `outlines/T_0.7/rppl`, and their means over replicates."""

from collections.abc import Iterator, Mapping
from typing import Any

from nlo_core.evaluation.report.points import POINTS
from nlo_core.metrics.intervals import mean_of

Metrics = dict[str, Any]
"""The content of a report's `metrics.json`."""

_HEADLINE = ("fppl", "rppl", "copy_rate")
_STUDIES = {
    "labels": ("accuracy", "fppl"),
    "pairs": ("accuracy", "fppl"),
    "vectors": ("accuracy",),
    "interpolation": ("arrives", "fppl"),
    "neighbours": ("median",),
    "perplexity": ("perplexity",),
    "comparison": tuple(POINTS),
}


def figures_of(metrics: Metrics) -> dict[str, float]:
    """The figures of one training. The bare `fppl`, `rppl` and `copy_rate` are those of outlines at T=1."""
    figures = {"reconstruction_bleu": metrics["reconstruction_bleu"]}
    for row in metrics["rows"]:
        name = row_name(row)
        figures |= {f"{name}/{key}": row[key] for key in _HEADLINE}
        if name == "outlines/T_1.0":
            figures |= {key: row[key] for key in _HEADLINE}
        figures |= {
            f"{name}/{key}": row[key] for key in ("frechet", "mauve", "copies_redrawn") if row.get(key) is not None
        }
    ratios = metrics.get("comparison", {}).get("against", {})
    return figures | {f"against/{point}": each["ratio"] for point, each in ratios.items()} | dict(_of_studies(metrics))


def over_replicates(by_seed: Mapping[int, Metrics]) -> dict[str, Any]:
    """For each figure that all the replicates have: their `values`, their `mean`, and its interval's `margin`."""
    tables, figures = [figures_of(metrics) for metrics in by_seed.values()], {}
    for name in tables[0]:
        if all(name in table for table in tables):
            mean = mean_of(values := [table[name] for table in tables])
            figures[name] = {"mean": mean.value, "margin": mean.margin, "values": values}
    return {"seeds": list(by_seed), "figures": figures}


def row_name(row: Mapping[str, Any]) -> str:
    """How the names of a row's figures begin. It has only characters that MLflow allows."""
    names = [row[key] for key in ("system", "method", "decoding") if row.get(key, "none") != "none"]
    return "/".join(names).replace("=", "_").replace(" ", "_")


def _of_studies(metrics: Metrics) -> Iterator[tuple[str, float]]:
    for study, keys in _STUDIES.items():
        for row in metrics[study]["rows"] if study in metrics else []:
            yield from ((f"{study}/{row_name(row)}/{key}", row[key]) for key in keys if row.get(key) is not None)
    for row in metrics["shifts"]["rows"] if "shifts" in metrics else []:
        yield from ((f"shifts/{row['shift']}/{key}", row[key]) for key in ("flips", "words_kept"))
    if "candidates" in metrics:
        yield "candidates/bleu", metrics["candidates"]["bleu"]
    if "codes" in metrics:
        yield "codes/accuracy", metrics["codes"]["accuracy"]
