"""Overfitting (the paper's section 5.2): how near samples lie to training sentences, beside held-out text."""

import operator
from dataclasses import dataclass
from itertools import compress, islice

import numpy as np

from nlo_core.corpus.personal.output_filter import OutputFilter
from nlo_core.evaluation.context import EvaluationContext
from nlo_core.evaluation.nearest import Nearest
from nlo_core.events import Summary
from nlo_core.generation.strategy import DEFAULT_TEMPERATURE, Strategy

_SHOWN = 5


@dataclass(frozen=True)
class Queries:
    """One system's sentences, whose nearest training sentences are to be found."""

    system: str
    decoding: str
    sentences: list[str]
    vectors: np.ndarray
    """The sentences' vectors, as the encoder gives them."""


def encode_queries(systems: list[str], context: EvaluationContext) -> list[Queries]:
    """Samples are encoded from their text, so every system is measured in one space."""
    count = context.settings.neighbours
    groups = {("held_out", "none"): [row["text"] for row in context.rows("reference", count)]}
    for name in systems:
        for strategy in (Strategy(DEFAULT_TEMPERATURE), Strategy(1.0)):
            groups[name, strategy.label] = context.system(name).sample(count, strategy, context.seed)
    return [Queries(*key, sentences, context.outlines.encoder.encode(sentences)) for key, sentences in groups.items()]


def describe_neighbours(queries: list[Queries], nearest: Nearest, report_filter: OutputFilter) -> list[Summary]:
    """`nearest` has a row for each sentence of each of `queries`, in order."""
    rows, start = [], 0
    for group in queries:
        span = slice(start, start := start + len(group.sentences))
        distances = nearest.distances[span, 0]
        neighbours = nearest.texts[span, 0].tolist()
        passes = map(operator.and_, report_filter.passes(group.sentences), report_filter.passes(neighbours))
        shown = islice(compress(zip(group.sentences, neighbours, distances.tolist(), strict=True), passes), _SHOWN)
        rows.append(
            {
                "system": group.system,
                "decoding": group.decoding,
                "samples": len(distances),
                "median": float(np.median(distances)),
                "nearest_tenth": float(np.quantile(distances, 0.1)),
                "examples": [{"text": text, "nearest": near, "distance": distance} for text, near, distance in shown],
            }
        )
    return rows
