"""`nlo synthesize`."""

import json
import secrets
from contextlib import ExitStack
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from nlo_core.errors import NloError
from ray_jobs.cli import options
from ray_jobs.cli.tables import print_table

if TYPE_CHECKING:
    from nlo_core.pipeline.runner import Runner
    from nlo_core.pipeline.synthesize import Synthesis

_TEMPERATURE = 0.85
# Each group of chunks loads the model anew: quickly in this process, and in seconds on a pool of actors.
_CHUNKS_HERE, _CHUNKS_ON_RAY = 2, 256


def synthesize(
    run: Annotated[str, Argument(metavar="RUN", help="A run folder.")],
    count: Annotated[int, Option("-n", metavar="N", help="How many sentences.")],
    out: Annotated[str, Option(metavar="FILE", help="Ends in .jsonl, .csv or .parquet.")],
    label: Annotated[
        list[str] | None, Option(metavar="L", help="Only these labels, in equal shares. May be repeated.")
    ] = None,
    temperature: Annotated[float, Option(metavar="T", help="Higher is more varied.")] = _TEMPERATURE,
    seed: options.Seed = None,
    evidence: Annotated[bool, Option(help="Train classifiers on the result, and test them on real text.")] = True,
    as_json: options.Json = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace FILE.")] = False,
    address: Annotated[
        str | None, Option(metavar="RAY", help="Draw on this cluster, or on `local`. Default: RAY_ADDRESS, or no Ray.")
    ] = None,
    device: options.Device = "auto",
) -> None:
    """Write labelled sentences to a file, with no duplicates and no copies of training sentences."""
    from nlo_core.storage.location import Location

    file = Location.parse(out)
    if file.is_folder() or (file.exists() and not overwrite):
        raise NloError(f"--out {out} exists. Name a new file{'' if file.is_folder() else ', or add --overwrite'}.")
    from nlo_core.generation.strategy import Strategy
    from nlo_core.pipeline.synthesize import Synthesis
    from ray_jobs.destination import refuse_job_copy
    from ray_jobs.terminal import Terminal

    refuse_job_copy(file, "--out")
    strategy = Strategy.of(temperature, None, None, None, default_temperature=_TEMPERATURE)
    seed = secrets.randbits(32) if seed is None else seed
    job = Synthesis.of(Location.parse(run), count, label or [], strategy, seed, file)
    with Terminal() as terminal:
        with ExitStack() as cluster:
            done, head = job.write(*_runner(job, address, device, cluster), terminal)
        done["evidence"] = job.evidence(head, terminal) if evidence else None
    if as_json:
        print(json.dumps(done, indent=2))
    else:
        _print(done, evidence)


def _runner(job: "Synthesis", address: str | None, device: str, cluster: ExitStack) -> tuple["Runner", int]:
    from nlo_core.events import ignore
    from nlo_core.kernels.devices import pick_device
    from nlo_core.pipeline.runner import LocalRunner
    from nlo_core.pipeline.settings import validate_settings
    from ray_jobs.cluster import cluster_address, connected
    from ray_jobs.destination import refuse_unshared

    if (joined := cluster_address(address)) is None and address != "local":
        return LocalRunner(pick_device(device)), _CHUNKS_HERE
    settings = validate_settings({"compute.device": device})
    cluster.enter_context(connected(joined))
    from ray_jobs.capacity import Capacity
    from ray_jobs.runner import RayRunner

    advice = "Keep the run on a mount that every node shares, or at an s3:// address."
    refuse_unshared({f"{folder}. {advice}": folder for folder in (job.request.model.root, job.corpus)})
    return RayRunner(Capacity(settings, can_grow=joined is not None), ignore), _CHUNKS_ON_RAY


def _print(done: dict[str, Any], wanted_evidence: bool) -> None:
    shares = ", ".join(f"{count:,} {label}" for label, count in done["labels"].items())
    shares = f" ({shares})" if shares else ""
    print(f"Wrote {done['sentences']:,} sentences to {done['file']}{shares}, with seed {done['seed']}.")
    print("Left out {duplicates:,} duplicates and {copies:,} copies of training sentences.".format(**done["dropped"]))
    if (evidence := done["evidence"]) is None:
        if wanted_evidence:
            print("There is no evidence of their worth, as a classifier needs two labels.")
        return
    print(
        f"\nAn n-gram classifier's accuracy on {evidence['test_sentences']:,} real held-out sentences. The commonest "
        f"label alone scores {evidence['majority']:.1%}."
    )
    table = [["trained on", "sentences", "accuracy", "95% interval"]]
    for row in evidence["rows"]:
        interval = "{:.1%} to {:.1%}".format(*row["interval"])
        table.append([row["trained_on"], f"{row['sentences']:,}", f"{row['accuracy']:.1%}", interval])
    print_table(table, text_columns=1)
