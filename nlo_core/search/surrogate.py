"""A Gaussian process that predicts the vector of a text from the texts that one search has already encoded.

A text is a bag of features: its tokens, pairs and triples of them, and their places. Each feature adds an unknown
vector. A token's is expected to be its measured effect, and any other's to be zero. An encoder call returns hundreds of
numbers, so even an edit that failed shows which of its features point towards the target.
"""

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from nlo_core.search.ngrams import Joined, KeyIndex, ngram_keys

_TOKEN, _BIGRAM, _TRIGRAM, _ORDER = range(4)
_TOKEN_DEVIATION = 1.0
"""The prior standard deviation of a typical token's vector. Each token's is in proportion to its measured effect."""
_BIGRAM_DEVIATION = 0.42
_TRIGRAM_DEVIATION = 0.4
_ORDER_DEVIATIONS = (0.48, 0.35, 0.26, 0.21, 0.18)
"""That one token comes before another is a single feature, which counts less the more steps lie between them."""
_NOISE = 0.09
"""The variance of what no feature explains. These all minimised the error of predictions in recorded searches."""
_CONSTANT = 30.0
"""The variance of the vector that all texts share. It is large, so that the data decide that vector."""


def sum_rows(table: np.ndarray, rows: np.ndarray, starts: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """For each run of `rows` that begins at one of `starts`, the weighted sum of those rows of `table`."""
    indices, matrix, offsets = map(torch.from_numpy, (rows, table, starts))
    scales = None if weights is None else torch.from_numpy(weights)
    return embedding_bag(indices, matrix, offsets, mode="sum", per_sample_weights=scales).numpy()


class Surrogate:
    def __init__(self, effects: np.ndarray, sizes: np.ndarray, texts: Joined, vectors: np.ndarray) -> None:
        """Fits `vectors` (texts, width), which are those of `texts`, whitened and of length 1.

        `effects` is (tokens + 1, width), and `sizes` (tokens + 1,) is the length of each beside a typical one.
        """
        self._effects = effects
        self._sizes = sizes
        keys, values = self._features(texts)
        distinct, columns = np.unique(keys, return_inverse=True)
        self._index = KeyIndex(distinct)
        # (features + 1, texts). The last row stays zero, and stands for any feature that no text has.
        self._design = np.zeros((len(distinct) + 1, len(vectors)), np.float32)
        np.add.at(self._design.ravel(), (columns * len(vectors) + texts.rows[:, None]).ravel(), values.ravel())
        kernel = sum_rows(self._design, columns.ravel(), texts.starts * keys.shape[1], values.ravel())

        expected = sum_rows(effects, texts.tokens, texts.starts)
        centred = expected - expected.mean(0)
        self._scale = (np.vdot(centred, vectors) + 1e-3) / (np.vdot(centred, centred) + 1e-3)
        unexplained = vectors - self._scale * expected
        self._mean = unexplained.mean(0)
        from scipy.linalg import cho_factor, cho_solve  # which sampling should not wait for

        factor = cho_factor(kernel + _CONSTANT + _NOISE * np.eye(len(kernel), dtype=np.float32), check_finite=False)
        self._weights = np.ascontiguousarray(cho_solve(factor, unexplained - self._mean, check_finite=False))
        self._mean += _CONSTANT * self._weights.sum(0)

    def predict(self, texts: Joined) -> np.ndarray:
        """(texts, width): the expected vectors, not scaled to length 1."""
        keys, values = self._features(texts)
        kernel = sum_rows(self._design, self._index.find(keys.ravel()), texts.starts * keys.shape[1], values.ravel())
        return self._mean + kernel @ self._weights + self._scale * sum_rows(self._effects, texts.tokens, texts.starts)

    def token_vectors(self, tokens: np.ndarray) -> np.ndarray:
        """(tokens, width): what each token is expected to add to a text's vector, wherever it stands."""
        vectors = self._scale * self._effects[tokens]
        rows = self._index.find(ngram_keys(_TOKEN, tokens))
        seen = rows < len(self._design) - 1
        vectors[seen] += _TOKEN_DEVIATION * self._sizes[tokens[seen], None] * (self._design[rows[seen]] @ self._weights)
        return vectors

    def along(self, direction: np.ndarray) -> np.ndarray:
        """(features + 1,): the dot product of `direction` with each feature's weights, for `link_gains`."""
        return self._design @ (self._weights @ direction)

    def link_gains(self, along: np.ndarray, previous: np.ndarray, following: np.ndarray) -> np.ndarray:
        """How far each pair of adjacent tokens is expected to move a text's vector along a direction."""
        bigrams = along[self._index.find(ngram_keys(_BIGRAM, previous, following))]
        orders = along[self._index.find(ngram_keys(_ORDER, previous, following))]
        return _BIGRAM_DEVIATION * bigrams + (_ORDER_DEVIATIONS[0] - _ORDER_DEVIATIONS[2]) * orders

    def _features(self, texts: Joined) -> tuple[np.ndarray, np.ndarray]:
        """The keys of the features that end at each token, and their values. Both are (tokens, kinds)."""
        tokens, places = texts.tokens, texts.places
        earlier = [texts.before(1 + steps) for steps in range(len(_ORDER_DEVIATIONS))]
        features = [
            (ngram_keys(_TOKEN, tokens), _TOKEN_DEVIATION * self._sizes[tokens]),
            (ngram_keys(_BIGRAM, earlier[0], tokens), _BIGRAM_DEVIATION * (places > 0)),
            (ngram_keys(_TRIGRAM, earlier[1], earlier[0], tokens), _TRIGRAM_DEVIATION * (places > 1)),
            *(
                (ngram_keys(_ORDER, earlier[steps], tokens), deviation * (places > steps))
                for steps, deviation in enumerate(_ORDER_DEVIATIONS)
            ),
        ]
        keys, values = zip(*features, strict=True)
        return np.stack(keys, 1), np.stack(values, 1, dtype=np.float32)
