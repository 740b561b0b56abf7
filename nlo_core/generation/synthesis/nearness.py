"""How near synthetic rows come to the training rows, beside how near real rows come that were not trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nlo_core.corpus.shards import sample_texts
from nlo_core.corpus.text import protocol_words
from nlo_core.settings.seeds import choose
from nlo_core.storage.location import Location

NEAR = 0.9
"""A row with this similarity to a training row differs from it by a word or two at most."""
_QUERIES, _MOST_TRAINING, _QUERIES_AT_ONCE = 2000, 100_000, 100


def nearness(corpus: Location, synthetic: Sequence[str]) -> dict[str, Any] | None:
    """For each kind of row, its median similarity to the nearest training row, and the share that is `NEAR` one.

    The similarity is the cosine of TF-IDF vectors of words and pairs of words, so it measures wording and not meaning.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer

    if not synthetic:
        return None
    training = sample_texts(corpus, "train", _MOST_TRAINING)
    queries = {
        "synthetic": [synthetic[row] for row in choose(len(synthetic), _QUERIES, 0, "nearness")],
        "held_out": sample_texts(corpus, "reference", _QUERIES),
    }
    # The queries are fitted too, or a word that the training rows lack would not count as a difference.
    vectoriser = TfidfVectorizer(tokenizer=protocol_words, token_pattern=None, ngram_range=(1, 2), dtype=np.float32)
    vectors = vectoriser.fit_transform([*training, *queries["synthetic"], *queries["held_out"]])
    known = vectors[: len(training)].T.tocsr()
    starts = range(len(training), vectors.shape[0], _QUERIES_AT_ONCE)
    nearest = np.concatenate([(vectors[at : at + _QUERIES_AT_ONCE] @ known).max(1).toarray().ravel() for at in starts])
    return {"training_rows": len(training)} | {
        name: {"median": float(np.median(own)), "near": float((own >= NEAR).mean())}
        for name, own in zip(queries, np.split(nearest, [len(queries["synthetic"])]), strict=True)
    }
