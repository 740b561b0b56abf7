"""Decoding with search, against drawing many sentences at once and ranking them, at the same BLEU."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from torch import Tensor

from benchmarks.speed.timing import TIMES, Row
from benchmarks.speed.workload import Workload
from nlo_core.corpus.shards import sample_texts
from nlo_core.generation.inversion import TEMPERATURE, closest_sentences
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import Outlines
from nlo_core.metrics.bleu import bleu

_SENTENCES, _DRAWN, _CANDIDATES = 200, 64, (5, 9, 13, 17, 25, 33, 49, 65)


def rank_one_draw(outlines: Outlines, targets: Tensor, count: int, generator: torch.Generator) -> list[str]:
    """The closest of the greedy sentence and `count` - 1 samples. Each distinct sentence is encoded once."""
    drawn = outlines.writer.write(targets, Strategy(), generator)
    drawn += outlines.writer.write(targets.repeat(count - 1, 1), Strategy(TEMPERATURE), generator)
    places = {sentence: place for place, sentence in enumerate(dict.fromkeys(drawn))}
    vectors = outlines.vectors(list(places))[[places[sentence] for sentence in drawn]]
    best = (vectors.unflatten(0, (count, -1)) - targets).norm(dim=2).argmin(0)
    return [drawn[draw * len(targets) + row] for row, draw in enumerate(best.tolist())]


def search(workload: Workload) -> Iterator[Row]:
    run = workload.embeddings_plan.trained_run()
    outlines = Outlines(run, run.settings.prior, 0, workload.device)
    texts = sample_texts(run.corpus, "reference", _SENTENCES)
    targets = outlines.vectors(texts)
    closest_sentences(outlines, targets[:2], 5, Strategy(), torch.Generator())  # loads the corrector

    def timed(decode: Callable[[torch.Generator], list[str]]) -> tuple[float, float]:
        began = time.perf_counter()
        outputs = decode(torch.Generator().manual_seed(0))
        return time.perf_counter() - began, bleu(outputs, texts)

    slow, goal = timed(partial(rank_one_draw, outlines, targets, _DRAWN))
    for count in _CANDIDATES:
        fast, reached = timed(partial(closest_sentences, outlines, targets, count, Strategy()))
        if reached >= goal:
            break
    measured = f"{count} candidates in {fast:.0f} s for a BLEU of {reached:.1f}, against {_DRAWN} drawn in {slow:.0f} s"
    yield Row("decoding with search", f"{measured} for {goal:.1f}", slow / fast * (reached >= goal), TIMES, 3)
