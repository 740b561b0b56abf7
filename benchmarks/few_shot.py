"""What synthetic rows add to a few real examples of each label, beside self-training on unlabelled text.

    python -m benchmarks.few_shot split TRAIN.csv FOLDER    writes few.csv, and mixed.csv with the other labels blank
    python -m benchmarks.few_shot judge FOLDER SYNTHETIC.csv TEST.csv [--self-training] [--first=N]

The files have a header, the text in their first column and the label in their second. With `--first`, only the
first N synthetic rows of each label count.
"""

import csv
import json
import sys
from collections import Counter
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from nlo_core.encoders.pretrained import HubEncoder
from nlo_core.generation.synthesis.evidence import DROPPED, OURS, REAL, REPEATED, Row, compare
from nlo_core.metrics.classifier import Classifier
from nlo_core.settings.seeds import random_stream

EXAMPLES = 10
SELF_TRAINING = "and its own guesses (self-training)"
_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def read(file: Path) -> list[Row]:
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return [{"text": text, "label": label.lower()} for text, label in list(csv.reader(stream))[1:]]


def split(file: Path, folder: Path) -> None:
    rows, seen, mixed = read(file), Counter[str](), []
    for place in random_stream(0, "few").permutation(len(rows)):
        seen[label := rows[place]["label"]] += 1
        mixed.append((rows[place]["text"], label if seen[label] <= EXAMPLES else ""))
    folder.mkdir(parents=True, exist_ok=True)
    for name, own in (("few.csv", [row for row in mixed if row[1]]), ("mixed.csv", mixed)):
        with (folder / name).open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows([("text", "label"), *own])


def self_trained(real: list[Row], unlabelled: list[str], rounds: int = 3) -> Classifier:
    """Each round, a larger share of the unlabelled text joins with the labels that the classifier is surest of."""
    texts, labels = [row["text"] for row in real], [row["label"] for row in real]
    classifier = Classifier(texts, labels, balanced=False)
    for number in range(1, rounds + 1):
        guessed = classifier.predict(unlabelled)
        sure = np.argsort(-classifier.margins(unlabelled, guessed))[: len(unlabelled) * number // (rounds + 1)]
        classifier = Classifier(texts + [unlabelled[at] for at in sure], labels + [guessed[at] for at in sure])
    return classifier


def first_of_each_label(rows: list[Row], count: int) -> list[Row]:
    by_label: dict[str, list[Row]] = {}
    for row in rows:
        by_label.setdefault(row["label"], []).append(row)
    return [row for own in by_label.values() for row in own[:count]]


def judge(folder: Path, synthetic: Path, held_out: Path, self_training: bool, first: int | None) -> None:
    real, test, added = read(folder / "few.csv"), read(held_out), read(synthetic)
    added = first_of_each_label(added, first) if first else added
    evidence = compare(real, added, test, HubEncoder.named(_ENCODER, torch.device("cpu")).encode)
    assert evidence is not None
    accuracy = {row["trained_on"]: row["accuracy"] for row in evidence["rows"]}
    found = {"the real rows": accuracy[REAL], "and copies of them": max(accuracy[REPEATED], accuracy[DROPPED])}
    if self_training:
        classifier = self_trained(real, [row["text"] for row in read(folder / "mixed.csv") if not row["label"]])
        guessed = classifier.predict([row["text"] for row in test])
        found[SELF_TRAINING] = fmean(row["label"] == own for row, own in zip(test, guessed, strict=True))
    found["**and synthetic rows**"] = accuracy[OURS]
    cells = {name: f"{share:.1%}" for name, share in found.items()}
    for name, shown in (("TF-IDF", "gain, with a 95% interval"), ("encoder", "the same for a MiniLM classifier")):
        gain = evidence["classifiers"][name]["gain"]
        cells[shown] = "{:+.1f} ({:+.1f} to {:+.1f})".format(
            *(100 * each for each in (gain["gain"], *gain["interval"]))
        )
    print(json.dumps(cells, indent=2))


if __name__ == "__main__":
    command, *arguments = sys.argv[1:]
    if command == "split":
        split(*map(Path, arguments))
    else:
        first = next((int(each.partition("=")[2]) for each in arguments if each.startswith("--first=")), None)
        judge(Path(arguments[0]), Path(arguments[1]), Path(arguments[2]), "--self-training" in arguments, first)
