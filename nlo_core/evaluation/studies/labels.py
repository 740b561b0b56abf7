"""The paper's Table 10: do samples have the label that was asked for?"""

from statistics import fmean

import numpy as np

from nlo_core.corpus.shards import sample_column, vector_matrix
from nlo_core.encoders.kind import PretrainedKind
from nlo_core.evaluation.context import EvaluationContext
from nlo_core.events import Summary
from nlo_core.generation.strategy import DEFAULT_TEMPERATURE, Strategy
from nlo_core.metrics.classifier import VectorClassifier
from nlo_core.networks.conditions import Steering

_LEAST_EACH, _SHOWN_EACH, _REAL_ROWS, _VECTOR_ROWS = 10, 5, 5000, 30_000


def study_labels(context: EvaluationContext) -> Summary | None:
    """The `real` row is the classifier's own accuracy, on validation text, which it has not seen.

    A run with a pretrained encoder has a second judge, over that encoder's vectors.
    """
    real = [row for row in context.rows("valid", _REAL_ROWS) if row["label"]]
    if (classifier := context.classifier) is None or not real:
        return None
    run, by_vector = context.run, None
    if isinstance(run.encoder, PretrainedKind) and run.encoder.can_encode:
        known = sample_column(run.corpus, "train", "label", _VECTOR_ROWS, 0)
        vectors = vector_matrix(sample_column(run.vectors, "train", "vector", _VECTOR_ROWS, 0))[
            known.is_valid().to_numpy()
        ]
        if len(set(names := known.drop_null().to_pylist())) > 1:
            by_vector = VectorClassifier(vectors.astype(np.float32), names, balanced=True)

    def shown(system: str, texts: list[str]) -> list[str]:
        """A system's samples have passed the filter already."""
        if system == "real":
            return [texts[at] for at in context.rows_to_show(texts, most=_SHOWN_EACH)]
        return texts[:_SHOWN_EACH]

    def measure(system: str, decoding: str, sentences: list[str], asked: list[str]) -> Summary:
        groups: dict[str, list[tuple[str, bool]]] = {label: [] for label in sorted(set(asked))}
        for text, label, found in zip(sentences, asked, classifier.predict(sentences), strict=True):
            groups[label].append((text, found == label))
        each: dict[str, Summary] = {
            label: {
                "accuracy": fmean(right for _, right in group),
                "fppl": context.scorer.fppl([text for text, _ in group]),
                "samples": len(group),
                "examples": shown(system, [text for text, _ in group]),
            }
            for label, group in groups.items()
        }
        overall = {"accuracy": fmean(own["accuracy"] for own in each.values()), "fppl": context.scorer.fppl(sentences)}
        if by_vector:
            right = np.array(by_vector.predict(context.outlines.encoder.encode(sentences))) == asked
            overall["encoder_accuracy"] = fmean(right[np.array(asked) == label].mean() for label in groups)
        return {"system": system, "decoding": decoding, **overall, "labels": each}

    labels = context.outlines.prior.controls.labels
    rows = [measure("real", "none", [row["text"] for row in real], [row["label"] for row in real])]
    asked = list(labels) * max(_LEAST_EACH, context.settings.steered_samples // len(labels))
    for strategy in (Strategy(beam=context.settings.beam), Strategy(DEFAULT_TEMPERATURE), Strategy(1.0)):
        samples = context.outlines.sample(len(asked), strategy, context.seed, Steering(labels=asked))
        rows.append(measure("outlines", strategy.label, samples, asked))
    return {"classifier_sentences": classifier.sentences, "rows": rows}
