"""MAUVE (Pillutla et al. 2021): how alike two sets of texts are to a language model, from 0 to 1."""

import warnings
from collections.abc import Callable, Sequence

import numpy as np

from nlo_core.settings.seeds import choose

MOST_TEXTS = 2000
"""How many texts of each side are compared, at most. The score depends on their number."""
# These are the authors' defaults.
_TEXTS_A_CLUSTER, _VARIANCE_KEPT, _RESTARTS, _MIXTURES, _SCALING = 10, 0.9, 5, 25, 5


class MauveScorer:
    """Featurises the reference once, for any number of systems."""

    def __init__(self, reference: Sequence[str], featuriser: Callable[[Sequence[str]], np.ndarray]) -> None:
        self._featuriser = featuriser
        self._real = featuriser(_some(reference, MOST_TEXTS))

    def score(self, samples: Sequence[str]) -> float:
        """Both sides are cut to a seeded sample of the same size."""
        count = min(len(samples), len(self._real))
        return mauve(self._real[choose(len(self._real), count, 0, "mauve")], self._featuriser(_some(samples, count)))


def _some(texts: Sequence[str], count: int) -> list[str]:
    return [texts[row] for row in choose(len(texts), count, 0, "mauve")]


def mauve(real: np.ndarray, generated: np.ndarray) -> float:
    """The score of two sets of features: they are clustered together, and their shares of the clusters compared."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    features = normalize(np.vstack([real, generated]))
    clusters = max(2, round(min(len(real), len(generated)) / _TEXTS_A_CLUSTER))
    with warnings.catch_warnings(action="ignore"):  # of collapsed samples, which have few distinct points
        reduced = PCA(_VARIANCE_KEPT, svd_solver="full").fit_transform(features)
        labels = KMeans(clusters, init="random", n_init=_RESTARTS, random_state=0).fit_predict(reduced)
    return frontier_area(*(np.bincount(own, minlength=clusters) / len(own) for own in np.split(labels, [len(real)])))


def frontier_area(p: np.ndarray, q: np.ndarray) -> float:
    """The area under the curve (exp(-c KL(q, r)), exp(-c KL(p, r))), as the mixture r goes from p to q."""
    from scipy.special import rel_entr  # which sampling should not wait for

    weights = np.linspace(1 - 1e-6, 1e-6, _MIXTURES)[:, None]
    mixtures = weights * p + (1 - weights) * q
    x, y = (np.exp(-_SCALING * rel_entr(own, mixtures).sum(1)) for own in (q, p))
    return float(np.trapezoid([1, *y, 0], [0, *x, 1]))
