"""Text classifiers: logistic regression over TF-IDF, or over an encoder's vectors."""

import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from nlo_core.corpus.text import protocol_words

_INVERSE_PENALTY, _MAX_ITERATIONS, _MAX_TERMS = 10, 200, 200_000


class VectorClassifier:
    """A logistic regression over vectors. It can be pickled, and sent to a worker."""

    def __init__(self, vectors: np.ndarray, labels: Sequence[str], *, balanced: bool = False) -> None:
        """With `balanced`, every label weighs the same, so a common one is not favoured."""
        self._centre = vectors.mean(0)
        self._model = _fit(self._features(vectors), labels, balanced)

    def predict(self, vectors: np.ndarray) -> list[str]:
        return list(self._model.predict(self._features(vectors)).tolist())

    def margins(self, vectors: np.ndarray, labels: Sequence[str]) -> np.ndarray:
        return _margins(self._model, self._features(vectors), labels)

    def _features(self, vectors: np.ndarray) -> np.ndarray:
        centred = vectors - self._centre
        return np.asarray(centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(min=1e-12))


class Classifier:
    """A logistic regression over the TF-IDF of words and pairs of words."""

    def __init__(self, sentences: Sequence[str], labels: Sequence[str], *, balanced: bool = True) -> None:
        from sklearn.feature_extraction.text import TfidfVectorizer

        self.labels, self.sentences = sorted(set(labels)), len(sentences)
        self._terms = TfidfVectorizer(analyzer=_terms, sublinear_tf=True, max_features=_MAX_TERMS, dtype=np.float32)
        self._model = _fit(self._terms.fit_transform(sentences), labels, balanced)

    def predict(self, sentences: Sequence[str]) -> list[str]:
        return list(self._model.predict(self._terms.transform(sentences)).tolist())

    def margins(self, sentences: Sequence[str], labels: Sequence[str]) -> np.ndarray:
        return _margins(self._model, self._terms.transform(sentences), labels)


def _terms(sentence: str) -> list[str]:
    words = protocol_words(sentence)
    words = [word for word in words if any(map(str.isalnum, word))] or words
    return words + [" ".join(pair) for pair in itertools.pairwise(words)]


def _fit(features: Any, labels: Sequence[str], balanced: bool) -> Any:
    from sklearn.linear_model import LogisticRegression

    # With many terms and labels, Newton's method reaches the same optimum three times as soon as the default L-BFGS.
    model = LogisticRegression(
        C=_INVERSE_PENALTY, solver="newton-cg", max_iter=_MAX_ITERATIONS, class_weight="balanced" if balanced else None
    )
    with warnings.catch_warnings(action="ignore"):  # of a last fraction of convergence, and of labels with few rows
        return model.fit(features, labels)


def _margins(model: Any, features: Any, labels: Sequence[str]) -> np.ndarray:
    """The log of how much likelier each row's own label is than the likeliest other one."""
    scores, own = model.predict_log_proba(features), np.asarray(labels)[:, None] == model.classes_
    return np.asarray(np.where(own, scores, -np.inf).max(1) - np.where(own, -np.inf, scores).max(1))
