"""`nlo encode`."""

import sys
from pathlib import PurePosixPath
from typing import Annotated

from typer import Argument, Option

from nlo_core.errors import NloError
from ray_jobs.cli import options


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
    from nlo_core.pipeline.encoding import EncoderChoice, RowEncoder, ShardedEncoding, describe_cut
    from nlo_core.pipeline.inputs import inputs_of
    from nlo_core.storage.location import Location
    from nlo_core.storage.outputs import check_output
    from ray_jobs.destination import refuse_job_copy

    target, corpus = Location.parse(out), Traced(reading.source(*files, trace=True, keep_unlabelled=True))
    suffix, choice = PurePosixPath(target.name).suffix.lower(), EncoderChoice(run, encoder, how)
    refuse_job_copy(target, "--out")
    if suffix in WRITERS:
        if address:
            raise NloError("With --address, the vectors are written as shards. Name a folder with --out.")
        check_output(target, inputs_of(target, run, [encoder, *files]), overwrite)
        row_encoder = RowEncoder(choice, "text", pick_device(device))
        with target.writing() as stream:
            count = WRITERS[suffix](stream, corpus, row_encoder)
        cut = row_encoder.total_cut
    elif suffix and not out.endswith("/") and not target.is_folder():
        raise NloError(
            f"--out {target.name} names no format. End it with {' or '.join(WRITERS)}, or with / for a folder."
        )
    else:
        from ray_jobs.encoding import write_shards

        if any(each.location.is_within(target) for each in corpus.source.files):
            raise NloError(f"--out {target} holds this command's input, which would be lost. Name a new folder.")
        count, cut = write_shards(ShardedEncoding(target, choice, overwrite), corpus.tables(), address, device)
    in_place = (
        "Each has a vector of zeros, unless it ends the file." if suffix == ".npy" else "The column `row` skips them."
    )
    if notice := corpus.notice(in_place):
        print(notice, file=sys.stderr)
    if cut:
        print(f"Warning: {describe_cut(cut, count)}", file=sys.stderr)
    print(f"Wrote {count:,} vectors to {target}.")
