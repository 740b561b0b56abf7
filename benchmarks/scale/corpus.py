"""A generated corpus in BookCorpus's form: two large files of lower-cased, tokenised sentences, one a line."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_WORDS, _AT_ONCE = 300_000, 100_000
_SYLLABLES = [first + vowel for first in "bdfghklmnprstvwz" for vowel in "aeiou"]


def write_corpus(folder: Path, sentences: int) -> Path:
    """Words follow Zipf's law, and sentences have 13 on average. They mean nothing."""
    rng = np.random.default_rng(0)
    words = pa.array([_spelt(rank) for rank in range(_WORDS)])
    shares = np.cumsum(1 / np.arange(3, _WORDS + 3) ** 1.2)
    folder.mkdir(parents=True)
    for start in range(0, sentences, _AT_ONCE):
        lengths = np.ceil(rng.lognormal(2.25, 0.65, min(_AT_ONCE, sentences - start))).astype(np.int32)
        drawn = words.take(np.searchsorted(shares, shares[-1] * rng.random(lengths.sum())))
        lines = pc.binary_join(pa.ListArray.from_arrays(np.append(0, lengths.cumsum()), drawn), " ")
        with (folder / f"books_large_p{1 + 2 * start // sentences}.txt").open("a", encoding="utf-8") as file:
            file.write(" .\n".join([*lines.to_pylist(), ""]))
    return folder


def _spelt(rank: int) -> str:
    more, own = divmod(rank, len(_SYLLABLES))
    return _SYLLABLES[own] + (_spelt(more) if more else "n")
