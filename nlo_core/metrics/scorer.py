"""The scoring protocol: any system's plain text against a reference. `docs/scoring.md` states it."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from nlo_core.corpus.text import protocol_words
from nlo_core.corpus.text_arrays import words_of
from nlo_core.metrics import language_model
from nlo_core.metrics.kneser_ney import Words
from nlo_core.metrics.language_model import Route
from nlo_core.metrics.overlap import ORDERS, Hashes, among, copied_from, share, union
from nlo_core.metrics.self_bleu import self_bleu
from nlo_core.settings.key import digest

ORDER = 5

Scores = dict[str, Any]

PROTOCOL_VERSION = 3
"""Stated with every score, so that figures from different protocols are not compared."""


class Scorer:
    """Fits the reference's model once, for any number of systems."""

    def __init__(
        self,
        reference: Sequence[str],
        *,
        tokenized: bool = False,
        order: int = ORDER,
        vocab_pad: int | None = None,
        route: Route | None = None,
    ) -> None:
        self._tokenized, self._order = tokenized, order
        self._route = route or language_model.available_routes()[0]
        self._reference = self.words(reference)
        self._known = {n: union([hashes]) for n, hashes in Hashes.of(self._reference).ngrams.items()}
        # Unpadded, a model fitted on collapsed samples finds unknown words cheap, and RPPL rewards collapse.
        self._vocab_pad = len(self._known[1]) + 3 if vocab_pad is None else vocab_pad
        self._forward = self._fit(self._reference)

    def words(self, sentences: Sequence[str]) -> list[list[str]]:
        # With one string for all occurrences of a word, the lists take a fifth of the memory.
        return [[*map(sys.intern, protocol_words(sentence, tokenized=self._tokenized))] for sentence in sentences]

    def copied_from(self, training: pa.Array, wanted: np.ndarray) -> np.ndarray:
        """Find which of the sorted hashes `wanted` these sentences have."""
        return copied_from(words_of(training, tokenized=self._tokenized), wanted)

    def protocol(self, samples: int) -> dict[str, Any]:
        return {
            "version": PROTOCOL_VERSION,
            "order": self._order,
            "vocab_pad": self._vocab_pad,
            "tokenized": self._tokenized,
            "samples": samples,
            "reference_sentences": len(self._reference),
            "reference_digest": digest(sorted(map(" ".join, self._reference))),
            "route": self._route,
        }

    def fppl(self, sentences: Sequence[str]) -> float:
        """The samples' forward perplexity. It does not depend on their number, so it suits a small sample."""
        return language_model.perplexity(self._forward, self.words(sentences))

    def perplexities(self, samples: Sequence[Words]) -> dict[str, float]:
        return {
            "fppl": language_model.perplexity(self._forward, samples),
            "rppl": language_model.perplexity(self._fit(samples), self._reference),
        }

    def score(self, samples: Sequence[Words], hashes: Hashes) -> Scores:
        """Everything but copying, which needs the training text."""
        lengths = np.array([len(words) for words in samples])
        scores: Scores = self.perplexities(samples) | {
            "distinct_sentences": len(union([hashes.sentences])) / len(samples),
            "length_mean": float(lengths.mean()),
            "length_std": float(lengths.std()),
        }
        for n in ORDERS:
            ngrams = np.sort(hashes.ngrams[n])  # look-ups in order are far faster, as they stay in the cache
            scores[f"distinct_{n}grams"] = len(union([ngrams]))
            scores[f"valid_{n}grams"] = share(among(ngrams, self._known[n]))
        return scores | {f"self_bleu_{order}": value for order, value in self_bleu(samples).items()}

    def _fit(self, sentences: Sequence[Words]) -> language_model.LanguageModel:
        return language_model.fit(sentences, self._order, self._vocab_pad, self._route)
