"""Overfitting (the paper's section 5.2): how near samples lie to training sentences, beside held-out text."""

from dataclasses import dataclass

import numpy as np

from nlo_core.decoding.strategy import DEFAULT_TEMPERATURE, Strategy
from nlo_core.stages.searching import Nearest
from nlo_core.stages.stage import Summary
from nlo_core.studies.bench import Bench

_SHOWN = 5


@dataclass(frozen=True)
class Queries:
    system: str
    decoding: str
    sentences: list[str]
    vectors: np.ndarray
    """As the encoder gives them."""


def pose_queries(systems: list[str], bench: Bench) -> list[Queries]:
    """Samples are encoded from their text, so every system is measured in one space."""
    count = bench.settings.neighbours
    groups = {("held_out", "none"): [row["text"] for row in bench.rows("reference", count)]}
    for name in systems:
        for strategy in (Strategy(DEFAULT_TEMPERATURE), Strategy(1.0)):
            groups[name, strategy.label] = bench.system(name).sample(count, strategy, bench.seed)
    return [Queries(*key, sentences, bench.outlines.encoder.encode(sentences)) for key, sentences in groups.items()]


def describe_neighbours(queries: list[Queries], nearest: Nearest) -> list[Summary]:
    """`nearest` answers all the queries' sentences, in their order."""
    rows, start = [], 0
    for group in queries:
        own = slice(start, start := start + len(group.sentences))
        distances = nearest.distances[own]
        shown = zip(group.sentences[:_SHOWN], nearest.texts[own], distances.tolist(), strict=False)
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
