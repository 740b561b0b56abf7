"""A run's results as files: `metrics.json`, the plots, and one self-contained page."""

from typing import Any

from nlo_core import presets
from nlo_core.reading.source import describe_dropped
from nlo_core.report import plots
from nlo_core.report.comparison import compare_systems
from nlo_core.report.page import embed, render
from nlo_core.stages.fit import read_curve
from nlo_core.stages.plan import Plan
from nlo_core.storage import Location

METRICS_VERSION = 1

Metrics = dict[str, Any]


def collect_metrics(plan: Plan) -> Metrics:
    evaluation, corpus = plan.evaluation.summary(), plan.corpus.summary()
    seconds = {stage.name: stage.summary()["seconds"] for stage in [*plan.training_stages(), plan.evaluation]}
    return {
        "version": METRICS_VERSION,
        "protocol": evaluation["protocol"] | {"reconstructions": evaluation["reconstruction"]["sentences"]},
        "reconstruction_bleu": evaluation["reconstruction"]["bleu"],
        "rows": [{key: value for key, value in row.items() if key != "examples"} for row in evaluation["rows"]],
        "samples": [
            {"system": row["system"], "decoding": row["decoding"], "text": text}
            for row in evaluation["rows"]
            for text in row["examples"]
        ],
        "reconstructions": [
            {"original": original, "decoded": decoded} for original, decoded in evaluation["reconstruction"]["examples"]
        ],
        "corpus": {
            "files": plan.survey.names,
            "synthetic": plan.survey.synthetic,
            "sentences": corpus["sentences"],
            "dropped": plan.survey.dropped | corpus["dropped"],
            "duplicates": corpus["duplicates"],
        },
        "seconds": seconds,
        "comparison": compare_systems(evaluation["rows"], seconds),
        **evaluation.get("studies", {}),
    }


def write_report(plan: Plan, folder: Location, title: str) -> Metrics:
    metrics = collect_metrics(plan)
    curves = {stage.name: curve for stage in plan.training_stages() if (curve := read_curve(stage))}
    trade_off = plots.fppl_rppl(metrics["rows"])
    page = render(
        "report.html.jinja",
        title=title,
        metrics=metrics,
        dropped=describe_dropped(metrics["corpus"]["dropped"].items()),
        settings=presets.to_yaml(plan.settings),
        trade_off=embed(trade_off),
        training=embed(plots.training_curves(curves)),
    )
    (folder / "fppl_rppl.png").write_bytes(trade_off)
    (folder / "report.html").write_bytes(page)
    (folder / "metrics.json").write_json(metrics)
    return metrics
