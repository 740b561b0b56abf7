"""`nlo decode`."""

import json
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from nlo_core.events import Advanced, Listener, Notice, Started
from ray_jobs.cli import options

if TYPE_CHECKING:
    from nlo_core.corpus.reading.vectors import Vectors
    from nlo_core.search.search import Recovered
    from ray_jobs.searcher import Searcher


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
    from nlo_core.corpus.reading.vectors import Vectors
    from nlo_core.pipeline.inputs import inputs_of
    from nlo_core.search.defences import NO_DEFENCE, evident_defence
    from nlo_core.storage.location import Location
    from nlo_core.storage.memo import user_cache
    from nlo_core.storage.outputs import check_output, writing_lines
    from nlo_core.terminal import Terminal
    from ray_jobs.decoding import decode_here, decode_on_ray
    from ray_jobs.destination import refuse_job_copy
    from ray_jobs.optional_ray import ray_runner, wants_ray
    from ray_jobs.searcher import Searcher, SearchRequest

    request = SearchRequest(run, encoder, hub.checked(run), language_model, budget, candidates, beam, seed)
    target = Location.parse(out) if out else None
    if target:
        check_output(target, inputs_of(target, run, [file, encoder, language_model]), overwrite)
        refuse_job_copy(target, "--out")
    kept = target.parent / f".{target.name}.chunks" if target and not target.is_stream() else user_cache() / "decoding"
    stored = Vectors.open(file, vector_column)
    with Terminal() as terminal, ExitStack() as stack:
        searcher = Searcher(request, "cpu" if wants_ray(address) else device, terminal, keep_personal)
        vectors = stored.for_encoder(searcher.width)
        defence = evident_defence(next(vectors.blocks())) if request.edits or vectors is not stored else NO_DEFENCE
        _warn(searcher, vectors, defence == NO_DEFENCE, terminal)
        if address == "local" or not wants_ray(address):  # on a cluster, each node does the one-time work for itself
            searcher.prepare()
        found: Iterator[Recovered] | None
        if wants_ray(address):
            shared = [searcher.model._folder.root] if searcher.model else []
            runner = stack.enter_context(ray_runner("decode", address, device, shared, terminal))
            found = stack.enter_context(closing(decode_on_ray(searcher, vectors, defence, runner, kept, terminal)))
        elif searcher.model and not (as_json or request.edits) and request.calls == 1 and defence == NO_DEFENCE:
            found = None  # greedy text alone needs no encoder, which may be slow to load
        else:
            found = decode_here(searcher, vectors, defence)
        stream = stack.enter_context(writing_lines(target, lambda text: terminal(Notice(text)))) if target else None
        terminal(Started("Decode"))
        terminal(Advanced(0, len(vectors)))
        rows = _greedy(searcher, vectors) if found is None else map(asdict, found)
        exact = poor = 0
        for done, (row, context) in enumerate(zip(rows, _contexts(searcher, vectors, as_json), strict=True), 1):
            shown = searcher.model._shown(row | context) if searcher.model else row | context
            line = json.dumps(shown, ensure_ascii=False) if as_json else row["text"]
            stream.write(f"{line}\n".encode()) if stream else terminal.output(line)
            exact, poor = exact + row.get("exact", 0), poor + row.get("poor", 0)
            terminal(Advanced(done, len(vectors)))
    if wants_ray(address) and not kept.children():
        kept.delete()
    if request.edits:
        more = " A larger --budget recovers more." * (exact < len(vectors))
        print(f"{exact:,} of {len(vectors):,} came back exactly.{more}", file=sys.stderr)
    if poor and request.edits:
        causes = "They may be another encoder's, or those of long texts"
        print(
            f"Warning: The match is poor for {poor:,} of the vectors, so their text may be unrelated. {causes}.",
            file=sys.stderr,
        )


def _warn(searcher: "Searcher", vectors: "Vectors", are_plain: bool, listener: Listener) -> None:
    if failed := vectors.companions.failed:
        listener(
            Notice(
                f"{failed:,} rows of {vectors.name} hold an error and no vector. --json shows the others' ids.", True
            )
        )
    if (
        searcher.model
        and are_plain
        and (warning := next(filter(None, map(searcher.model._typicality.warning, vectors.blocks())), None))
    ):
        listener(Notice(warning, warning=True))
    if searcher.request.edits and searcher.inverter.encoder.uncased:
        listener(Notice("This encoder keeps no capitals, so none can be recovered from its vectors."))


def _greedy(searcher: "Searcher", vectors: "Vectors") -> Iterator[dict[str, Any]]:
    assert searcher.model is not None
    for block in vectors.blocks():
        yield from ({"text": text} for text in searcher.model.decode(block, beam=searcher.request.beam, seed=0))


def _contexts(searcher: "Searcher", vectors: "Vectors", wanted: bool) -> Iterator[dict[str, Any]]:
    """For each vector, its row and id in the file, and with a run, how it lies among the training vectors."""
    columns = list(vectors.companions.ids.values())
    ids, row = next((own for own in columns if len(set(own)) == len(own)), next(iter(columns), None)), 0
    for block in vectors.blocks():
        for context in searcher.model._contexts(block) if searcher.model and wanted else [{}] * len(block):
            yield {"row": row} | ({"id": ids[row]} if ids else {}) | context
            row += 1
