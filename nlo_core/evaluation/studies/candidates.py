"""What encoding candidates again adds to reconstruction."""

from nlo_core.evaluation.context import EvaluationContext
from nlo_core.evaluation.reconstruction import HeldOut
from nlo_core.events import Summary
from nlo_core.generation.recovery import DecoderGuesser
from nlo_core.generation.strategy import Strategy


def study_candidates(context: EvaluationContext) -> Summary:
    """Score decoding with a search, on the sentences of the report's own reconstruction BLEU."""
    count, outlines = context.settings.candidates, context.outlines
    held_out = HeldOut.of(context.run, "reference", outlines.encoder)
    guesser = DecoderGuesser(outlines, count, Strategy(), context.seed)
    outputs = [ranking[0] for ranking in guesser.rank(held_out.vectors)]
    examples = context.outputs_to_show(outputs, context.rows_to_show(held_out.texts))
    return held_out.compare(outputs, outlines.encoder) | {"candidates": count, "examples": examples}
