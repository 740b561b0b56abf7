"""A user's script, with Ray's own calls around nlo's three programs. It writes what it finds to facts.json.

It imports Ray before nlo and never calls `ray.init`, so nlo's private Ray has to start although Ray is imported.
"""

import json
import sys
import warnings
from pathlib import Path

import ray.data
import ray.train
from ray import tune
from ray.tune.schedulers import MedianStoppingRule
from ray.tune.search.optuna import OptunaSearch

from nlo_core import NloError
from nlo_core.pipeline import encoding
from ray_jobs import encode, sweep, train


def refusal(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except NloError as error:
        return str(error)


def encoding_facts(corpus, trained):
    encoding.SHARD_ROWS = 300
    from_files = encode(corpus, run=trained, out="from-files")  # which starts Ray
    rows = [{"id": number, "body": line} for number, line in enumerate([*corpus.read_text().splitlines(), None])]
    dataset = ray.data.from_items(rows, override_num_blocks=5)
    lazy = encode(dataset, run=trained, column="body").materialize()
    encode(dataset, run=trained, column="body", out="vectors")
    Path("vectors/part-000001.parquet").unlink()
    kept = Path("vectors/part-000000.parquet").stat().st_mtime_ns
    resumed = encode(dataset, run=trained, column="body", out="vectors")
    return {
        "from_files": from_files.count(),
        "lazy": lazy.take_all(),
        "stats": lazy.stats(),
        "resumed": resumed.take_all(),
        "kept": kept == Path("vectors/part-000000.parquet").stat().st_mtime_ns,
        "no_column": refusal(encode, dataset, run=trained),
        "other_rows": refusal(encode, dataset.limit(5), run=trained, column="body", out="vectors"),
    }


def training_facts(corpus, common):
    dataset = ray.data.from_items([{"text": line} for line in corpus.read_text().splitlines()], override_num_blocks=3)
    model = train(dataset, out="run", **common)
    (folder,) = Path("cache/checkpoints").absolute().glob("decoder-*/decoder-*")
    result = ray.train.Result.from_path(str(folder))
    with result.checkpoint.as_directory() as checkpoint:
        weights = Path(checkpoint, "weights.safetensors").read_bytes()
    return {
        "samples": model.sample(3, seed=0),
        "metrics": result.metrics,
        "checkpoint_steps": sorted(metrics["step"] for _, metrics in result.best_checkpoints),
        "is_the_model": weights == next(Path("run/model").glob("decoder-*/weights.safetensors")).read_bytes(),
    }


def sweep_facts(corpus, common):
    """A sweep on a searcher and a scheduler of the user's, which is then extended with the defaults."""
    common |= {"space": {"gan.penalty": tune.loguniform(0.1, 10)}, "objective": {"samples": 100}, "concurrent": 1}
    common |= {"halving": {"rungs": 2}, "min_bleu": 0, "replicates": 0, "out": "sweep"}
    scheduler = MedianStoppingRule("training_iteration", grace_period=1, min_samples_required=1)
    first = sweep(corpus, trials=2, search_alg=OptunaSearch(seed=0), scheduler=scheduler, **common)
    results = sweep(corpus, trials=3, **common)
    return {
        "first": sorted(result.config["gan.penalty"] for result in first),
        "trials": sorted((each.metrics["trial"], each.config, each.metrics["rppl"]) for each in results),
        "replayed": sum(each.metrics["replayed"] for each in results),
        "best": results.get_best_result().metrics["trial"],
        "curve": results.get_best_result().metrics_dataframe["steps"].tolist(),
        "analysis": len(tune.ExperimentAnalysis(str(Path("sweep").absolute())).trials),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    corpus, trained, settings = map(Path, sys.argv[1:])
    common = {"preset": "demo", "config": settings, "cache": "cache"}
    facts = {"encode": encoding_facts(corpus, trained), "train": training_facts(corpus, common)}
    Path("facts.json").write_text(json.dumps(facts | {"sweep": sweep_facts(corpus, common)}))
