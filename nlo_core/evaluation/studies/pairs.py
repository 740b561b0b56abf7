"""The paper's Tables 8 and 9: does a sentence written for a given one stand in the asked relation to it?"""

from statistics import fmean

from nlo_core.corpus.shards import sample_texts
from nlo_core.corpus.text import identity
from nlo_core.evaluation.context import EvaluationContext
from nlo_core.evaluation.trained_run import TrainedRun
from nlo_core.events import Summary
from nlo_core.generation.strategy import Strategy
from nlo_core.metrics import nli
from nlo_core.metrics.intervals import wilson
from nlo_core.metrics.scorer import Scorer
from nlo_core.networks.conditions import Steering
from nlo_core.settings.seeds import random_stream


def pair_systems(run: TrainedRun) -> list[str]:
    wrong = ["wrong_label"] if run.survey.labelled and len(run.corpus_summary["labels"]) > 1 else []
    return ["real", "outlines", *(name for name, kind in run.baselines.items() if kind.needs_given), "shuffled", *wrong]


def study_pairs(system: str, context: EvaluationContext) -> Summary:
    """Every system is judged on the same held-out pairs, against their true labels."""
    known, pairs = context.outlines.prior.controls.labels, context.rows("reference", context.settings.pairs)
    pairs = [pair for pair in pairs if not known or pair["label"] in known]
    givens, labels = [pair["given"] for pair in pairs], [pair["label"] for pair in pairs]
    strategy, decoding = Strategy(beam=context.settings.beam), "none"
    if system in ("real", "shuffled"):  # the pairs are in random order
        written = [pairs[row - (system == "shuffled")]["text"] for row in range(len(pairs))]
    else:
        asked, decoding = labels if known else [], strategy.label
        if system == "wrong_label":
            shifts = random_stream(context.seed, "wrong").integers(1, len(known), len(pairs))
            asked = [known[(known.index(label) + by) % len(known)] for label, by in zip(labels, shifts, strict=True)]
        writer = context.system("outlines" if system == "wrong_label" else system)
        written = writer.sample(len(pairs), strategy, context.seed, Steering(asked, givens))
    answers = [pair["text"] for pair in pairs]
    # The shuffled system writes the pair before's answer. Every system shows the same pairs.
    shown = context.rows_to_show(givens, answers, answers[-1:] + answers[:-1])
    row = {
        "system": system,
        "decoding": decoding,
        "pairs": len(pairs),
        "fppl": _fppl(written, answers, context),
        "distinct_sentences": len(set(map(identity, written))) / len(written),
        "echoes": fmean(identity(text) == identity(given) for text, given in zip(written, givens, strict=True)),
        "examples": [pairs[at] | {"text": written[at]} for at in shown],
    }
    if context.judges.pairs is None:
        return row
    with context.judges.pairs.as_local_folder() as judge:
        verdicts = list(zip(labels, nli.judge(judge, written, givens, context.device), strict=True))
    accuracy = fmean(label == found for label, found in verdicts)
    each = {own: fmean(found == own for label, found in verdicts if label == own) for own in sorted(set(labels))}
    return row | {"accuracy": accuracy, "interval": wilson(accuracy, len(pairs)), "labels": each}


def _fppl(written: list[str], answers: list[str], context: EvaluationContext) -> float | None:
    """FPPL under a model of the held-out text without the real answers, which would otherwise score near 1."""
    held_out = [
        text
        for split in ("reference", "valid")
        for text in sample_texts(context.run.shards_of(split), split, context.settings.max_reference)
    ]
    known = set(map(identity, answers))
    others = [text for text in held_out if identity(text) not in known]
    return Scorer(others).fppl(written) if others else None
