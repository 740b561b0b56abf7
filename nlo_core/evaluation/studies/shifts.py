"""Shifting a sentence toward another label: how often does the label flip, and how much of the sentence is kept?"""

from collections import Counter
from statistics import fmean

from nlo_core.corpus.text import protocol_words
from nlo_core.evaluation.context import EvaluationContext
from nlo_core.events import Summary
from nlo_core.generation.paraphrasing import Variation, paraphrase
from nlo_core.metrics.bleu import bleu

_SHIFTS = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0)


def study_shifts(context: EvaluationContext) -> Summary | None:
    """Validation sentences that the classifier labels rightly, each sent toward the next label in turn."""
    labels = context.outlines.prior.controls.labels
    if context.classifier is None:
        return None
    rows = context.rows("valid", context.settings.shifts)
    found = context.classifier.predict([row["text"] for row in rows])
    rows = [row for row, label in zip(rows, found, strict=True) if label == row["label"] and label in labels]
    if not rows:
        return None
    originals, wanted = [row["text"] for row in rows], [labels[labels.index(row["label"]) - 1] for row in rows]
    measured, shown = [], context.rows_to_show(originals)
    for shift in _SHIFTS:
        outputs = list(originals)
        for label in sorted(set(wanted)):
            places = [place for place, each in enumerate(wanted) if each == label]
            variation = Variation(1, 0, label, shift)
            variants = paraphrase(context.outlines, [originals[place] for place in places], variation, context.seed)
            for place, own in zip(places, variants, strict=True):
                outputs[place] = own[0] if own else originals[place]
        measured.append(
            {
                "shift": shift,
                "flips": fmean(map(str.__eq__, context.classifier.predict(outputs), wanted)),
                "words_kept": fmean(map(_kept, originals, outputs)),
                "bleu": bleu(outputs, originals),
                "fppl": context.scorer.fppl(outputs),
                "examples": context.outputs_to_show(outputs, shown),
            }
        )
    return {"sentences": len(rows), "originals": [originals[at] for at in shown], "rows": measured}


def _kept(original: str, output: str) -> float:
    words = Counter(protocol_words(original))
    return (words & Counter(protocol_words(output))).total() / max(1, words.total())
