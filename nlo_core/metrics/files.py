"""Scoring users' files. The reference and the training text are streamed, so they may be of any size."""

import itertools
import os
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from nlo_core.corpus.reading.source import Source
from nlo_core.errors import NloError
from nlo_core.metrics.overlap import Hashes, copy_rates
from nlo_core.metrics.scorer import Scorer, Scores

MAX_SAMPLES = 1_000_000
_THREADS = min(8, os.cpu_count() or 1)


def read_samples(source: Source, count: int | None, seed: int) -> list[str]:
    """Read all of a file's sentences, or a seeded `count` of them."""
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
    copying = copy_rates(hashes, _copied(scorer, hashes.copyable(), training)) if training else {}
    return scorer.score(words, hashes) | copying


def _copied(scorer: Scorer, wanted: np.ndarray, training: Source) -> np.ndarray:
    """Arrow and NumPy do most of this work, and let other threads run meanwhile."""
    found, batches = np.zeros(len(wanted), bool), training.arrays()
    with ThreadPoolExecutor(_THREADS) as threads:
        while some := list(itertools.islice(batches, 4 * _THREADS)):
            for copied in threads.map(partial(scorer.copied_from, wanted=wanted), some):
                found[np.searchsorted(wanted, copied)] = True
    return wanted[found]


def _reservoir(source: Source, count: int, seed: int) -> list[str]:
    """A uniform sample of at most `count` sentences, in one pass."""
    rng, kept = random.Random(seed), list[str]()
    for seen, sentence in enumerate(source.sentences(), 1):
        if seen <= count:
            kept.append(sentence)
        elif (slot := int(rng.random() * seen)) < count:
            kept[slot] = sentence
    return kept
