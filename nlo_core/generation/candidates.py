"""Ranking the sentences that a decoder writes for a vector, by encoding each of them again.

Paraphrase takes the closest ones. Decoding hands them to the search, which goes on from them by edits.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import Outlines
from nlo_core.generation.writer import Writer

_SAMPLING = Strategy(temperature=0.7)
_CANDIDATES_A_ROUND = 4
_OVERSHOOT = 0.5
"""The share of the residual (the target less the best sentence's vector) that is added to the target in a round."""
_ROWS_AT_ONCE = 1024


def rank_candidates(
    outlines: Outlines,
    writer: Writer,
    targets: Tensor,
    count: int,
    first: Strategy,
    generator: torch.Generator,
    tolerance: float = -1,
) -> list[list[str]]:
    """Return up to `count` distinct sentences for each of `targets`, the closest first.

    `targets` is (rows, width), in the decoder's units. The first sentence is written by the strategy `first`, so more
    candidates never give a farther result. The others are sampled in rounds, from a vector that overshoots the target
    by what the best sentence so far lacks. A row stops once a sentence is within `tolerance` times its length.
    """
    blocks = (targets[start : start + _ROWS_AT_ONCE].cpu() for start in range(0, len(targets), _ROWS_AT_ONCE))
    return [
        ranking for block in blocks for ranking in _rank(outlines, writer, block, count, first, generator, tolerance)
    ]


def _rank(
    outlines: Outlines,
    writer: Writer,
    targets: Tensor,
    count: int,
    first: Strategy,
    generator: torch.Generator,
    tolerance: float,
) -> list[list[str]]:
    distances: list[dict[str, float]] = [{} for _ in targets]
    best_vectors = targets.clone()
    best_distances = [torch.inf] * len(targets)
    near_enough = (tolerance * targets.norm(dim=1)).tolist()
    open_rows = list(range(len(targets)))

    def measure(sentences: Sequence[str]) -> None:
        tried = ((open_rows[place % len(open_rows)], sentence) for place, sentence in enumerate(sentences))
        if not (new := [(row, sentence) for row, sentence in dict.fromkeys(tried) if sentence not in distances[row]]):
            return
        vectors = outlines.vectors([sentence for _, sentence in new])
        gaps = (vectors - targets[[row for row, _ in new]]).norm(dim=1).tolist()
        for (row, sentence), vector, gap in zip(new, vectors, gaps, strict=True):
            distances[row][sentence] = gap
            if gap < best_distances[row]:
                best_vectors[row], best_distances[row] = vector, gap

    measure(writer.write(targets, first, generator))
    for written in range(1, count, _CANDIDATES_A_ROUND):
        if not (open_rows := [row for row in open_rows if best_distances[row] > near_enough[row]]):
            break
        overshot = targets[open_rows] + _OVERSHOOT * (targets[open_rows] - best_vectors[open_rows])
        measure(writer.write(overshot.repeat(min(_CANDIDATES_A_ROUND, count - written), 1), _SAMPLING, generator))
    return [sorted(by_sentence, key=by_sentence.__getitem__) for by_sentence in distances]
