"""`nlo encode`."""

import sys
from contextlib import ExitStack
from functools import partial
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nlo_core.errors import NloError
from ray_jobs.cli import options

if TYPE_CHECKING:
    import torch

    from nlo_core.corpus.traced import Traced
    from nlo_core.encoders.hub_options import HubOptions
    from nlo_core.pipeline.encoding import CountingEncoder, ShardedEncoding
    from nlo_core.storage.location import Location


def encode(
    paths: Annotated[
        list[str], Argument(metavar="[RUN] CORPUS...", help="A run or a model folder, and the sentences.")
    ],
    out: Annotated[
        str,
        Option(metavar="PATH", help="A .npy file, a .parquet file with the text too, or a folder for Parquet shards."),
    ],
    reading: options.Reading,
    hub: options.Hub,
    encoder: options.HubEncoder = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace PATH.")] = False,
    address: options.OptionalRay = None,
    device: options.Device = "auto",
) -> None:
    """Write a corpus's vectors, in the order of its rows. A folder of shards is written on Ray too, and resumes."""
    run, files = options.run_and_files(paths, encoder, "CORPUS...", most=None)
    how = hub.checked(run)
    from nlo_core.corpus.traced import Traced
    from nlo_core.corpus.vector_output import WRITERS
    from nlo_core.kernels.devices import pick_device
    from nlo_core.pipeline.encoding import ShardedEncoding
    from nlo_core.pipeline.inputs import inputs_of
    from nlo_core.storage.location import Location
    from nlo_core.storage.model_folder import ModelFolder
    from nlo_core.storage.outputs import check_output
    from ray_jobs.destination import refuse_job_copy

    target, corpus = Location.parse(out), Traced(reading.source(*files, trace=True, keep_unlabelled=True))
    suffix, open_encoder = PurePosixPath(target.name).suffix.lower(), partial(_open_encoder, run, encoder, how)
    refuse_job_copy(target, "--out")
    if suffix in WRITERS:
        if address:
            raise NloError("With --address, the vectors are written as shards. Name a folder with --out.")
        check_output(target, inputs_of(target, run, [encoder, *files]), overwrite)
        encode = open_encoder(pick_device(device))
        with target.writing() as stream:
            count = WRITERS[suffix](stream, corpus, encode, encode(["a"]).shape[1])
        cut = encode.cut
    elif suffix and not out.endswith("/") and not target.is_folder():
        raise NloError(
            f"--out {target.name} names no format. End it with {' or '.join(WRITERS)}, or with / for a folder."
        )
    else:
        if any(each.location.is_within(target) for each in corpus.source.files):
            raise NloError(f"--out {target} holds this command's input, which would be lost. Name a new folder.")
        model = ModelFolder.open(Location.parse(run)) if run else None
        identity = model.manifest.parts["encoder"].folder if model else _identity(encoder or "", how)
        job = ShardedEncoding(target, identity, open_encoder, overwrite)
        count, cut = _write_shards(job, corpus, [target, *([model.root] if model else [])], address, device)
    in_place = (
        "Each has a vector of zeros, unless it ends the file." if suffix == ".npy" else "The column `row` skips them."
    )
    if notice := corpus.notice(in_place):
        print(notice, file=sys.stderr)
    if cut:
        print(
            f"Warning: {cut:,} of the {count:,} rows were cut at the encoder's limit of tokens, so their ends are not "
            "in their vectors. Split long texts first; --prose cuts them into sentences.",
            file=sys.stderr,
        )
    print(f"Wrote {count:,} vectors to {target}.")


def _identity(name: str, how: "HubOptions") -> list[object]:
    """What tells a hub encoder's vectors from any others, so that a resumed folder never holds two kinds."""
    from nlo_core.networks.hub import folder_checksum

    asked = [how.prefix, how.prompt_name, how.dimensions]
    return [folder_checksum(name) or name, asked if any(asked) else ""]


def _open_encoder(run: str | None, name: str | None, how: "HubOptions", device: "torch.device") -> "CountingEncoder":
    from nlo_core.encoders.loading import load_encoder
    from nlo_core.encoders.pretrained import HubEncoder
    from nlo_core.pipeline.encoding import CountingEncoder
    from nlo_core.storage.location import Location
    from nlo_core.storage.model_folder import ModelFolder

    if run:
        return CountingEncoder(load_encoder(ModelFolder.open(Location.parse(run)).part("encoder"), device))
    return CountingEncoder(HubEncoder.named(name or "", device, how))


def _write_shards(
    job: "ShardedEncoding", corpus: "Traced", shared: "list[Location]", address: str | None, device: str
) -> tuple[int, int]:
    from nlo_core.kernels.devices import pick_device
    from nlo_core.pipeline.runner import LocalRunner, Runner
    from nlo_core.terminal import Terminal
    from ray_jobs.optional_ray import ray_runner, wants_ray

    job.check()
    with Terminal() as terminal, ExitStack() as stack:
        runner: Runner = (
            stack.enter_context(ray_runner("encode", address, device, shared, terminal))
            if wants_ray(address)
            else LocalRunner(pick_device(device), terminal)
        )
        return job.write(corpus, runner, terminal)
