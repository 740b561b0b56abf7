"""A run's scores in plain words: what is good, what is not, and what to try next."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nlo_core.decoders.loading import decoder_kind
from nlo_core.encoders.kind import PretrainedKind
from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.events import Point
from nlo_core.generation.strategy import DEFAULT_TEMPERATURE

_HARD_TEXT = 100
"""Real text with an FPPL above this is too varied for a small decoder that learns from the corpus alone."""
_SMALL_CORPUS = 50_000
_FEW_REFERENCES = 500
"""An n-gram model of fewer sentences finds any text of common words likely."""
_CLEAR_LEAD = 1.1

Row = Mapping[str, Any]


class Finding(NamedTuple):
    question: str
    answer: str
    """Yes, Partly or No."""
    reason: str


def verdict(run: TrainedRun, metrics: Mapping[str, Any], decoder_curve: Sequence[Point]) -> dict[str, Any]:
    """`findings`; the `decoding` that they are for; and the `command` to try next, with `why`."""
    real = next(row for row in metrics["rows"] if row["system"] == "real")
    sampled = [row for row in metrics["rows"] if row["system"] == "outlines" and row["decoding"].startswith("T=")]
    usual = min(sampled, key=lambda row: abs(float(row["decoding"][2:]) - DEFAULT_TEMPERATURE))
    findings = {
        "fluent": _fluent(usual, real, metrics["protocol"]["reference_sentences"]),
        "varied": _varied(usual, real),
        "new": _new(usual),
        "follows": _follows(metrics),
    }
    losses = [point["valid_loss"] for point in decoder_curve if "valid_loss" in point]
    overfits = bool(losses) and losses[-1] > min(losses)
    why, command = _advice(run, {name: finding.answer for name, finding in findings.items()}, overfits)
    rows = [finding._asdict() for finding in findings.values()]
    return {"decoding": usual["decoding"], "findings": rows, "why": why, "command": command}


def _graded(value: float, yes: float, partly: float) -> str:
    """The answer for a figure of which less is better."""
    return "Yes" if value <= yes else "Partly" if value <= partly else "No"


def _fluent(usual: Row, real: Row, references: int) -> Finding:
    question = "Are the samples fluent?"
    if "grammatical" in usual:
        reason = f"The demo grammar's parser accepts {usual['grammatical']:.0%} of them."
        return Finding(question, _graded(1 - usual["grammatical"], 0.15, 0.5), reason)
    ratio = usual["fppl"] / real["fppl"]
    answer = _graded(ratio, 1.15, 2)
    reason = f"A model of real text finds them {ratio:.1f} times as surprising as real text."
    if answer == "Yes" and references < _FEW_REFERENCES:
        return Finding(question, "Partly", f"{reason} But it knows only {references} sentences, so read the samples.")
    if answer == "Yes" and real["fppl"] > _HARD_TEXT:
        return Finding(question, "Partly", f"{reason} But it sees only five words at a time, and this text is hard.")
    return Finding(question, answer, reason)


def _varied(usual: Row, real: Row) -> Finding:
    ratio, distinct = usual["rppl"] / real["rppl"], usual["distinct_sentences"]
    repeating = 1 - distinct / real["distinct_sentences"]
    answer = max(_graded(ratio, 1.5, 2.5), _graded(repeating, 0.15, 0.5), key=["Yes", "Partly", "No"].index)
    reason = f"{distinct:.0%} are distinct. They predict held-out text {ratio:.1f} times worse than real text does."
    return Finding("Are they varied?", answer, reason)


def _new(usual: Row) -> Finding:
    reason = f"{usual['copy_rate']:.1%} are copies of a training sentence."
    return Finding("Are they new?", _graded(usual["copy_rate"], 0.05, 0.25), reason)


def _follows(metrics: Mapping[str, Any]) -> Finding:
    bleu = metrics["reconstruction_bleu"]
    answer = _graded(-bleu, -20, -7)
    reason = f"Held-out sentences come back through their vectors with a BLEU of {bleu:.1f}, where 100 is exact."
    if nearest := next((row for row in metrics["decoding"] if row["method"].startswith("nearest")), None):
        reason += f" Looking up the nearest training sentence gives {nearest['bleu']:.1f}."
        answer = "Partly" if answer == "Yes" and bleu <= _CLEAR_LEAD * nearest["bleu"] else answer
    return Finding("Do they follow their vectors?", answer, reason)


def _advice(run: TrainedRun, answers: Mapping[str, str], overfits: bool) -> tuple[str, str]:
    """The first that applies. CORPUS and RUN stand for the user's own."""
    settings, sentences = run.settings, run.corpus_summary["sentences"]["train"]
    pretrained = decoder_kind(settings.decoder.name).outside_data

    def again(options: str) -> str:
        return f"nlo train CORPUS {options} --out NEW_RUN"

    if run.survey.synthetic:
        return "This corpus is synthetic, so try your own text.", "nlo train my.txt --out runs/mine"
    if settings.preset == "demo":
        return "The demo preset is only a quick look.", again("--preset cpu")
    if settings.decoder.lexical and settings.augmentation.copies and run.encoder.can_encode:
        return "Search gets vectors back to text more exactly.", "nlo decode RUN VECTORS --candidates 32"
    if answers["fluent"] != "Yes" and not pretrained and run.encoder.can_encode and sentences < _SMALL_CORPUS:
        return "A pretrained decoder knows the language already.", again("--preset pretrained")
    if answers["new"] != "Yes" or answers["varied"] != "Yes":
        return "A higher temperature gives more variety and fewer copies.", "nlo sample RUN --temperature 0.9"
    if answers["follows"] != "Yes" and not pretrained and run.encoder.can_encode:
        hub = f" --encoder {shlex.quote(settings.encoder.name)}" * isinstance(run.encoder, PretrainedKind)
        return "This preset trains the decoder to follow its vector.", again(f"--preset embeddings{hub}")
    if answers["fluent"] != "Yes" or answers["follows"] != "Yes":
        if overfits:
            more = f"nlo train CORPUS MORE_TEXT --preset {settings.preset} --out NEW_RUN"
            return "The decoder has learnt all that this much text can teach it, so give it more.", more
        longer = f"--preset {settings.preset} --set decoder.epochs={2 * settings.decoder.epochs:g}"
        return "The decoder is the limit, and gains from training for longer.", again(longer)
    sweep = f"nlo sweep CORPUS --preset {settings.preset} --space noise --out NEW_RUN"
    return "Nothing is plainly wrong. The noise radius trades fluency against control.", sweep
