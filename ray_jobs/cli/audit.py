"""`nlo audit`."""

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
    from nlo_core.corpus.reading.vectors import Vectors
    from nlo_core.evaluation.audit.sample import AuditSample
    from nlo_core.search.defences import Defence
    from nlo_core.search.search import Recovered
    from nlo_core.storage.location import Location
    from ray_jobs.runner import RayRunner
    from ray_jobs.searcher import Searcher

_SAMPLE, _SAMPLE_WITH_DEFENCES = 100, 30
_BUDGET_WITH_DEFENCES = 1000
_LEAST_WIDTH = 32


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
    from nlo_core.evaluation.audit import findings
    from nlo_core.evaluation.audit.page import audit_page
    from nlo_core.evaluation.audit.sample import AuditSample
    from nlo_core.search.inverter import DEFAULT_BUDGET
    from nlo_core.terminal import Terminal
    from ray_jobs.optional_ray import ray_runner, wants_ray
    from ray_jobs.searcher import Searcher, SearchRequest
    from ray_jobs.tracking.audits import AuditTracker
    from ray_jobs.tracking.store import store_uri

    request = SearchRequest(run, encoder, hub.checked(run), language_model, budget, candidates, seed=seed)
    source, uri = reading.source(file, keep_unlabelled=True), store_uri(tracking_uri)
    page = _page_file(out, run, [file, *others, encoder, language_model])
    with Terminal() as terminal, ExitStack() as stack:
        searcher = Searcher(request, "cpu" if wants_ray(address) else device, terminal)
        stored = _stored_vectors(file, next(iter(others), None), vector_column, searcher.width)
        if not searcher.can_encode and stored is None:
            raise NloError("This model has no encoder to call, so give the sentences' vectors after them.")
        if searcher.can_encode and budget is None and candidates is None:
            searcher.request = request = replace(request, budget=_BUDGET_WITH_DEFENCES if defences else DEFAULT_BUDGET)
        size = sample or ((_SAMPLE_WITH_DEFENCES if defences else _SAMPLE) if request.edits else None)
        encode = searcher.encode if searcher.can_encode else None
        drawn = AuditSample.draw(source, stored and stored.for_encoder(searcher.width), encode, size, seed, defences)
        for notice in drawn.notices:
            terminal(Notice(notice, warning=True))
        tried = findings.defences_for(searcher.width) if defences else []
        if address == "local" or not wants_ray(address):
            searcher.prepare()
        runner = None
        if wants_ray(address):
            shared = [searcher.model._folder.root] if searcher.model else []
            runner = stack.enter_context(ray_runner("audit", address, device, shared, terminal))
        recovered, defended = _search(searcher, drawn, tried, runner, terminal)
        nearest = [row["nearest"] for row in searcher.model._contexts(drawn.vectors)] if searcher.model else [""]
        found = findings.findings(drawn, recovered, nearest if nearest[0] else None)
        found |= {"budget": request.calls, "candidates": candidates, "in_training": _seen(nearest, drawn.sentences)}
        if defences:
            found["defences"] = [findings.defence_row(drawn, drawn.defence, recovered, seed), *defended]
            found["defences"][0] |= {"defence": "as stored", "retrieval": found["defences"][0]["retrieval"] and 1.0}
        page.write_bytes(
            audit_page(f"What the vectors of {source.names[0]} give away", found, findings.examples(drawn, recovered))
        )
        asked = {"encoder": encoder, "run": run, "budget": request.calls, "sentences": found["sentences"], "seed": seed}
        logged = AuditTracker(uri, source.names[0], terminal).log(asked, found, page if log_text else None)
    if as_json:
        print(json.dumps(found | {"page": str(page), "mlflow_run": logged}, indent=2))
    else:
        _print(found, page)


def _page_file(out: str | None, run: str | None, addresses: list[str | None]) -> "Location":
    """Only an earlier audit's page is ever replaced."""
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
    """The vectors of their own file, or else those that the sentences' file has beside them."""
    from nlo_core.corpus.reading.vectors import Vectors, holds_vectors

    if file or column or holds_vectors(sentences, min(width, _LEAST_WIDTH)):
        return Vectors.open(file or sentences, column)
    return None


def _search(
    searcher: "Searcher", drawn: "AuditSample", tried: "list[Defence]", runner: "RayRunner | None", listener: Listener
) -> "tuple[list[Recovered], list[dict[str, Any]]]":
    """What is recovered of the vectors as they are stored, and the figures for each defence."""
    from nlo_core.corpus.reading.vectors import Vectors
    from nlo_core.evaluation.audit.findings import defence_row
    from ray_jobs.decoding import decode_on_ray

    listener(Started(f"Search {len(drawn.sentences):,} vectors" + f", {1 + len(tried)} times" * bool(tried)))
    if runner:
        from ray_jobs.audit_grid import measure_defences

        vectors = Vectors("the sample", drawn.vectors)
        plain = list(decode_on_ray(searcher, vectors, drawn.defence, runner, None, listener))
        return plain, measure_defences(searcher.request, drawn, tried, runner) if tried else []
    settings = [
        (drawn.vectors, drawn.defence),
        *((each.apply(drawn.vectors, searcher.request.seed), each) for each in tried),
    ]
    found: list[list[Recovered]] = [[] for _ in settings]
    for own, setting in zip(found, settings, strict=True):
        for each in searcher.search(*setting):
            own.append(each)
            listener(Advanced(sum(map(len, found)), len(settings) * len(drawn.sentences)))
    plain, *defended = found
    return plain, [defence_row(drawn, *pair, searcher.request.seed) for pair in zip(tried, defended, strict=True)]


def _seen(nearest: list[Any], sentences: list[str]) -> int:
    from nlo_core.metrics.recovery import is_exact

    return sum(is_exact(text or "", sentence) for text, sentence in zip(nearest, sentences, strict=False))


def _print(found: dict[str, Any], page: "Location") -> None:
    from nlo_core.evaluation.audit.findings import MEASURES

    def cells(row: dict[str, Any]) -> list[str]:
        form = "{:.0%} ({:.0%} to {:.0%})"
        return ["n/a" if row[key] is None else form.format(row[key], *row["intervals"][key]) for key in MEASURES]

    print(found["verdict"])
    print(
        f"\nRecovered from {found['sentences']:,} of the {found['of']:,} vectors, with at most {found['budget']:,} "
        "encoder calls for each, and 95% intervals:"
    )
    print_table([["method", *MEASURES.values()], *([row["method"], *cells(row)] for row in found["rows"])], 1)
    print()
    lengths = ([row["words"], f"{row['sentences']:,}", *cells(row)] for row in found["lengths"])
    print_table([["words in the text", "texts", *MEASURES.values()], *lengths], 1)
    if "defences" in found:
        print()
        kept = ("n/a" if row["retrieval"] is None else f"{row['retrieval']:.0%}" for row in found["defences"])
        rows = ([row["defence"], share, *cells(row)] for row, share in zip(found["defences"], kept, strict=True))
        print_table([["defence", "retrieval kept", *MEASURES.values()], *rows], 1)
    if found["stored_as"] != "none":
        print(f"The stored vectors differ from the encoder's own. The search allowed for it, as {found['stored_as']}.")
    if found["in_training"]:
        print(
            f"{found['in_training']:,} of the sentences are in the training text, which makes them easier to recover."
        )
    print(f"{found['note']}\nThe page, with examples: {page}")
