"""A run's priors beside a prototype that keeps every training vector, and beside remembering. All decode greedily.

python -m benchmarks.priors RUN

The prototype is one full-covariance Gaussian for each label, or for each k-means cluster of about 100 vectors.
"""

import json
import sys
from collections.abc import Callable
from functools import partial
from statistics import fmean

import numpy as np
import torch
from sklearn.cluster import KMeans
from torch import Tensor

from nlo_core.corpus.shards import sample_column, sample_rows, sample_texts, vector_matrix
from nlo_core.corpus.text import identity
from nlo_core.evaluation.context import EvaluationContext
from nlo_core.evaluation.judges import stored_judges
from nlo_core.evaluation.remembering import remembering_control
from nlo_core.generation.strategy import Strategy
from nlo_core.metrics.classifier import VectorClassifier
from nlo_core.networks.conditions import Steering
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location

SAMPLES, _JUDGED, _EVERY = 5000, 1000, 10**6


def prototype(vectors: Tensor, groups: np.ndarray, asked: np.ndarray) -> Tensor:
    """A group's mean, plus a random combination of its centred vectors."""
    drawn, generator = torch.empty(len(asked), vectors.shape[1]), torch.Generator().manual_seed(0)
    for group in np.unique(asked):
        own, rows = vectors[groups == group], asked == group
        weights = torch.randn(int(rows.sum()), len(own), generator=generator) / len(own) ** 0.5
        drawn[rows] = own.mean(0) + weights @ (own - own.mean(0))
    return drawn


def main(folder: str) -> None:
    plan = RunFolder(Location.parse(folder)).plan({})
    run = plan.trained_run()
    with stored_judges(run.settings.evaluation, plan.cache / "judges") as judges:
        context = EvaluationContext(run, judges, torch.device("cpu"))
    stored = vector_matrix(sample_column(run.vectors, "train", "vector", _EVERY, 0)).astype(np.float32)
    labels = np.array(sample_column(run.corpus, "train", "label", _EVERY, 0).to_pylist())
    labelled, vectors = run.survey.labelled, context.outlines.transform(torch.from_numpy(stored))
    groups = labels if labelled else KMeans(len(stored) // 100, random_state=0).fit_predict(stored)
    asked = np.random.default_rng(0).choice(groups, SAMPLES)
    steering, known = Steering(asked.tolist() * labelled), set(map(identity, sample_texts(run.corpus, "train", _EVERY)))
    judge = VectorClassifier(stored, labels.tolist(), balanced=True) if labelled else None
    systems: dict[str, Callable[[], list[str]]] = {
        name: partial(context.system(name).sample, SAMPLES, Strategy(), 0, steering) for name in run.settings.priors
    }
    drawn = prototype(vectors, groups, asked)
    systems["prototype"] = partial(context.outlines.sampler.write, drawn, Strategy(), torch.Generator())
    systems["control"] = partial(remembering_control, SAMPLES, context)
    found = {}
    for name, sample in systems.items():
        texts = sample()
        found[name] = {
            "rppl": context.scorer.perplexities(context.scorer.words(texts))["rppl"],
            "copies": fmean(identity(text) in known for text in texts),
        }
        if judge and name != "control":
            right = judge.predict(context.outlines.encoder.encode(texts[:_JUDGED])) == asked[:_JUDGED]
            found[name]["label"] = float(np.mean(right))
    if judge:
        held_out = sample_rows(run.corpus, "reference", ["text", "label"], _JUDGED, 0).to_pydict()
        right = np.array(judge.predict(context.outlines.encoder.encode(held_out["text"]))) == held_out["label"]
        found["held-out text"] = {"label": float(right.mean())}
    print(json.dumps(found, indent=2))


if __name__ == "__main__":
    main(*sys.argv[1:])
