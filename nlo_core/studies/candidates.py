"""What encoding candidates again adds to reconstruction."""

import torch

from nlo_core.decoding.strategy import Strategy
from nlo_core.inversion import rank_candidates
from nlo_core.metrics.bleu import bleu
from nlo_core.seeds import derive_seed
from nlo_core.stages.stage import Summary
from nlo_core.studies.bench import SHOWN, Bench, shuffled, texts


def study_candidates(bench: Bench) -> Summary:
    """On the sentences of the report's own reconstruction BLEU."""
    count, outlines = bench.settings.candidates, bench.outlines
    originals = shuffled(texts(bench.plan, "reference", bench.settings.reconstructions))
    generator = torch.Generator().manual_seed(derive_seed(bench.seed, "tokens"))
    rankings = rank_candidates(outlines, outlines.vectors(originals), count, Strategy(), generator)
    outputs = [ranking[0] for ranking in rankings]
    return {"candidates": count, "bleu": bleu(outputs, originals), "examples": outputs[:SHOWN]}
