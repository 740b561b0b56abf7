"""How closely held-out sentences come back from their vectors, beside the nearest training sentence.

python -m benchmarks.decoding RUN SENTENCES
"""

import sys
import time
from statistics import fmean

from benchmarks.tables.markdown import percent, table
from nlo_core import OutlineModel
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.text import identity
from nlo_core.metrics.bleu import bleu
from nlo_core.metrics.moments import cosines
from nlo_core.settings.seeds import choose

SENTENCES = 1000


def main(run: str, file: str) -> None:
    model, every = OutlineModel.load(run), list(Source(file).sentences())
    sentences = [every[row] for row in choose(len(every), SENTENCES, 0, "decoding")]
    vectors = model.encode(sentences)

    def scores(outputs: list[str]) -> list[object]:
        exact = fmean(identity(output) == identity(text) for output, text in zip(outputs, sentences, strict=True))
        return [bleu(outputs, sentences), f"{cosines(vectors, model.encode(outputs)).mean():.3f}", percent(exact)]

    rows = [["the nearest training sentence", *scores([row["nearest"] for row in model.recover(vectors)]), None]]
    for name, candidates in (("greedy", 1), ("`--candidates 32`", 32)):
        began = time.process_time()
        outputs = model.decode(vectors, candidates=candidates, seed=0)
        rate = round(len(vectors) / (time.process_time() - began))
        rows.append([name, *scores(outputs), rate])
    print(table(["method", "BLEU-4", "cosine", "exact", "vectors a second"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
