"""MAUVE for some rows of a finished run's report, from a few of their stored samples. It prints JSON.

The setting `evaluation.mauve` featurises 2,000 samples of every row of the report, which takes hours on a slow CPU.
"""

import argparse
import json

import torch

from nlo_core.corpus.shards import read_shard, sample_texts
from nlo_core.evaluation.scores import samples_file
from nlo_core.metrics.mauve import MauveScorer
from nlo_core.networks.featuriser import Featuriser
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.row_mauve", description=__doc__)
    parser.add_argument("run")
    parser.add_argument("rows", nargs="+", metavar="SYSTEM/DECODING")
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--featuriser", default="distilbert/distilgpt2")
    options = parser.parse_args()
    plan = RunFolder(Location.parse(options.run)).plan({})
    reference = sample_texts(plan.trained_run().shards_of("reference"), "reference", options.samples)
    scorer = MauveScorer(reference, Featuriser(options.featuriser, torch.device("cpu")))
    files = (plan.stages["evaluation"].folder / "samples" / samples_file(*row.split("/")) for row in options.rows)
    scores = (scorer.score(read_shard(file)["text"].to_pylist()) for file in files)
    print(json.dumps(dict(zip(options.rows, scores, strict=True))))


if __name__ == "__main__":
    main()
