"""Each GLUE task's own metrics, from 0 (or -1) to 1."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import stats
from sklearn import metrics

from nlo_core.evaluation.probes.glue_files import CATEGORIES, DIAGNOSTIC, Dataset, Example

_METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "accuracy": metrics.accuracy_score,
    "f1": metrics.f1_score,
    "matthews": metrics.matthews_corrcoef,
    "pearson": lambda truth, found: stats.pearsonr(truth, found).statistic,
    "spearman": lambda truth, found: stats.spearmanr(truth, found).statistic,
}


def targets(examples: Sequence[Example]) -> np.ndarray:
    return np.array([example.target for example in examples])


def measure(metric: str, truth: np.ndarray, found: np.ndarray) -> float | None:
    """`None` where it is undefined, as a correlation with a constant is."""
    with warnings.catch_warnings(action="ignore"):
        value = float(_METRICS[metric](truth, found)) if len(truth) > 1 else math.nan
    return value if math.isfinite(value) else None


def score_rows(dataset: Dataset, predict: Callable[[Sequence[Example]], np.ndarray]) -> list[dict[str, Any]]:
    """A row for each development file, and for each category of the diagnostic set."""
    rows = []
    for name, examples in dataset.dev.items():
        truth, found = targets(examples), predict(examples)
        task = DIAGNOSTIC if name == DIAGNOSTIC.name else dataset.task
        parts = {name: np.ones(len(examples), bool)}
        parts |= {f"{name}/{kind}": np.array([kind in each.categories for each in examples]) for kind in CATEGORIES}
        for part, chosen in parts.items():
            if chosen.any():
                scores = {metric: measure(metric, truth[chosen], found[chosen]) for metric in task.metrics}
                rows.append({"task": part, "train": len(dataset.train), "dev": int(chosen.sum()), "scores": scores})
    return rows
