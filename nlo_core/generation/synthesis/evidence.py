"""Is the synthetic text worth training on? It is set against cheaper ways to get as many rows, on real held-out text.

The controls add the same number of rows with the same labels: real ones repeated, and real ones with words dropped.
Each seed takes its own nine tenths of the added rows.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from nlo_core.corpus.shards import UNLABELLED, read_shard, shard_names, shard_sizes
from nlo_core.metrics.classifier import Classifier, VectorClassifier
from nlo_core.metrics.intervals import Z, wilson
from nlo_core.settings.seeds import choose, random_stream
from nlo_core.storage.location import Location

MAX_TRAINING, _MAX_ENCODED, _MAX_TEST = 50_000, 10_000, 10_000
SEEDS, _SHARE, _DROPPED = 3, 0.9, 0.15
REAL, REPEATED, DROPPED, OURS = "real", "real repeated", "real with words dropped", "both"

Row = dict[str, str]
Encode = Callable[[Sequence[str]], np.ndarray]
Predict = Callable[[Sequence[Row]], list[str]]
"""Maps training rows to the labels that a classifier fitted on them gives the test sentences."""


def labelled_rows(corpus: Location, split: str, most: int) -> list[Row]:
    """A seeded sample, read a shard at a time."""
    names = [name for name in shard_names(corpus, split) if not name.endswith(UNLABELLED)]
    sizes = shard_sizes(corpus, names)
    rows: list[Row] = []
    for name, size in zip(names, sizes, strict=True):
        chosen = choose(size, math.ceil(most * size / sum(sizes)), 0, name)
        rows += [row for row in read_shard(corpus / name, ["text", "label"]).take(chosen).to_pylist() if row["label"]]
    return rows


def gather_evidence(corpus: Location, synthetic: Sequence[Row], encode: Encode | None) -> dict[str, Any] | None:
    """Test whether the new rows help a classifier of all the labels, whichever were asked for.

    `None` if the real text has fewer than two.
    """
    real = [*labelled_rows(corpus, "train", MAX_TRAINING), *labelled_rows(corpus, "valid", MAX_TRAINING // 10)]
    return compare(real, synthetic, labelled_rows(corpus, "reference", _MAX_TEST), encode)


def compare(
    real: Sequence[Row], synthetic: Sequence[Row], test: Sequence[Row], encode: Encode | None
) -> dict[str, Any] | None:
    if not synthetic or any(len({row["label"] for row in rows}) < 2 for rows in (real, test)):
        return None
    (texts, truth), counts = _columns(test), Counter(row["label"] for row in real)
    rare = sorted(label for label, count in counts.items() if 2 * count < len(real) / len(counts))

    def by_tfidf(rows: Sequence[Row]) -> list[str]:
        return Classifier(*_columns(rows), balanced=False).predict(texts)

    found = {"TF-IDF": _measure(by_tfidf, real, synthetic, truth, rare)}
    if encode is not None:
        fewer = ([rows[at] for at in choose(len(rows), _MAX_ENCODED, 0, "encoded")] for rows in (real, synthetic))
        found["encoder"] = _measure(_by_vector(encode, texts), next(fewer), next(fewer), truth, rare)
    return {
        "test_sentences": len(test),
        "majority": max(Counter(truth).values()) / len(test),
        "seeds": SEEDS,
        "rare_labels": rare,
        "rows": found["TF-IDF"]["rows"],
        "classifiers": found,
        "verdict": _verdict(found),
    }


def _by_vector(encode: Encode, test: list[str]) -> Predict:
    known: dict[str, np.ndarray] = {}

    def vectors(texts: list[str]) -> np.ndarray:
        if new := [text for text in dict.fromkeys(texts) if text not in known]:
            known.update(zip(new, encode(new), strict=True))
        return np.stack([known[text] for text in texts])

    def predict(rows: Sequence[Row]) -> list[str]:
        texts, labels = _columns(rows)
        return VectorClassifier(vectors(texts), labels).predict(vectors(test))

    return predict


def _measure(
    predict: Predict, real: Sequence[Row], synthetic: Sequence[Row], truth: list[str], rare: list[str]
) -> dict[str, Any]:
    added = _controls(real, synthetic) | {OURS: synthetic}
    sets: dict[str, list[Sequence[Row]]] = (
        {"synthetic": [synthetic]} if len({row["label"] for row in synthetic}) > 1 else {}
    )
    sets[REAL] = [real]
    for name, rows in added.items():
        chosen = (choose(len(rows), math.ceil(_SHARE * len(rows)), seed, "evidence") for seed in range(SEEDS))
        sets[name] = [[*real, *(rows[at] for at in places)] for places in chosen]
    right = {name: np.array([predict(rows) for rows in each]) == truth for name, each in sets.items()}  # [seeds, test]
    is_rare, measured = np.isin(truth, rare), []
    for name, marks in right.items():
        row: dict[str, Any] = {
            "trained_on": name,
            "sentences": len(real) + len(added[name]) if name in added else len(sets[name][0]),
        }
        for prefix, own in (("", marks), ("rare_", marks[:, is_rare])):
            accuracy = float(own.mean()) if own.size else None
            row |= {
                f"{prefix}accuracy": accuracy,
                f"{prefix}interval": None if accuracy is None else wilson(accuracy, own.shape[1]),
            }
        measured.append(row | {"by_seed": marks.mean(1).tolist()})
    rare_gain = _gain({name: marks[:, is_rare] for name, marks in right.items()}) if is_rare.any() else None
    return {"rows": measured, "gain": _gain(right), "rare_gain": rare_gain}


def _controls(real: Sequence[Row], synthetic: Sequence[Row]) -> dict[str, Sequence[Row]]:
    rng, by_label = random_stream(0, "controls"), dict[str, list[Row]]()
    for row in real:
        by_label.setdefault(row["label"], []).append(row)
    pools = (by_label[row["label"]] for row in synthetic if row["label"] in by_label)
    repeated = [pool[rng.integers(len(pool))] for pool in pools]

    def thinned(text: str) -> str:
        return " ".join(word for word in text.split() if rng.random() >= _DROPPED) or text

    return {REPEATED: repeated, DROPPED: [row | {"text": thinned(row["text"])} for row in repeated]}


def _gain(right: dict[str, np.ndarray]) -> dict[str, Any]:
    """The gain in accuracy over the best control.

    The interval pairs the test sentences, and adds the variance between seeds.
    """
    best = max((REAL, REPEATED, DROPPED), key=lambda name: right[name].mean())
    differences = right[OURS].mean(0) - right[best].mean(0)
    between = sum(right[name].mean(1).var() / max(1, len(right[name]) - 1) for name in (OURS, best))
    # One more sentence that each side alone gets right keeps the interval open where the two always agree.
    padded = np.append(differences, [1, -1])
    gain, half = float(differences.mean()), Z * math.sqrt(padded.var() / (len(padded) - 1) + between)
    return {"over": best, "gain": gain, "interval": (gain - half, gain + half)}


def _verdict(found: dict[str, dict[str, Any]]) -> str:
    def described(name: str, gain: dict[str, Any]) -> str:
        low, high = (100 * end for end in gain["interval"])
        return f"{100 * gain['gain']:+z.1f} points for the {name} classifier ({low:+z.1f} to {high:+z.1f})"

    gains = " and ".join(described(name, own["gain"]) for name, own in found.items())
    helped = [name for name, own in found.items() if own["gain"]["interval"][0] > 0]
    if len(helped) == len(found):
        return f"This helped: {gains}, against the best control."
    if helped:
        return f"This helped the {helped[0]} classifier only: {gains}, against the best control."
    if any(own["rare_gain"] and own["rare_gain"]["interval"][0] > 0 for own in found.values()):
        return f"This helped on the rare labels, but did not help overall: {gains}, against the best control."
    return f"This did not help, as far as these test sentences can show: {gains}, against the best control."


def _columns(rows: Sequence[Row]) -> tuple[list[str], list[str]]:
    return [row["text"] for row in rows], [row["label"] for row in rows]
