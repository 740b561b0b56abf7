"""The paper's Table 10: do samples have the label that was asked for?"""

from statistics import fmean

from nlo_core.evaluation.context import EvaluationContext
from nlo_core.generation.strategy import DEFAULT_TEMPERATURE, Strategy
from nlo_core.networks.conditions import Steering
from nlo_core.training.component import Summary

_LEAST_EACH, _SHOWN_EACH, _REAL_ROWS = 10, 5, 20_000


def study_labels(context: EvaluationContext) -> Summary | None:
    """The `real` row is the classifier's own accuracy, on training text, which it has not seen."""
    if (classifier := context.classifier) is None:
        return None

    def measure(system: str, decoding: str, sentences: list[str], asked: list[str]) -> Summary:
        groups: dict[str, list[tuple[str, bool]]] = {label: [] for label in sorted(set(asked))}
        for text, label, found in zip(sentences, asked, classifier.predict(sentences), strict=True):
            groups[label].append((text, found == label))
        each: dict[str, Summary] = {
            label: {
                "accuracy": fmean(right for _, right in group),
                "fppl": context.scorer.fppl([text for text, _ in group]),
                "samples": len(group),
                "examples": [text for text, _ in group[:_SHOWN_EACH]],
            }
            for label, group in groups.items()
        }
        overall = {"accuracy": fmean(own["accuracy"] for own in each.values()), "fppl": context.scorer.fppl(sentences)}
        return {"system": system, "decoding": decoding, **overall, "labels": each}

    real, labels = context.rows("train", _REAL_ROWS), context.outlines.prior.controls.labels
    rows = [measure("real", "none", [row["text"] for row in real], [row["label"] for row in real])]
    asked = list(labels) * max(_LEAST_EACH, context.settings.steered_samples // len(labels))
    for strategy in (Strategy(beam=context.settings.beam), Strategy(DEFAULT_TEMPERATURE), Strategy(1.0)):
        samples = context.outlines.sample(len(asked), strategy, context.seed, Steering(labels=asked))
        rows.append(measure("outlines", strategy.label, samples, asked))
    return {"classifier_sentences": classifier.sentences, "rows": rows}
