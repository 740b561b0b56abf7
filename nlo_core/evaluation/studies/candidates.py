"""What encoding candidates again adds to reconstruction."""

import torch

from nlo_core.corpus.shards import sample_texts
from nlo_core.evaluation.context import SHOWN, EvaluationContext, shuffled
from nlo_core.generation.inversion import rank_candidates
from nlo_core.generation.strategy import Strategy
from nlo_core.metrics.bleu import bleu
from nlo_core.settings.seeds import derive_seed
from nlo_core.training.component import Summary


def study_candidates(context: EvaluationContext) -> Summary:
    """On the sentences of the report's own reconstruction BLEU."""
    count, outlines = context.settings.candidates, context.outlines
    originals = shuffled(sample_texts(context.run.corpus, "reference", context.settings.reconstructions))
    generator = torch.Generator().manual_seed(derive_seed(context.seed, "tokens"))
    rankings = rank_candidates(outlines, outlines.vectors(originals), count, Strategy(), generator)
    outputs = [ranking[0] for ranking in rankings]
    return {"candidates": count, "bleu": bleu(outputs, originals), "examples": outputs[:SHOWN]}
