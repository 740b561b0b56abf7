"""The decoder's proposals for a vector: candidates that it writes, ranked by encoding them again.

Paraphrase takes the closest ones. Decoding hands them to the search, which goes on from them by edits.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from nlo_core.errors import NloError
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import Outlines
from nlo_core.generation.writer import Writer

MAX_CANDIDATES = 1024
TEMPERATURE = 0.7
_CANDIDATES_A_ROUND = 4
_CORRECTION = 0.5
_ROWS_AT_ONCE = 1024
EXACT = 0.005
"""A sentence this near, as a share of the target's length, has the target's vector up to rounding."""


def check_candidates(count: int) -> None:
    if not 1 <= count <= MAX_CANDIDATES:
        raise NloError(f"The number of candidates must be from 1 to {MAX_CANDIDATES:,}; got {count}.")


def rank_candidates(
    outlines: Outlines,
    writer: Writer,
    targets: Tensor,
    count: int,
    first: Strategy,
    generator: torch.Generator,
    enough: float = -1,
) -> list[list[str]]:
    """Up to `count` distinct sentences for each of `targets`, which are in the decoder's units, the closest first.

    The first is written by `first`, so more candidates never give a farther result. The others are sampled in
    rounds, by the model's corrector from the best sentence so far. A model that has none decodes the target plus a
    share of its difference from that sentence's vector.
    """
    return [
        ranking
        for start in range(0, len(targets), _ROWS_AT_ONCE)
        for ranking in _rank(
            outlines, writer, targets[start : start + _ROWS_AT_ONCE].cpu(), count, first, generator, enough
        )
    ]


def _rank(
    outlines: Outlines,
    writer: Writer,
    targets: Tensor,
    count: int,
    first: Strategy,
    generator: torch.Generator,
    enough: float,
) -> list[list[str]]:
    distances: list[dict[str, float]] = [{} for _ in targets]
    best, least = targets.clone(), [torch.inf] * len(targets)
    open_rows, near_enough = list(range(len(targets))), (enough * targets.norm(dim=1)).tolist()

    def measure(sentences: Sequence[str]) -> None:
        tried = ((open_rows[place % len(open_rows)], sentence) for place, sentence in enumerate(sentences))
        if not (new := [(row, sentence) for row, sentence in dict.fromkeys(tried) if sentence not in distances[row]]):
            return
        vectors = outlines.vectors([sentence for _, sentence in new])
        gaps = (vectors - targets[[row for row, _ in new]]).norm(dim=1).tolist()
        for (row, sentence), vector, gap in zip(new, vectors, gaps, strict=True):
            distances[row][sentence] = gap
            if gap < least[row]:
                best[row], least[row] = vector, gap

    measure(writer.write(targets, first, generator))
    corrector = outlines.corrector
    writer = writer if corrector is None else Writer(corrector)
    for tried in range(1, count, _CANDIDATES_A_ROUND):
        if not (open_rows := [row for row in open_rows if least[row] > near_enough[row]]):
            break
        wanted, reached = targets[open_rows], best[open_rows]
        if corrector is None:
            rows = wanted + _CORRECTION * (wanted - reached)
        else:
            rows = corrector.pack(
                wanted, reached, [min(distances[row], key=distances[row].__getitem__) for row in open_rows]
            )
        measure(writer.write(rows.repeat(min(_CANDIDATES_A_ROUND, count - tried), 1), Strategy(TEMPERATURE), generator))
    return [sorted(found, key=found.__getitem__) for found in distances]
