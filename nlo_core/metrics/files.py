"""Scoring users' files. The reference and the training text are streamed, so they may be of any size."""

import itertools
import random
from collections.abc import Sequence

from nlo_core.corpus.reading.source import Source
from nlo_core.errors import NloError
from nlo_core.metrics.overlap import Hashes, copied_from, copy_rates, union
from nlo_core.metrics.scorer import Scorer, Scores

MAX_SAMPLES = 1_000_000
_CHUNK = 20_000


def read_samples(source: Source, count: int | None, seed: int) -> list[str]:
    """All of a file, or a seeded `count` of its sentences."""
    too_many = NloError(f"At most {MAX_SAMPLES:,} samples can be scored. Take fewer with --samples N.")
    if count is None:
        samples = list(itertools.islice(source.sentences(), MAX_SAMPLES + 1))
    elif count <= MAX_SAMPLES:
        samples = _reservoir(source, count, seed)
        if len(samples) < count:
            raise NloError(f"--samples asks for {count:,} sentences, and {source} has {len(samples):,}.")
    else:
        raise too_many
    if len(samples) > MAX_SAMPLES:
        raise too_many
    return samples


def read_reference(source: Source, cap: int) -> list[str]:
    return _reservoir(source, cap, seed=0)


def score_text(scorer: Scorer, samples: Sequence[str], training: Source | None) -> Scores:
    words = scorer.words(samples)
    hashes = Hashes.of(words)
    copying: Scores = {}
    if training:
        wanted, sentences, copied = hashes.copyable(), training.sentences(), union([])
        while chunk := list(itertools.islice(sentences, _CHUNK)):
            copied = union([copied, copied_from(scorer.words(chunk), wanted)])
        copying = copy_rates(hashes, copied)
    return scorer.score(words, hashes) | copying


def _reservoir(source: Source, count: int, seed: int) -> list[str]:
    """A uniform sample of at most `count` sentences, in one pass."""
    rng, kept = random.Random(seed), list[str]()
    for seen, sentence in enumerate(source.sentences(), 1):
        if seen <= count:
            kept.append(sentence)
        elif (slot := int(rng.random() * seen)) < count:
            kept[slot] = sentence
    return kept
