"""Is the synthetic text worth training on? One classifier, three training sets, and real held-out text."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from nlo_core.corpus.shards import sample_rows
from nlo_core.metrics.classifier import Classifier
from nlo_core.metrics.intervals import wilson
from nlo_core.storage.location import Location

MAX_TRAINING, _MAX_TEST = 200_000, 50_000

Row = dict[str, str]


def gather_evidence(corpus: Location, synthetic: Sequence[Row]) -> dict[str, Any] | None:
    """Over the labels that `synthetic` has. `None` if it, or the real text, has fewer than two of them."""
    labels = {row["label"] for row in synthetic}
    real, test = (
        [row for row in sample_rows(corpus, split, ["text", "label"], most, 0).to_pylist() if row["label"] in labels]
        for split, most in (("train", MAX_TRAINING), ("reference", _MAX_TEST))
    )
    if any(len({row["label"] for row in rows}) < 2 for rows in (real, test)):
        return None
    texts, truth = _columns(test)
    measured = []
    for name, rows in (("synthetic", synthetic), ("real", real), ("both", [*synthetic, *real])):
        accuracy = fmean(map(str.__eq__, Classifier(*_columns(rows)).predict(texts), truth))
        measured.append(
            {"trained_on": name, "sentences": len(rows), "accuracy": accuracy, "interval": wilson(accuracy, len(test))}
        )
    return {"test_sentences": len(test), "majority": max(Counter(truth).values()) / len(test), "rows": measured}


def _columns(rows: Sequence[Row]) -> tuple[list[str], list[str]]:
    return [row["text"] for row in rows], [row["label"] for row in rows]
