"""A run's results as files: `metrics.json`, the plots, and one self-contained page."""

from functools import partial
from typing import Any

from nlo_core import presets
from nlo_core.config import LANGUAGE_MODELS
from nlo_core.reading.source import describe_dropped
from nlo_core.report import plots
from nlo_core.report.comparison import compare_systems
from nlo_core.report.page import embed, render
from nlo_core.stages.fit import read_curve
from nlo_core.stages.plan import Plan
from nlo_core.storage import Location

METRICS_VERSION = 1

Metrics = dict[str, Any]


_ABOUT = {
    "wgan": "The same decoder, on the WGAN-GP's vectors.",
    "gmm": "The same decoder, on a Gaussian mixture's vectors.",
    "flow": "The same decoder, on vectors from flow matching.",
    "ngram": "A plain language model: the Kneser-Ney n-gram. The scorer is one too, which favours it.",
    "nnlm": "A plain language model: a feed-forward network over the last few tokens.",
    "rnn": "A plain language model: a simple recurrent network.",
    "gru": "A plain language model: our decoder with no outline.",
    "lstm": "A plain language model: the weight-dropped LSTM.",
    "transformer": "A plain language model: a small GPT-style Transformer.",
    "arae": "An autoencoder that is trained together with its GAN.",
}


def system_name(metrics: Metrics, system: str) -> str:
    """As it is shown to people."""
    outside = any(row["system"] == system and row["outside_data"] for row in metrics["rows"])
    return f"{system} (outside data)" if outside else system


def collect_metrics(plan: Plan) -> Metrics:
    evaluation, corpus = plan.evaluation.summary(), plan.corpus.summary()
    seconds = {stage.name: stage.summary()["seconds"] for stage in [*plan.training_stages(), plan.evaluation]}
    return {
        "version": METRICS_VERSION,
        "protocol": evaluation["protocol"] | {"reconstructions": evaluation["reconstruction"]["sentences"]},
        "reconstruction_bleu": evaluation["reconstruction"]["bleu"],
        "prior": plan.settings.prior,
        "rows": [
            {key: value for key, value in row.items() if key != "examples"}
            | {"outside_data": plan.has_outside_data(row["system"])}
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
            "files": plan.survey.names,
            "synthetic": plan.survey.synthetic,
            "sentences": corpus["sentences"],
            "dropped": plan.survey.dropped | corpus["dropped"],
            "duplicates": corpus["duplicates"],
        },
        "seconds": seconds,
        "comparison": compare_systems(plan, evaluation["rows"], seconds),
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
        named=partial(system_name, metrics),
        about=_ABOUT,
        has_language_model=any(name in plan.baselines for name in LANGUAGE_MODELS),
        gpt={"name": plan.settings.gpt.name, "steps": curves["gpt"][-1]["step"]} if "gpt" in curves else None,
        dropped=describe_dropped(metrics["corpus"]["dropped"].items()),
        settings=presets.to_yaml(plan.settings),
        trade_off=embed(trade_off),
        training=embed(plots.training_curves(curves)),
    )
    (folder / "fppl_rppl.png").write_bytes(trade_off)
    (folder / "report.html").write_bytes(page)
    (folder / "metrics.json").write_json(metrics)
    return metrics
