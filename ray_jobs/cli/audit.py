"""`nlo audit`, which measures how much of some sentences can be recovered from their vectors."""

import json
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from nlo_core.errors import NloError
from nlo_core.events import Advanced, Listener, Notice, Started
from ray_jobs.cli import options
from ray_jobs.cli.tables import print_table

if TYPE_CHECKING:
    import numpy as np

    from nlo_core import Inverter, OutlineModel
    from nlo_core.corpus.reading.vectors import Vectors
    from nlo_core.evaluation.audit.sample import AuditSample
    from nlo_core.search.defences import Defence
    from nlo_core.search.search import Recovered
    from nlo_core.storage.location import Location
    from ray_jobs.runner import RayRunner
    from ray_jobs.search_request import SearchRequest

_SAMPLE, _SAMPLE_WITH_DEFENCES = 100, 30
_BUDGET_WITH_DEFENCES = 1000
_LEAST_WIDTH = 32
"""A shorter list of numbers in the sentences' file is not taken for a vector, unless the model's are as short."""


def audit(
    paths: Annotated[
        list[str],
        Argument(metavar="[RUN] SENTENCES [VECTORS]", help="The vectors may be in the sentences' file, or left out."),
    ],
    reading: options.Reading,
    hub: options.Hub,
    encoder: options.HubEncoder = None,
    sample: Annotated[
        int | None, Option(metavar="N", min=1, help="Audit a seeded N sentences. Default: 100, or 30 with --defences.")
    ] = None,
    budget: Annotated[
        int | None,
        Option(metavar="N", help="The most encoder calls for a vector. Default: 3000, or 1000 with --defences."),
    ] = None,
    candidates: options.Candidates = None,
    defences: Annotated[
        bool, Option("--defences", help="Repeat it under noise, int8, binary and fewer dimensions.")
    ] = False,
    language_model: options.LanguageModel = None,
    vector_column: options.VectorColumn = None,
    seed: options.FixedSeed = 0,
    out: Annotated[str | None, Option(metavar="FILE", help="The page to write. Default: audit.html.")] = None,
    as_json: options.Json = False,
    tracking_uri: options.TrackingUri = None,
    log_text: Annotated[bool, Option("--log-text", help="Log the page to MLflow too, with its sentences.")] = False,
    address: options.OptionalRay = None,
    device: options.Device = "auto",
) -> None:
    """Measure how much of some sentences their embeddings give away, and what stops it."""
    run, (file, *others) = options.run_and_files(paths, encoder, "SENTENCES [VECTORS]", most=2)
    from nlo_core import OutlineModel
    from nlo_core.evaluation.audit import findings
    from nlo_core.evaluation.audit.page import audit_page
    from nlo_core.evaluation.audit.sample import AuditSample
    from nlo_core.metrics.recovery import is_exact
    from nlo_core.search.budget import DEFAULT_BUDGET
    from nlo_core.terminal import Terminal
    from ray_jobs.optional_ray import ray_runner, wants_ray
    from ray_jobs.search_request import SearchRequest
    from ray_jobs.tracking.audits import AuditTracker
    from ray_jobs.tracking.store import store_uri

    request = SearchRequest(run, encoder, hub.checked(run), language_model, budget, candidates, seed=seed)
    source, uri = reading.source(file, keep_unlabelled=True), store_uri(tracking_uri)
    page = _page_file(out, run, [file, *others, encoder, language_model])
    with Terminal() as terminal, ExitStack() as stack:
        model = request.open("cpu" if wants_ray(address) else device, terminal)
        can_encode = not isinstance(model, OutlineModel) or model.can_encode
        stored = _stored_vectors(file, next(iter(others), None), vector_column, model.width)
        if not can_encode and stored is None:
            raise NloError("This model has no encoder to call, so give the sentences' vectors after them.")
        if can_encode and budget is None and candidates is None:
            request = replace(request, budget=_BUDGET_WITH_DEFENCES if defences else DEFAULT_BUDGET)
        size = sample or ((_SAMPLE_WITH_DEFENCES if defences else _SAMPLE) if request.edits else None)
        encode = model.encode if can_encode else None
        drawn = AuditSample.draw(source, stored and stored.for_encoder(model.width), encode, size, seed, defences)
        for notice in drawn.notices:
            terminal(Notice(notice, warning=True))
        tried = findings.defences_for(model.width) if defences else []
        if request.edits and (address == "local" or not wants_ray(address)):  # on a cluster, each node prepares
            model.prepare()
        runner = None
        if wants_ray(address):
            shared = [model.folder.root] if isinstance(model, OutlineModel) else []
            runner = stack.enter_context(ray_runner("audit", address, device, shared, terminal))
        recovered, defended = _search(request, model, drawn, tried, runner, terminal)
        nearest = _nearest_training(run, drawn.vectors)
        report = findings.findings(drawn, recovered, nearest)
        in_training = sum(map(is_exact, nearest or [], drawn.sentences))
        report |= {"budget": request.calls, "candidates": candidates, "in_training": in_training}
        if defences:
            report["defences"] = [findings.defence_row(drawn, drawn.defence, recovered, seed), *defended]
            report["defences"][0] |= {"defence": "as stored", "retrieval": report["defences"][0]["retrieval"] and 1.0}
        page.write_bytes(
            audit_page(f"What the vectors of {source.names[0]} give away", report, findings.examples(drawn, recovered))
        )
        asked = {"encoder": encoder, "run": run, "budget": request.calls, "sentences": len(recovered), "seed": seed}
        logged = AuditTracker(uri, source.names[0], terminal).log(asked, report, page if log_text else None)
    if as_json:
        print(json.dumps(report | {"page": str(page), "mlflow_run": logged}, indent=2))
    else:
        _print(report, page)


def _page_file(out: str | None, run: str | None, addresses: list[str | None]) -> "Location":
    """Return the file for the page. It is refused if it holds anything but an earlier audit's page."""
    from nlo_core.evaluation.audit.page import MARK
    from nlo_core.pipeline.inputs import inputs_of
    from nlo_core.storage.location import Location
    from nlo_core.storage.outputs import check_output
    from ray_jobs.destination import refuse_job_copy

    page = Location.parse(out or "audit.html")
    if out:
        refuse_job_copy(page, "--out")
    is_audit = False
    if page.is_file():
        with page.reading() as stream:
            is_audit = MARK in stream.read(1000)
    advice = "It is not an audit's page, so name a new file with --out."
    check_output(page, inputs_of(page, run, addresses), is_audit, advice)
    return page


def _stored_vectors(sentences: str, file: str | None, column: str | None, width: int) -> "Vectors | None":
    """Open the vectors in `file`, or else any that the file `sentences` holds beside its texts."""
    from nlo_core.corpus.reading.vectors import Vectors, holds_vectors

    if file or column or holds_vectors(sentences, min(width, _LEAST_WIDTH)):
        return Vectors.open(file or sentences, column)
    return None


def _search(
    request: "SearchRequest",
    model: "OutlineModel | Inverter",
    drawn: "AuditSample",
    tried: "list[Defence]",
    runner: "RayRunner | None",
    listener: Listener,
) -> "tuple[list[Recovered], list[dict[str, Any]]]":
    """Return what is recovered of the vectors as they are stored, and the figures for each defence that is `tried`."""
    from nlo_core.corpus.reading.vectors import Vectors
    from nlo_core.evaluation.audit.findings import defence_row
    from ray_jobs.decoding import decode_on_ray

    passes = 1 + len(tried)
    listener(Started(f"Search {len(drawn.sentences):,} vectors" + (f", {passes} times" if tried else "")))
    if runner:
        from ray_jobs.audit_grid import measure_defences

        vectors = Vectors("the sample", drawn.vectors)
        plain = list(decode_on_ray(request, model, vectors, drawn.defence, runner, None, listener))
        return plain, measure_defences(request, drawn, tried, runner) if tried else []
    cases = [(drawn.vectors, drawn.defence), *((each.apply(drawn.vectors, request.seed), each) for each in tried)]
    results: list[list[Recovered]] = []
    for stored, defence in cases:
        results.append([])
        for result in request.search(model, stored, defence):
            results[-1].append(result)
            listener(Advanced(sum(map(len, results)), passes * len(drawn.sentences)))
    plain, *defended = results
    return plain, [defence_row(drawn, *pair, request.seed) for pair in zip(tried, defended, strict=True)]


def _nearest_training(run: str | None, vectors: "np.ndarray") -> list[str] | None:
    """Find the training sentence nearest to each vector, or return `None` if there is no training text."""
    if run is None:
        return None
    from nlo_core.evaluation.nearest import nearest_training
    from nlo_core.pipeline.run_folder import RunFolder
    from nlo_core.storage.location import Location

    plan = RunFolder(Location.parse(run)).plan_with_text()
    return nearest_training(plan.corpus.folder, plan.vectors.folder, vectors).texts[:, 0].tolist() if plan else None


def _print(report: dict[str, Any], page: "Location") -> None:
    from nlo_core.evaluation.audit.findings import MEASURES

    def cells(row: dict[str, Any]) -> list[str]:
        form = "{:.0%} ({:.0%} to {:.0%})"
        return ["n/a" if row[key] is None else form.format(row[key], *row["intervals"][key]) for key in MEASURES]

    print(report["verdict"])
    print(
        f"\nRecovered from {report['sentences']:,} of the {report['of']:,} vectors, with at most {report['budget']:,} "
        "encoder calls for each, and 95% intervals:"
    )
    print_table([["method", *MEASURES.values()], *([row["method"], *cells(row)] for row in report["rows"])], 1)
    print()
    lengths = ([row["words"], f"{row['sentences']:,}", *cells(row)] for row in report["lengths"])
    print_table([["words in the text", "texts", *MEASURES.values()], *lengths], 1)
    if "defences" in report:
        print()
        kept = ("n/a" if row["retrieval"] is None else f"{row['retrieval']:.0%}" for row in report["defences"])
        rows = ([row["defence"], share, *cells(row)] for row, share in zip(report["defences"], kept, strict=True))
        print_table([["defence", "retrieval kept", *MEASURES.values()], *rows], 1)
    if report["stored_as"] != "none":
        print(f"The stored vectors differ from the encoder's own. The search allowed for it, as {report['stored_as']}.")
    if report["in_training"]:
        print(
            f"{report['in_training']:,} of the sentences are in the training text, which makes them easier to recover."
        )
    print(f"{report['note']}\nThe page, with examples: {page}")
