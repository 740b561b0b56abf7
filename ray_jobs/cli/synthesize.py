"""`nlo synthesize`."""

import json
import secrets
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ray_jobs.cli import options
from ray_jobs.cli.tables import print_table

if TYPE_CHECKING:
    from nlo_core.pipeline.runner import Runner
    from nlo_core.pipeline.synthesize import Synthesis

_NAMES = {"synthetic": "synthetic alone", "real": "real alone", "both": "real and synthetic"}
# Each group of chunks starts a pool of actors anew.
_CHUNKS_HERE, _CHUNKS_ON_RAY = 1, 256


def synthesize(
    run: Annotated[str, Argument(metavar="RUN", help="A run folder.", callback=options.model_folder)],
    out: Annotated[str, Option(metavar="FILE", help="Ends in .jsonl, .csv or .parquet.")],
    count: Annotated[int | None, Option("-n", metavar="N", help="How many sentences.")] = None,
    top_up: Annotated[int | None, Option(metavar="N", help="Or as many as each label lacks of N rows.")] = None,
    label: Annotated[
        list[str] | None, Option(metavar="L", help="Only these labels, in equal shares. May be repeated.")
    ] = None,
    temperature: Annotated[
        float | None, Option(metavar="T", help="Higher is more varied. Default: 0.85, or 1 for a language model.")
    ] = None,
    writer: Annotated[
        str, Option(metavar="NAME", help="decoder, or a language model. auto takes one for a small English corpus.")
    ] = "auto",
    seed: options.Seed = None,
    evidence: Annotated[bool, Option(help="Train classifiers on the result, and test them on real text.")] = True,
    evidence_encoder: Annotated[
        str | None, Option(metavar="NAME", help="A hub encoder for the second classifier. Default: the model's own.")
    ] = None,
    check_labels: Annotated[bool, Option(help="Drop sentences that a classifier gives another label.")] = True,
    as_json: options.Json = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace FILE.")] = False,
    address: options.OptionalRay = None,
    device: options.Device = "auto",
    keep_personal: options.KeepPersonal = False,
) -> None:
    """Write labelled sentences to a file, with no duplicates and no copies of real sentences."""
    from nlo_core.pipeline.inputs import inputs_of
    from nlo_core.storage.location import Location
    from nlo_core.storage.outputs import check_output

    file = Location.parse(out)
    check_output(file, inputs_of(file, run, [writer, evidence_encoder]), overwrite)
    from nlo_core.encoders.pretrained import HubEncoder
    from nlo_core.kernels.devices import pick_device
    from nlo_core.pipeline.synthesize import Amount, Synthesis
    from nlo_core.terminal import Terminal
    from ray_jobs.destination import refuse_job_copy

    refuse_job_copy(file, "--out")
    seed = secrets.randbits(32) if seed is None else seed
    amount = Amount(count, top_up)
    job = Synthesis.of(
        Location.parse(run), amount, label or [], temperature, seed, file, check_labels, writer, keep_personal
    )
    judge = HubEncoder.named(evidence_encoder, pick_device("auto")) if evidence_encoder else None
    with Terminal() as terminal:
        with ExitStack() as cluster:
            done, head = job.write(*_runner(job, address, device, cluster), terminal)
        done["evidence"] = job.evidence(head, judge, terminal) if evidence else None
    if as_json:
        print(json.dumps(done, indent=2))
    else:
        _print(done, evidence)


def _runner(job: "Synthesis", address: str | None, device: str, cluster: ExitStack) -> tuple["Runner", int]:
    from nlo_core.kernels.devices import pick_device
    from nlo_core.pipeline.runner import LocalRunner
    from ray_jobs.optional_ray import ray_runner, wants_ray

    if not wants_ray(address):
        return LocalRunner(pick_device(device)), _CHUNKS_HERE
    shared = [job.model.root, job.plan.corpus.folder]
    return cluster.enter_context(ray_runner("synthesize", address, device, shared)), _CHUNKS_ON_RAY


def _print(done: dict[str, Any], wanted_evidence: bool) -> None:
    from nlo_core.corpus.personal.values import describe_replaced

    shares = f" ({_listed(done['labels'])})" if done["labels"] else ""
    print(f"Wrote {done['sentences']:,} sentences to {done['file']}{shares}, with seed {done['seed']}.")
    reasons = "{duplicates:,} duplicates, {copies:,} copies of real sentences, and {doubtful:,} with a doubtful label"
    print(f"Left out {reasons.format(**done['dropped'])}.")
    if personal := done["dropped"]["personal"]:
        print(f"Withheld {personal:,} that have a rare name or another personal value.")
    if replaced := describe_replaced(done["replaced"]):
        print(f"Training put invented values in place of {replaced}.")
    if near := done["nearness"]:
        ours, real = near["synthetic"], near["held_out"]
        print(
            f"In wording, the new rows have a median similarity of {ours['median']:.2f} to their nearest training row, "
            f"and {ours['near']:.1%} are nearly the same. For held-out real rows it is {real['median']:.2f} and "
            f"{real['near']:.1%}."
        )
    if done["short"]:
        print(f"These labels fell short, by this many: {_listed(done['short'], len(done['short']))}.")
    if (evidence := done["evidence"]) is None:
        if wanted_evidence:
            print("There is no evidence of their worth, as that needs new sentences, and held-out ones of two labels.")
        return
    print(
        f"\nAccuracy on {evidence['test_sentences']:,} real held-out sentences, over {evidence['seeds']} "
        f"seeds, with 95% intervals. The commonest label alone scores {evidence['majority']:.1%}."
    )
    if rare := len(evidence["rare_labels"]):
        print(f"{rare:,} of the labels are rare: they have under half the mean number of rows.")
    table = [["classifier", "trained on", "sentences", "accuracy", *["on rare labels"] * bool(rare)]]
    for name, own in evidence["classifiers"].items():
        for row in own["rows"]:
            figures = [_accuracy(row, prefix) for prefix in ("", "rare_")[: 1 + bool(rare)]]
            table.append([name, _NAMES.get(row["trained_on"], row["trained_on"]), f"{row['sentences']:,}", *figures])
    print_table(table, text_columns=2)
    print(f"\n{evidence['verdict']}")


def _listed(counts: dict[str, int], most: int = 6) -> str:
    named = [f"{count:,} {label}" for label, count in counts.items()]
    return ", ".join(named[:most]) + f" and {len(named) - most:,} more labels" * (len(named) > most)


def _accuracy(row: dict[str, Any], prefix: str) -> str:
    accuracy, interval = row[f"{prefix}accuracy"], row[f"{prefix}interval"]
    return "n/a" if accuracy is None else "{:.1%} ({:.1%} to {:.1%})".format(accuracy, *interval)
