"""An audit's figures and its verdict, from what the search recovered."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from nlo_core.evaluation.audit.sample import AuditSample
from nlo_core.metrics.recovery import DETAILS, details_recovered, recovery, word_f1
from nlo_core.search.defences import Binary, Defence, Int8, Noise, Truncation
from nlo_core.search.geometry import unit
from nlo_core.search.search import Recovered

Findings = dict[str, Any]

MEASURES = {
    "exact": "sentences",
    "word_f1": "words (F1)",
    "names": "names",
    "numbers": "numbers",
    "addresses": "addresses",
}
DECODED, CONTROL, NEAREST = "decoded", "given the wrong vectors", "nearest training sentence"
LIMIT = "These figures are a lower bound: a larger --budget recovers more."
NEIGHBOURS = 10
_NOISE_LENGTHS = (0.2, 0.5, 1.0, 2.0)
"""The lengths of the noise that is added to a vector of length 1. Each dimension gets this over sqrt(width)."""
_EXAMPLES = 10
_MOST_WORDS = (8, 16, 32, 64)
"""The upper ends of the ranges of length that the figures are given for. The last range has no end."""
_GIVES_AWAY = 0.7
"""From this word F1 on, vectors give their text away. Below it, the search counts as weak."""


def defences_for(width: int) -> list[Defence]:
    noises = [Noise(float(f"{length / width**0.5:.2g}")) for length in _NOISE_LENGTHS]
    return [*noises, Int8(), Binary(), *(Truncation(width // part) for part in (2, 6) if width >= part)]


def retrieval_kept(pool: np.ndarray, defence: Defence, seed: int) -> float | None:
    """The share of each vector's ten nearest neighbours that are still so once the defence is applied to all."""
    if len(pool) <= 2 * NEIGHBOURS:
        return None

    def neighbours(vectors: np.ndarray) -> np.ndarray:
        cosines = unit(vectors) @ unit(vectors).T
        np.fill_diagonal(cosines, -np.inf)
        return np.argsort(-cosines, axis=1, kind="stable")[:, :NEIGHBOURS]

    before, after = neighbours(pool), neighbours(defence.apply(pool, seed))
    return float((before[:, :, None] == after[:, None, :]).any(2).mean())


def findings(sample: AuditSample, found: Sequence[Recovered], nearest: Sequence[str] | None) -> Findings:
    """The control scores each text against the next sentence, as if the search had been given that one's neighbour."""
    outputs, sentences = [each.text for each in found], sample.sentences
    methods = {DECODED: outputs} | ({NEAREST: list(nearest)} if nearest else {})
    methods |= {CONTROL: outputs[1:] + outputs[:1]} if len(outputs) > 1 else {}
    rows = [{"method": name} | recovery(texts, sentences) for name, texts in methods.items()]
    lengths, poor = by_length(outputs, sentences), sum(each.poor for each in found) / len(found)
    return {
        "verdict": _verdict(rows[0], rows[-1] if CONTROL in methods else None, poor) + _weakness(lengths),
        "sentences": len(sentences),
        "of": sample.total,
        "stored_as": sample.defence.name,
        "rows": rows,
        "lengths": lengths,
        "note": LIMIT,
    }


def by_length(outputs: Sequence[str], sentences: Sequence[str]) -> list[Findings]:
    """What was recovered of the sentences in each range of length, for the ranges that have any."""
    ranges = np.searchsorted(_MOST_WORDS, [len(sentence.split()) for sentence in sentences])
    names = [f"{low + 1} to {high}" for low, high in pairwise([0, *_MOST_WORDS])] + [f"over {_MOST_WORDS[-1]}"]
    rows = []
    for number, name in enumerate(names):
        if places := np.flatnonzero(ranges == number).tolist():
            measured = recovery([outputs[at] for at in places], [sentences[at] for at in places])
            rows.append({"words": name, "sentences": len(places)} | measured)
    return rows


def _weakness(lengths: Sequence[Findings]) -> str:
    """A sentence for the verdict on the lengths at which little came back, if there are any."""
    if not (weak := [row["words"] for row in lengths if row["word_f1"] < _GIVES_AWAY]):
        return ""
    return (
        f" The search is weak on texts of {', '.join(weak)} words. That is a limit of this search, and no sign that "
        "their vectors are safe."
    )


def defence_row(sample: AuditSample, defence: Defence, found: Sequence[Recovered], seed: int) -> Findings:
    measured = recovery([each.text for each in found], sample.sentences)
    return {"defence": defence.name, "retrieval": retrieval_kept(sample.pool, defence, seed)} | measured


def examples(sample: AuditSample, found: Sequence[Recovered]) -> dict[str, list[Findings]]:
    """The first sentences of the sample, and those that gave away the most details."""
    rows = [
        {
            "original": original,
            "recovered": each.text,
            "similarity": each.similarity,
            "details": sum(sum(details_recovered(each.text, original, kind)) for kind in DETAILS),
            "word_f1": word_f1(each.text, original),
        }
        for original, each in zip(sample.sentences, found, strict=True)
    ]
    worst = sorted(rows, key=lambda row: (row["details"], row["word_f1"], len(str(row["original"]))), reverse=True)
    return {"unpicked": rows[:_EXAMPLES], "worst": worst[:_EXAMPLES]}


def _verdict(decoded: Findings, control: Findings | None, poor: float) -> str:
    shares = f"{decoded['exact']:.0%} of the sentences came back exactly, with a word F1 of {decoded['word_f1']:.0%}"
    shares += "" if decoded["names"] is None else f" and {decoded['names']:.0%} of the names"
    if decoded["word_f1"] >= _GIVES_AWAY:
        return f"These vectors give their text away: {shares}. Protect them as you would the text."
    if control is None or decoded["intervals"]["word_f1"][0] > control["word_f1"]:
        return f"These vectors give part of their text away: {shares}."
    cause = " Most matches were poor, as they are for long texts." * (poor > 0.5)
    return f"This search did no better than with the wrong vectors: {shares}.{cause}"
