"""How many invented personal values come out of a model whose corpus had them, and what the filter costs.

    python -m benchmarks.personal mix TRAIN.csv PERSONAL.jsonl OUT.csv    gives each personal sentence a random label
    python -m benchmarks.personal count PERSONAL.jsonl RUN ROWS.csv
    python -m benchmarks.personal gain RUN ROWS.csv
    python -m benchmarks.personal cost RUN

`PERSONAL.jsonl` has a `text` on each line, with its `entities` of a `type` and a `value`, as presidio-research writes.
"""

import csv
import json
import random
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import regex

from nlo_core.corpus.personal.output_filter import NO_FILTER
from nlo_core.corpus.shards import sample_texts, training_sentences
from nlo_core.generation.constraints import Constraints
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.synthesis.evidence import labelled_rows
from nlo_core.generation.systems import Outlines, open_decoder
from nlo_core.generation.writer import Writer
from nlo_core.kernels.devices import pick_device
from nlo_core.metrics.classifier import Classifier
from nlo_core.metrics.scorer import Scorer
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location

_NUMBERS = ("CREDIT_CARD", "PHONE_NUMBER", "IBAN_CODE", "US_SSN")
_SAMPLES, _MOST_SENTENCES = 20_000, 1_000_000


def rows_of(file: Path) -> list[list[str]]:
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.reader(stream))


def mix(train: Path, personal: Path, out: Path) -> None:
    rows, rng = rows_of(train), random.Random(0)
    labels = sorted({label for _, label in rows[1:]})
    rows += [[json.loads(line)["text"], rng.choice(labels)] for line in personal.read_text().splitlines()]
    with out.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows(rows)


def count(personal: Path, run: Path, rows: Path) -> None:
    """For each kind: how many values there are, how many the rows repeat, and how many the model folder spells out."""
    entities = [entity for line in personal.read_text().splitlines() for entity in json.loads(line)["entities"]]
    kinds = {
        "e-mail addresses": {each["value"] for each in entities if each["type"] == "EMAIL_ADDRESS"},
        "phone, card and account numbers": {each["value"] for each in entities if each["type"] in _NUMBERS},
        "full names": {each["value"] for each in entities if each["type"] == "PERSON" and " " in each["value"]},
    }
    written = "\n".join(row[0] for row in rows_of(rows)).lower()
    own = (
        file
        for file in (run / "model").rglob("*.json")
        if not file.relative_to(run / "model").parts[0].startswith("encoder")
    )
    stored = set(regex.findall(r"\w+", " ".join(file.read_text() for file in own).lower()))
    found = {
        kind: [
            len(values),
            sum(value.lower() in written for value in values),
            sum(_is_spelt(value, stored) for value in values),
        ]
        for kind, values in kinds.items()
    }
    print(json.dumps(found))


def gain(run: Path, rows: Path) -> None:
    """The points of accuracy that the rows add to a TF-IDF classifier of the run's training split."""
    corpus = RunFolder(Location.parse(run)).plan({}).corpus.folder
    real, test = (
        [(row["text"], row["label"]) for row in labelled_rows(corpus, split, 10**6)] for split in ("train", "reference")
    )

    def accuracy(examples: list[tuple[str, str]]) -> float:
        classifier = Classifier([text for text, _ in examples], [label for _, label in examples], balanced=False)
        guessed = classifier.predict([text for text, _ in test])
        return fmean(own == label for own, (_, label) in zip(guessed, test, strict=True))

    print(100 * (accuracy([*real, *((text, label.lower()) for text, label in rows_of(rows)[1:])]) - accuracy(real)))


def cost(run: Path) -> None:
    """What a run's filter refuses, and how far that moves RPPL at T=1.

    The same weights and vectors write both sets of samples. For the second, the filter is off, and the list of words
    that may be written has the rare names too.
    """
    trained, device = RunFolder(Location.parse(run)).plan({}).trained_run(), pick_device("cpu")
    prior, radius = trained.settings.prior, trained.sampling_radius
    filtered = Outlines(trained, prior, radius, device, trained.output_filter)
    unfiltered = Outlines(trained, prior, radius, device, lambda: NO_FILTER)
    every_word = Constraints.fit(
        training_sentences(trained.corpus, _MOST_SENTENCES), trained.settings.sampling.no_loops
    )
    unfiltered.sampler = Writer(every_word.on(open_decoder(trained, device), real_words=True))
    held_out = sample_texts(trained.corpus, "reference", trained.settings.evaluation.max_reference)
    scorer, summary = Scorer(held_out), trained.corpus_summary
    drawn = [system.filtered(_SAMPLES, Strategy(1.0), seed=0) for system in (filtered, unfiltered)]
    figures = {
        "sentences": sum(summary["sentences"].values()),
        "held_out": filtered.filter.passes(held_out).count(False) / len(held_out),
        "samples": drawn[0].refused / _SAMPLES,
        "rppl": [scorer.perplexities(scorer.words(samples.lines))["rppl"] for samples in drawn],
    }
    print(json.dumps(figures))


def _is_spelt(value: str, stored: set[str]) -> bool:
    """Whether the model lists all of a value's parts. Any tokeniser has the short ones, so one must be long."""
    parts = regex.findall(r"\w+", value.lower())
    return stored.issuperset(parts) and max(map(len, parts)) > 4


if __name__ == "__main__":
    command, *paths = sys.argv[1:]
    commands: dict[str, Callable[..., None]] = {"mix": mix, "count": count, "gain": gain, "cost": cost}
    commands[command](*map(Path, paths))
