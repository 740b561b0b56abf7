"""Commands between sentences and stored vectors: `encode`, `decode` and `audit`."""

import itertools
import json
import sys
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from nlo_core.errors import NloError
from ray_jobs.cli import options
from ray_jobs.cli.tables import print_table

if TYPE_CHECKING:
    from nlo_core import OutlineModel
    from nlo_core.corpus.reading.vectors import Vectors

_SENTENCES_AT_ONCE = 8192
_LOWER_BOUND = "This is a lower bound: an attacker with more text, a larger decoder or more time can recover more."
_MEASURES = {"exact": "exact", "word_f1": "word F1", "numbers": "numbers", "names": "names"}


def encode(
    run: options.Run,
    corpus: options.Corpora,
    out: Annotated[str, Option(metavar="FILE", help="Ends in .npy, or in .parquet to have the text beside them.")],
    reading: options.Reading,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace FILE.")] = False,
    device: options.Device = "auto",
) -> None:
    """Write a corpus's vectors: a row for each sentence, in the order read."""
    from nlo_core.corpus.vector_output import vector_writer
    from nlo_core.storage.location import Location
    from nlo_core.storage.outputs import check_output

    file, source = Location.parse(out), reading.source(*corpus)
    write = vector_writer(file)
    folder = Location.parse(run)
    check_output(file, overwrite, [*(each.location for each in source.files), folder / "model", folder / "stages"])
    from nlo_core import OutlineModel

    model, sentences = OutlineModel.load(run, device=device), source.sentences()
    blocks = iter(lambda: list(itertools.islice(sentences, _SENTENCES_AT_ONCE)), [])
    with file.writing() as stream:
        rows = write(stream, ((texts, model.encode(texts)) for texts in blocks), model.width)
        source.require_columns()
    print(f"Wrote {rows:,} vectors of {model.width:,} numbers to {file}.")


def decode(
    run: options.Run,
    file: Annotated[
        str, Argument(metavar="VECTORS", help="From the model's encoder: .npy, .pt, Parquet, CSV and more.")
    ],
    beam: options.Beam = None,
    candidates: options.Candidates = 1,
    seed: options.FixedSeed = 0,
    vector_column: options.VectorColumn = None,
    as_json: Annotated[
        bool, Option("--json", help="A line of JSON for each, with its similarity and the nearest training sentence.")
    ] = False,
    device: options.Device = "auto",
) -> None:
    """Turn vectors back into text: one line out for each vector in."""
    model, vectors = _open(run, device, file, vector_column)
    if as_json:
        for row in _recovered(model, vectors, beam=beam, candidates=candidates, seed=seed):
            print(json.dumps(row, ensure_ascii=False))
        return
    for block in vectors.blocks():
        print(*model.decode(block, beam=beam, candidates=candidates, seed=seed), sep="\n")


def audit(
    run: options.Run,
    file: Annotated[str, Argument(metavar="SENTENCES", help="Sentences that the model was not trained on.")],
    reading: options.Reading,
    stored: Annotated[
        str | None, Argument(metavar="[VECTORS]", help="Their stored vectors, in order. Default: the encoder's own.")
    ] = None,
    vector_column: options.VectorColumn = None,
    candidates: Annotated[
        int | None, Option(metavar="N", help="Tried for each vector. Default: 32, or 1 if the model has no encoder.")
    ] = None,
    seed: options.FixedSeed = 0,
    as_json: options.Json = False,
    device: options.Device = "auto",
) -> None:
    """Measure how much of some sentences their embeddings give away."""
    source = reading.source(file)
    sentences = list(source.sentences())
    source.require_columns()

    from nlo_core import OutlineModel
    from nlo_core.corpus.reading.vectors import Vectors
    from nlo_core.corpus.text import identity
    from nlo_core.metrics.recovery import recovery

    if stored is None:
        model = OutlineModel.load(run, device=device)
        vectors = Vectors(file, model.encode(sentences))
    else:
        model, vectors = _open(run, device, stored, vector_column)
    if len(vectors) != len(sentences):
        raise NloError(
            f"{stored} has {len(vectors):,} rows, and {file} has {len(sentences):,} sentences. Give one for each."
        )
    candidates = (32 if model._outlines.can_encode else 1) if candidates is None else candidates
    rows = list(_recovered(model, vectors, candidates=candidates, seed=seed))
    ways = {"decoded": "text"} | ({"nearest training sentence": "nearest"} if rows[0]["nearest"] else {})
    measured = [{"method": name} | recovery([row[key] for row in rows], sentences) for name, key in ways.items()]
    seen = sum(identity(row["nearest"] or "") == identity(text) for row, text in zip(rows, sentences, strict=True))
    if as_json:
        found = {"sentences": len(rows), "candidates": candidates, "in_training": seen, "rows": measured}
        print(json.dumps(found | {"note": _LOWER_BOUND}, indent=2))
        return
    print(f"What the vectors of {len(rows):,} sentences gave away, with {candidates:,} candidates for each:")
    shares = ([str(row["method"]), *(_share(row[key]) for key in _MEASURES)] for row in measured)
    print_table([["method", *_MEASURES.values()], *shares], text_columns=1)
    print("Names are capitalised words inside a sentence. Case is ignored.")
    if len(ways) == 1:
        print("There is no control, as that needs the run folder with its training text.")
    if seen:
        print(f"{seen:,} of the sentences are in the training text, which makes them easier to recover.")
    print(_LOWER_BOUND)


def _share(value: Any) -> str:
    return "n/a" if value is None else f"{value:.1%}"


def _open(run: str, device: str, file: str, column: str | None) -> tuple["OutlineModel", "Vectors"]:
    from nlo_core import OutlineModel
    from nlo_core.corpus.reading.vectors import Vectors

    vectors, model = Vectors.open(file, column), OutlineModel.load(run, device=device)
    if vectors.width != model.width:
        fix = "Transpose them." if len(vectors) == model.width else "They must come from the encoder it was trained on."
        raise NloError(f"The vectors in {file} are {vectors.width:,} wide, and this model's are {model.width:,}. {fix}")
    if warning := next(filter(None, map(model._typicality.warning, vectors.blocks())), None):
        print(f"Warning: {warning}", file=sys.stderr)
    return model, vectors


def _recovered(model: "OutlineModel", vectors: "Vectors", **how: Any) -> Iterator[dict[str, Any]]:
    for block in vectors.blocks():
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # `_open` has said it, once
            rows = model.recover(block, **how)
        yield from rows
