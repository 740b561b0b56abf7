"""A run's scores in plain words: whether the model is good, and what is wrong with it. Only its figures decide."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from nlo_core.evaluation.report.page import percent
from nlo_core.generation.strategy import DEFAULT_TEMPERATURE, Strategy

_HARD_TEXT = 100
"""Real text with an FPPL above this is too varied for a small decoder that learns from the corpus alone."""
_LONG_TEXT = 20
"""Sentences of more words than this, on average, can be fluent in every phrase and still make no sense."""
_FEW_REFERENCES = 500
"""An n-gram model of fewer sentences finds any text of common words likely."""
_BLAND, _VERY_BLAND = 0.3, 0.15
"""Shares of real text's FPPL. A sound model at the default temperature has a half or more."""
_CLEAR_LEAD = 1.1
"""The factor by which a decoder's BLEU has to beat that of looking up the nearest training sentence."""
TIE = 1.05
"""Two perplexities within this factor count as level."""
_LEAST_SIGNAL = 0.1
"""A classifier whose accuracy on real text is less than this above chance cannot judge samples."""

Row = Mapping[str, Any]
Answer = Literal["Yes", "Partly", "No"]
ANSWERS: tuple[Answer, ...] = ("Yes", "Partly", "No")
"""From the best to the worst."""
Fault = Literal["garbled", "bland", "unproven", "narrow", "copies", "vector", "labels", "gaussian", "noisy_vectors"]

_FAULTS: dict[Fault, tuple[str, str]] = {
    "garbled": ("some samples are garbled", "its samples are garbled"),
    "bland": ("its samples are rather bland", "its samples are very bland"),
    "unproven": ("these scores cannot vouch for all of it", ""),
    "narrow": ("its samples vary less than real text", "its samples vary far less than real text"),
    "copies": ("some samples are copies", "many samples are copies"),
    "vector": ("it follows its vectors only loosely", "it does not follow its vectors well enough"),
    "labels": ("it often misses the label asked for", "it mostly misses the label asked for"),
    "gaussian": ("a plain Gaussian covers the text better than its prior", "a plain Gaussian beats its prior"),
    "noisy_vectors": (
        "training vectors with noise cover the text better than its prior",
        "training vectors with noise beat its prior",
    ),
}
"""How the opening sentence puts each fault, for the answers Partly and No."""
CONTROLS: dict[Fault, str] = {"gaussian": "a Gaussian", "noisy_vectors": "training vectors with noise"}
"""The systems that a prior is judged against. Losing to one is the fault of the same name."""


class Finding(NamedTuple):
    question: str
    answer: Answer
    reason: str
    fault: Fault
    """What is wrong, unless the answer is Yes."""


def usual_row(metrics: Row) -> Row:
    """The row of the model's default decoding, or of the temperature that is nearest to the default one."""
    named = (row for row in metrics["rows"] if row["decoding"] == metrics.get("default_beam"))
    return next((row for row in named if row["system"] == "outlines"), None) or sampled_row(metrics)


def sampled_row(metrics: Row) -> Row:
    """The model's row of scores that is nearest to the default temperature."""
    sampled = [row for row in metrics["rows"] if row["system"] == "outlines" and row["decoding"].startswith("T=")]
    nearest: Row = min(sampled, key=lambda row: abs(temperature_of(row) - DEFAULT_TEMPERATURE))
    return nearest


def temperature_of(row: Row) -> float:
    return float(row["decoding"].removeprefix("T="))


def findings(metrics: Row) -> list[Finding]:
    """An answer to each question that the content of `metrics.json` has the figures for."""
    real, usual = next(row for row in metrics["rows"] if row["system"] == "real"), usual_row(metrics)
    found = [
        _fluent(usual, real, metrics["protocol"]["reference_sentences"]),
        _varied(usual, real),
        _new(usual),
        _follows(metrics),
        _labelled(metrics),
        *(_against_control(metrics, real, control) for control in CONTROLS),
    ]
    return [finding for finding in found if finding]


def faults(found: list[Finding]) -> list[Finding]:
    """The findings whose answer is not Yes, the worst first."""
    return sorted((each for each in found if each.answer != "Yes"), key=lambda each: each.answer != "No")


def summary(found: list[Finding]) -> str:
    """One sentence on whether the model is good. It names the faults that have the worst answer."""
    if not (wrong := faults(found)):
        return "This model is good: its samples are fluent, varied and new, and they follow their vectors."
    bad = wrong[0].answer == "No"
    *others, last = dict.fromkeys(_FAULTS[each.fault][bad] for each in wrong if each.answer == wrong[0].answer)
    listed = f"{', '.join(others)}, and {last}" if others else last
    return f"This model is not good yet: {listed}." if bad else f"This model is usable, but {listed}."


def _graded(value: float, yes: float, partly: float) -> Answer:
    """The answer for a figure of which less is better."""
    return "Yes" if value <= yes else "Partly" if value <= partly else "No"


def _fluent(usual: Row, real: Row, references: int) -> Finding:
    question, ratio = "Are the samples fluent?", usual["fppl"] / real["fppl"]
    reason = f"Their FPPL is {ratio:.2f} times real text's."
    if usual["decoding"].startswith("beam"):
        doubt = "Beam search is meant to be that plain, and the figure cannot show whether its sentences make sense."
        return Finding(question, "Partly", f"{reason} {doubt}", "unproven")
    if ratio < _BLAND:
        answer: Answer = "No" if ratio < _VERY_BLAND else "Partly"
        return Finding(question, answer, f"{reason} Text that is so predictable is made of stock phrases.", "bland")
    if "grammatical" in usual:
        reason = f"The demo grammar's parser accepts {percent(usual['grammatical'])} of them."
        return Finding(question, _graded(1 - usual["grammatical"], 0.15, 0.5), reason, "garbled")
    if (answer := _graded(ratio, 1.15, 2)) != "Yes":
        return Finding(question, answer, f"{reason} They surprise a model of real text.", "garbled")
    if references < _FEW_REFERENCES:
        doubt = f"But the model that measures it knows only {references} sentences, so read the samples."
        return Finding(question, "Partly", f"{reason} {doubt}", "unproven")
    if real["fppl"] > _HARD_TEXT or real["length_mean"] > _LONG_TEXT:
        doubt = "But the model that measures it sees only five words at a time, and this text is hard."
        return Finding(question, "Partly", f"{reason} {doubt}", "unproven")
    return Finding(question, "Yes", reason, "garbled")


def _varied(usual: Row, real: Row) -> Finding:
    ratio, distinct = usual["rppl"] / real["rppl"], usual["distinct_sentences"]
    repeating = 1 - distinct / real["distinct_sentences"]
    answer = max(_graded(ratio, 1.5, 2.5), _graded(repeating, 0.15, 0.5), key=ANSWERS.index)
    how = "worse than" if ratio > TIE else "better than" if ratio < 1 / TIE else "as well as"
    reason = f"They cover held-out text {how} real text does: {ratio:.2f} times its RPPL."
    reason += f" {percent(distinct)} are distinct."
    return Finding("Are they varied?", answer, reason, "narrow")


def _new(usual: Row) -> Finding:
    reason = f"{percent(usual['copy_rate'])} are copies of a training sentence."
    if "copies_redrawn" in usual:
        reason += (
            f" At first {percent(usual['copies_redrawn'])} were copies or repeats, and the model drew those again."
        )
    return Finding("Are they new?", _graded(usual["copy_rate"], 0.05, 0.25), reason, "copies")


def _follows(metrics: Row) -> Finding:
    bleu = metrics["reconstruction_bleu"]
    answer = _graded(-bleu, -20, -7)
    reason = f"Held-out sentences come back through their vectors with a BLEU of {bleu:.1f}, where 100 is exact."
    if nearest := next((row for row in metrics["decoding"] if row["method"].startswith("nearest")), None):
        lookup = nearest["bleu"]
        answer = max(answer, _graded(-bleu, -_CLEAR_LEAD * lookup, -lookup), key=ANSWERS.index)
        outcome = "does better, with" if lookup > bleu else "gives"
        reason += f" Looking up the nearest training sentence {outcome} {lookup:.1f}."
    return Finding("Do they follow their vectors?", answer, reason, "vector")


def _labelled(metrics: Row) -> Finding | None:
    """It grades the share that the samples reach of the classifier's own lead over chance."""
    rows = {row["decoding"]: row for row in metrics.get("labels", {}).get("rows", [])}
    if not (usual := rows.get(Strategy(DEFAULT_TEMPERATURE).label)):
        return None
    question, chance = "Do they follow their labels?", 1 / len(usual["labels"])
    found, real = usual["accuracy"], rows["none"]["accuracy"]
    reason = f"A classifier finds the label in {percent(found)} of them, and in {percent(real)} of real text."
    reason += f" Chance is {percent(chance)}."
    if real - chance < _LEAST_SIGNAL:
        return Finding(question, "Partly", f"{reason} So it cannot tell these labels apart.", "unproven")
    return Finding(question, _graded((real - found) / (real - chance), 0.2, 0.5), reason, "labels")


def _against_control(metrics: Row, real: Row, control: Fault) -> Finding | None:
    """It compares every decoding that both have. The answer is Yes or No only if all of them give that answer."""
    ours = {row["decoding"]: row for row in metrics["rows"] if row["system"] == "outlines"}
    theirs = (row for row in metrics["rows"] if row["system"] == control)
    if not (pairs := [(ours[row["decoding"]], row) for row in theirs if row["decoding"] in ours]):
        return None
    answers = {_compared(prior, other, real["fppl"]) for prior, other in pairs}
    reason = " ".join(
        f"With {prior['decoding']} decoding, the prior's FPPL and RPPL are {prior['fppl']:.1f} and "
        f"{prior['rppl']:.1f}, against {other['fppl']:.1f} and {other['rppl']:.1f}: {_gap(prior, other)}."
        for prior, other in pairs
    )
    answer: Answer = answers.pop() if len(answers) == 1 else "Partly"
    return Finding(f"Is the prior as good as {CONTROLS[control]}?", answer, reason, control)


def _compared(prior: Row, control: Row, real_fppl: float) -> Answer:
    """Noisier vectors can lower RPPL too, so a control wins outright only if it is no less fluent."""
    if prior["rppl"] > TIE * control["rppl"]:
        return "Partly" if control["fppl"] > TIE * prior["fppl"] else "No"
    # An FPPL below real text's is no better than real text's.
    is_less_fluent = prior["fppl"] > TIE * max(control["fppl"], real_fppl)
    return "No" if is_less_fluent and control["rppl"] <= TIE * prior["rppl"] else "Yes"


def _gap(prior: Row, control: Row) -> str:
    ratio = prior["rppl"] / control["rppl"]
    if 1 / TIE <= ratio <= TIE:
        return "the gap in RPPL is small, and counts as level"
    return f"its RPPL is {abs(ratio - 1):.0%} {'worse' if ratio > 1 else 'better'}"
