"""Trains one model in this process, and prints the paper's Table 6, each stage's speed, and samples.

It needs no Ray, MLflow or KenLM. The same command again resumes a run that was stopped.
"""

import argparse
import sys
from collections.abc import Iterator

from benchmarks.tables.markdown import table
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.survey import Corpus
from nlo_core.errors import NloError
from nlo_core.evaluation.report.figures import Metrics
from nlo_core.pipeline.driver import drive, in_this_process
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.request import TrainingRequest
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import read_config
from nlo_core.settings.flat import parse_assignments
from nlo_core.storage.location import Location
from nlo_core.terminal import Terminal


def scores(metrics: Metrics) -> Iterator[list[object]]:
    for row in metrics["rows"]:
        figures = [row["fppl"], row["rppl"], row["length_mean"]]
        yield [row["system"], row["decoding"], *figures, f"{row['copy_rate']:.1%}", f"{row['distinct_sentences']:.1%}"]


def stages(plan: Plan) -> Iterator[list[object]]:
    for name, stage in plan.stages.items():
        last = curve[-1] if (curve := stage.curve()) else {}
        loss = f"{last['valid_loss']:.3f}" if "valid_loss" in last else ""
        yield [name, f"{stage.summary()['seconds']:.0f}", f"{last['step']:,.0f}" if last else "", loss]


def results(plan: Plan, metrics: Metrics) -> str:
    tables = [
        table(["system", "decoding", "FPPL", "RPPL", "tokens", "copies", "distinct"], scores(metrics), text_columns=2),
        table(["stage", "seconds", "steps", "last validation loss"], stages(plan)),
        table(["reconstruction", "BLEU-4"], ([row["method"], row["bleu"]] for row in metrics["decoding"])),
    ]
    shown = [sample for sample in metrics["samples"] if sample["decoding"] == metrics["verdict"]["decoding"]]
    return "\n\n".join([*tables, "\n".join(f"    {sample['system']}: {sample['text']}" for sample in shown)])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.experiment", description=__doc__)
    parser.add_argument("corpus", nargs="+", help="as for `nlo train`")
    parser.add_argument("--out", type=Location.parse, required=True, help="the run's folder")
    parser.add_argument("--preset", help="default: the one that suits this machine")
    parser.add_argument("--config", metavar="FILE", help="a file of settings")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="changes a setting")
    options = parser.parse_args()
    changes = parse_assignments(options.set)
    with Terminal() as terminal:
        corpus = Corpus(Source(*options.corpus, listener=terminal))
        request = TrainingRequest(RunFolder(options.out), corpus, options.preset, read_config(options.config), changes)
        job = request.job(terminal)
        metrics = drive(job, in_this_process, terminal)
    print(results(job.plan, metrics))


if __name__ == "__main__":
    try:
        main()
    except NloError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit("Stopped. Finished stages and checkpoints are kept.")
