"""How many of a model's default samples have an invented word, copy the corpus, repeat another sample, or loop.

    python -m benchmarks.sample_faults RUN

A word is invented if the run's training text lacks it, which is stricter than allowing a dictionary's words too.
"""

import sys
from statistics import fmean

from nlo_core import OutlineModel
from nlo_core.corpus.shards import sample_texts
from nlo_core.corpus.text import protocol_words, wording
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location

SAMPLES = 500


def main(run: str) -> None:
    training = sample_texts(RunFolder(Location.parse(run)).plan({}).corpus.folder, "train", 10**6)
    known, copies = {word for text in training for word in protocol_words(text)}, set(map(wording, training))
    samples = OutlineModel.load(run).sample(SAMPLES, seed=0)
    words = [protocol_words(text) for text in samples]
    grams = [[tuple(each[at : at + 4]) for at in range(len(each) - 3)] for each in words]
    invented = fmean(any(word.isalpha() and word not in known for word in each) for each in words)
    print(
        f"Of {SAMPLES} samples, {invented:.1%} have a word that the corpus lacks, "
        f"{fmean(wording(text) in copies for text in samples):.1%} copy a training sentence, "
        f"{1 - len(set(map(wording, samples))) / SAMPLES:.1%} repeat another sample, and "
        f"{fmean(len(set(each)) < len(each) for each in grams):.1%} have a 4-gram twice. The first three:\n"
    )
    print(*(f"    {sample}" for sample in samples[:3]), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
