"""`nlo decode`, which turns a file of vectors back into text."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from nlo_core.events import Advanced, Listener, Notice, Started
from ray_jobs.cli import options

if TYPE_CHECKING:
    from nlo_core import Inverter, OutlineModel
    from nlo_core.corpus.reading.vectors import Vectors
    from nlo_core.search.search import Recovered
    from ray_jobs.search_request import SearchRequest


def decode(
    paths: Annotated[
        list[str], Argument(metavar="[RUN] VECTORS", help="A run or a model folder, and .npy, Parquet, JSON or more.")
    ],
    hub: options.Hub,
    encoder: options.HubEncoder = None,
    budget: Annotated[
        int | None, Option(metavar="N", help="The most encoder calls for a vector. Default: 3000, or 1 with a run.")
    ] = None,
    candidates: options.Candidates = None,
    beam: options.Beam = None,
    language_model: options.LanguageModel = None,
    seed: options.FixedSeed = 0,
    vector_column: options.VectorColumn = None,
    as_json: Annotated[
        bool, Option("--json", help="A line of JSON for each, with its id, its similarity and whether it is exact.")
    ] = False,
    out: Annotated[
        str | None, Option(metavar="FILE", help="Write the lines to this file, and not to the screen.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace FILE.")] = False,
    address: options.OptionalRay = None,
    device: options.Device = "auto",
    keep_personal: options.KeepPersonal = False,
) -> None:
    """Turn vectors back into text: one line out for each vector in. With --encoder, it needs no run."""
    run, (file,) = options.run_and_files(paths, encoder, "VECTORS")
    from nlo_core import OutlineModel
    from nlo_core.corpus.reading.vectors import Vectors
    from nlo_core.pipeline.inputs import inputs_of
    from nlo_core.search.defences import NO_DEFENCE, evident_defence
    from nlo_core.storage.location import Location
    from nlo_core.storage.memo import user_cache
    from nlo_core.storage.outputs import check_output, writing_lines
    from nlo_core.terminal import Terminal
    from ray_jobs.decoding import decode_on_ray
    from ray_jobs.destination import refuse_job_copy
    from ray_jobs.optional_ray import ray_runner, wants_ray
    from ray_jobs.search_request import SearchRequest

    request = SearchRequest(run, encoder, hub.checked(run), language_model, budget, candidates, beam, seed)
    target = Location.parse(out) if out else None
    if target:
        check_output(target, inputs_of(target, run, [file, encoder, language_model]), overwrite)
        refuse_job_copy(target, "--out")
    kept = target.parent / f".{target.name}.chunks" if target and not target.is_stream() else user_cache() / "decoding"
    stored = Vectors.open(file, vector_column)
    with Terminal() as terminal, ExitStack() as stack:
        model = request.open("cpu" if wants_ray(address) else device, terminal, keep_personal)
        vectors = stored.for_encoder(model.width)
        defence = evident_defence(next(vectors.blocks())) if request.edits or vectors is not stored else NO_DEFENCE
        _warn(request, model, vectors, defence == NO_DEFENCE, terminal)
        if request.edits and (address == "local" or not wants_ray(address)):  # on a cluster, each node prepares
            model.prepare()  # now, so that the one-time work does not count in the time left
        if wants_ray(address):
            shared = [model.folder.root] if isinstance(model, OutlineModel) else []
            runner = stack.enter_context(ray_runner("decode", address, device, shared, terminal))
            on_ray = decode_on_ray(request, model, vectors, defence, runner, kept, terminal)
            rows = _as_rows(stack.enter_context(closing(on_ray)), model, vectors, as_json)
        elif isinstance(model, OutlineModel) and not (as_json or request.edits) and defence == NO_DEFENCE:
            # The decoder's text alone needs no measuring, and so one guess needs no encoder, which may be slow to load.
            guess = partial(model.decode, beam=beam, seed=seed, candidates=candidates, budget=budget)
            rows = ({"text": text} for block in vectors.blocks() for text in guess(block))
        else:
            results = (result for block in vectors.blocks() for result in request.search(model, block, defence))
            rows = _as_rows(results, model, vectors, as_json)
        stream = stack.enter_context(writing_lines(target, lambda text: terminal(Notice(text)))) if target else None
        terminal(Started("Decode"))
        terminal(Advanced(0, len(vectors)))
        exact = poor = 0
        # Guesses come a block at a time, so the time until the first says nothing of the pace of single rows.
        at_once = 1 if request.edits else len(next(vectors.blocks()))
        for done, (row, position) in enumerate(zip(rows, _positions(vectors), strict=True), 1):
            line = json.dumps(row | position, ensure_ascii=False) if as_json else row["text"]
            if stream:
                stream.write(f"{line}\n".encode())
            else:
                terminal.output(line)
            exact += row.get("exact", False)
            poor += row.get("poor", False)
            if done % at_once == 0 or done == len(vectors):
                terminal(Advanced(done, len(vectors)))
    if wants_ray(address) and not kept.children():
        kept.delete()
    if request.edits:
        _print_summary(len(vectors), exact, poor)


def _warn(
    request: "SearchRequest", model: "OutlineModel | Inverter", vectors: "Vectors", are_plain: bool, listener: Listener
) -> None:
    """Tell the user what will not come back. `are_plain` says that no defence has changed the vectors."""
    from nlo_core import OutlineModel

    if failed := vectors.companions.failed:
        text = f"{failed:,} rows of {vectors.name} hold an error and no vector. --json shows the others' ids."
        listener(Notice(text, warning=True))
    if isinstance(model, OutlineModel) and are_plain:
        warnings = (model.warning_for_vectors(block) for block in vectors.blocks())
        if warning := next(filter(None, warnings), None):
            listener(Notice(warning, warning=True))
    if request.edits and (model.inverter if isinstance(model, OutlineModel) else model).encoder.uncased:
        listener(Notice("This encoder keeps no capitals, so none can be recovered from its vectors."))


def _as_rows(
    results: "Iterator[Recovered]", model: "OutlineModel | Inverter", vectors: "Vectors", as_json: bool
) -> Iterator[dict[str, Any]]:
    """Turn results into dictionaries. For `--json`, a run adds how each vector lies among its training vectors."""
    from nlo_core import OutlineModel

    if as_json and isinstance(model, OutlineModel):
        return model.describe(results, vectors.blocks())
    return map(asdict, results)


def _positions(vectors: "Vectors") -> Iterator[dict[str, Any]]:
    """Yield each vector's `row` in the file, and any `id`. A column of ids that has no repeats is preferred."""
    columns = list(vectors.companions.ids.values())
    ids = next((column for column in columns if len(set(column)) == len(column)), next(iter(columns), None))
    for row in range(len(vectors)):
        yield {"row": row, "id": ids[row]} if ids else {"row": row}


def _print_summary(total: int, exact: int, poor: int) -> None:
    advice = " A larger --budget recovers more." if exact < total else ""
    print(f"{exact:,} of {total:,} came back exactly.{advice}", file=sys.stderr)
    if poor:
        print(
            f"Warning: The match is poor for {poor:,} of the vectors, so their text may be unrelated. They may be "
            "another encoder's, or those of long texts.",
            file=sys.stderr,
        )
