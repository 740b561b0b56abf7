"""Meaning kept against words changed, for paraphrases at each distance, under an encoder that is not the model's.

python -m benchmarks.paraphrase RUN SENTENCES JUDGE
"""

import sys
from statistics import fmean

import torch

from benchmarks.tables.markdown import table
from nlo_core import OutlineModel
from nlo_core.corpus.reading.source import Source
from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.metrics.moments import cosines
from nlo_core.metrics.recovery import word_f1
from nlo_core.settings.seeds import choose

SENTENCES, VARIANTS = 100, 2


def main(run: str, file: str, judge_name: str) -> None:
    model, judge = OutlineModel.load(run), HubEncoder.named(judge_name, torch.device("cpu"))
    every = list(Source(file).sentences())
    sentences = [every[row] for row in choose(len(every), SENTENCES, 0, "paraphrase")]
    vectors = judge.encode(sentences)
    rows = []
    for distance, floor in ((0.3, None), (0.7, None), (0.7, 0.85)):
        found = model.paraphrase(sentences, VARIANTS, distance=distance, min_similarity=floor, seed=0)
        pairs = [(row, variant) for row, variants in enumerate(found) for variant in variants]
        changed = fmean(1 - word_f1(sentences[row], variant) for row, variant in pairs)
        kept = cosines(vectors[[row for row, _ in pairs]], judge.encode([variant for _, variant in pairs])).mean()
        share = len(pairs) / VARIANTS / len(sentences)
        rows.append([distance, floor and f"{floor}", f"{share:.0%}", f"{changed:.0%}", f"{kept:.2f}"])
    print(table(["`--distance`", "`--min-similarity`", "variants found", "words changed", "cosine"], rows, 0))
    print(f"\nUnrelated questions have a cosine of {cosines(vectors, vectors[::-1]).mean():.2f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
