"""A run's results as files: `metrics.json`, the plots, and one self-contained page."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

from nlo_core.corpus.personal.output_filter import NO_FILTER
from nlo_core.corpus.personal.values import describe_replaced
from nlo_core.corpus.reading.source import describe_dropped
from nlo_core.evaluation.report import REPORT_FILES, plots, verdict
from nlo_core.evaluation.report.advice import Adviser, RunPaths
from nlo_core.evaluation.report.comparison import compare_systems
from nlo_core.evaluation.report.figures import Metrics, row_name
from nlo_core.evaluation.report.page import embed, render
from nlo_core.evaluation.report.points import POINTS
from nlo_core.evaluation.scores import default_row
from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.events import Point, Summary
from nlo_core.priors import PRIORS
from nlo_core.storage import migrate
from nlo_core.storage.location import Location
from nlo_core.training.component import Component, Panel

METRICS_VERSION = 1


class StageResult(NamedTuple):
    summary: Summary
    curve: list[Point]
    component: Component | None


def system_name(metrics: Metrics, system: str) -> str:
    """A system's name as it is shown to people."""
    outside = any(row["system"] == system and row["outside_data"] for row in metrics["rows"])
    return f"{system} (outside data)" if outside else system


def collect_metrics(run: TrainedRun, stages: Mapping[str, StageResult]) -> Metrics:
    evaluation, corpus = stages["evaluation"].summary, run.corpus_summary
    seconds = {name: stage.summary["seconds"] for name, stage in stages.items()}
    on_one_device = {name: seconds[name] * stage.summary.get("devices", 1) for name, stage in stages.items()}
    return {
        "version": METRICS_VERSION,
        "protocol": evaluation["protocol"] | {"reconstructions": evaluation["reconstruction"]["sentences"]},
        "reconstruction_bleu": evaluation["reconstruction"]["bleu"],
        "decoding": _decoding_rows(evaluation),
        "fitted": {name: stage.summary["notice"] for name, stage in stages.items() if "notice" in stage.summary},
        "prior": run.settings.prior,
        "default_beam": usual.decoding if (usual := default_row(run.settings)) else None,
        "rows": [
            {key: value for key, value in row.items() if key != "examples"}
            | {"outside_data": run.has_outside_data(row["system"])}
            for row in evaluation["rows"]
        ],
        "samples": [
            {"system": row["system"], "decoding": row["decoding"], "text": text}
            for row in evaluation["rows"]
            for text in row["examples"]
        ],
        "reconstructions": [
            {"original": original, "decoded": decoded} for original, decoded in evaluation["reconstruction"]["examples"]
        ],
        "corpus": {
            "files": run.survey.names,
            "synthetic": run.survey.synthetic,
            "sentences": corpus["sentences"],
            "dropped": run.survey.dropped | corpus["dropped"],
            "duplicates": corpus["duplicates"],
        },
        "personal": {
            "setting": run.settings.corpus.personal,
            "filtered": run.output_filter() is not NO_FILTER,
            "replaced": migrate.replaced_values(corpus),
            "refused_held_out": evaluation["refused_held_out"],
        },
        "seconds": seconds,
        "comparison": compare_systems(run, evaluation["rows"], on_one_device),
        **evaluation["studies"],
    }


def _decoding_rows(evaluation: Summary) -> list[Summary]:
    """A row for each way to get a held-out sentence back from its vector."""
    greedy, closest = evaluation["reconstruction"], evaluation["studies"].get("candidates")
    ways = {"greedy": greedy, "nearest training sentence": greedy["nearest"]}
    ways |= {f"closest of {closest['candidates']:,} candidates": closest} if closest else {}
    return [{"method": name, "bleu": own["bleu"], "cosine": own["cosine"]} for name, own in ways.items()]


def _verdict(run: TrainedRun, paths: RunPaths, metrics: Metrics, decoder_curve: list[Point]) -> Summary:
    found = verdict.findings(metrics)
    return {
        "summary": verdict.summary(found),
        "decoding": verdict.usual_row(metrics)["decoding"],
        "findings": [{"question": each.question, "answer": each.answer, "reason": each.reason} for each in found],
        **Adviser(run, paths, metrics, decoder_curve).advice()._asdict(),
    }


def write_report(
    run: TrainedRun, stages: Mapping[str, StageResult], folder: Location, paths: RunPaths, replicates: Summary | None
) -> Metrics:
    """`replicates` has the figures over several seeds, if the run was trained under several."""
    metrics, panels = collect_metrics(run, stages), []
    if replicates:
        metrics["replicates"] = replicates
    metrics["verdict"] = _verdict(run, paths, metrics, stages["decoder"].curve)
    for _, curve, kind in stages.values():
        if curve and kind:
            own = kind.panels or [Panel(kind.title, "nats a token", ("loss", "valid_loss"))]
            panels += [(panel, curve) for panel in own]
    about = {name: f"The same decoder, on vectors from the {PRIORS[name].title}." for name in run.settings.priors}
    about |= {name: kind.describe(run.settings, stages[kind.section].summary) for name, kind in run.baselines.items()}
    trade_off = plots.fppl_rppl(metrics["rows"])
    page = render(
        "report.html.jinja",
        title=paths.root.name,
        metrics=metrics,
        named=partial(system_name, metrics),
        row_name=row_name,
        about=about,
        points=POINTS,
        has_language_model=bool(run.language_models),
        dropped=describe_dropped(metrics["corpus"]["dropped"].items()),
        replaced=describe_replaced(metrics["personal"]["replaced"]),
        findings={finding.fault: finding for finding in verdict.findings(metrics)},
        tie=verdict.TIE,
        usual_row=verdict.usual_row(metrics),
        settings=run.settings.to_yaml(),
        trade_off=embed(trade_off),
        training=[(panel.title, embed(plots.training_curve(panel, curve))) for panel, curve in panels],
    )
    plot_file, page_file, metrics_file = (folder / name for name in REPORT_FILES)
    plot_file.write_bytes(trade_off)
    page_file.write_bytes(page)
    metrics_file.write_json(metrics)
    return metrics
