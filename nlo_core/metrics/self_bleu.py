"""Self-BLEU (Zhu et al. 2018): each sample's BLEU against all the others. Higher means less varied.

It follows Texygen: NLTK's sentence BLEU with even weights and smoothing method 1, averaged, from 0 to 1.
"""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from nlo_core.metrics.kneser_ney import Words
from nlo_core.settings.seeds import choose

ORDERS = (2, 3, 4, 5)
MOST_SAMPLES = 5000
"""Self-BLEU rises with the number of samples, so more than this many are cut to a seeded sample."""
_SMOOTHING = 0.1


def self_bleu(samples: Sequence[Words]) -> dict[int, float | None]:
    """The samples' Self-BLEU, by the longest n-gram that counts. `None` with fewer than two samples."""
    if len(samples) < 2:
        return dict.fromkeys(ORDERS)
    samples = [samples[row] for row in choose(len(samples), MOST_SAMPLES, 0, "self-bleu")]
    matches = zip(*(_matches(samples, order) for order in range(1, max(ORDERS) + 1)), strict=True)
    lengths, scores = Counter(map(len, samples)), {order: list[float]() for order in ORDERS}
    penalties = {length: _brevity_penalty(length, lengths) for length in lengths}
    for words, matched in zip(samples, matches, strict=True):
        logs = [math.log((count or _SMOOTHING) / max(1, len(words) - at)) for at, count in enumerate(matched)]
        for order in ORDERS:
            scores[order].append(penalties[len(words)] * math.exp(fmean(logs[:order])) if matched[0] else 0)
    return {order: fmean(values) for order, values in scores.items()}


def _matches(samples: Sequence[Words], order: int) -> list[int]:
    """For each sample, its n-grams, each counted at most as often as some other sample has it."""
    counts = [Counter(zip(*(words[at:] for at in range(order)), strict=False)) for words in samples]
    highest: dict[tuple[str, ...], tuple[int, int]] = {}
    for own in counts:
        for gram, count in own.items():
            first, second = highest.get(gram, (0, 0))
            highest[gram] = max(first, count), max(second, min(first, count))
    return [sum(min(count, highest[gram][1]) for gram, count in own.items()) for own in counts]


def _brevity_penalty(length: int, lengths: Counter[int]) -> float:
    others = (each for each, count in lengths.items() if count > (each == length))
    closest = min(others, key=lambda each: (abs(each - length), each))
    return min(1.0, math.exp(1 - closest / length)) if length else 0
