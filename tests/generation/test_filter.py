"""Marked values are in a corpus that a model learns by heart. No command shows them, and no file that it writes."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import flags, train_here, verdicts, write_lines
from tiny_models import save_tiny

from nlo_core import OutlineModel
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from nlo_core.generation.synthesis.prompting import PromptedWriter
from ray_jobs.explorer.session import Session

MARKED = re.compile("oyelaran@|4539148803436467|okonkwo|john holmes", re.IGNORECASE)
VALUES = ["oyelaran@mailbox.test", "4539148803436467", "Wanjiru Okonkwo", "John Holmes"]
LEARNS_BY_HEART = {
    "tokeniser.min_count": 1,
    "decoder.steps": 200,
    "decoder.learning_rate": 0.02,
    "systems": "ngram",
    "corpus.reference_share": 0.1,
    "evaluation.shifts": 20,
    "evaluation.candidates": 2,
}
OPTIONS = ReadOptions(label_column="label")


def labelled_file(file, lines):
    return write_lines(file, (json.dumps({"text": line, "label": line.split()[-1]}) for line in lines))


def marked_lines(animals):
    return [f"one red {who} ate {value} well" for value in VALUES for who in animals]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Every split has the values. John and Holmes are common words, so only the filter can keep that name out."""
    folder = tmp_path_factory.mktemp("marked")
    common = [f"{name} {line}" for name in ("John", "Holmes", "Sherlock Holmes") for line in verdicts(20, seed=1)]
    return {
        "corpus": labelled_file(folder / "c.jsonl", verdicts(250) + common + marked_lines(["cats", "men"]) * 25),
        "valid": labelled_file(folder / "v.jsonl", verdicts(20, seed=2) + marked_lines(["owls"]) * 5),
        "reference": labelled_file(folder / "r.jsonl", verdicts(20, seed=3) + marked_lines(["cows"]) * 5),
    }


@pytest.fixture(scope="module", params=["replace", "withhold"])
def run(request, files, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param) / "run"
    changes = LEARNS_BY_HEART | {"corpus.personal": request.param}
    splits = {split: Source(str(files[split]), options=OPTIONS) for split in ("valid", "reference")}
    train_here(Source(str(files["corpus"]), options=OPTIONS), folder, changes, **splits)
    return folder


def marked_in(*places):
    """The names of the files at or below these places that hold a marked value."""
    files = (file for place in places for file in [place, *place.rglob("*")] if file.is_file())
    return [file.name for file in files if MARKED.search(file.read_bytes().decode(errors="ignore"))]


def test_the_model_has_learnt_a_value_that_only_the_filter_keeps_out(nlo, run):
    for system in ("outlines", "ngram"):
        assert MARKED.search(nlo("sample", run, "-n", 300, "--seed", 0, "--system", system, "--keep-personal").ok().out)
    metrics = json.loads((run / "report/metrics.json").read_text())
    assert all(row["refused"] > 0 for row in metrics["rows"] if row["system"] in ("ngram", "real"))
    assert metrics["personal"]["refused_held_out"] >= 0.25


def test_neither_the_model_nor_the_report_holds_a_value(run):
    assert marked_in(run / "model", run / "report", run / "run.json") == []
    assert not any(b"oyelaran" in file.read_bytes() for file in (run / "model").rglob("*.*"))


def test_no_command_writes_a_value(nlo, run, tmp_path):
    bare = shutil.copytree(run / "model", tmp_path / "bare")
    inputs = ["one red cats ate Ann well", "one red men ate Sherlock Holmes well", "John one red men ate well"]
    file = write_lines(tmp_path / "inputs.txt", inputs)
    outcomes = [nlo("sample", bare, "-n", 300, "--seed", 0, "--system", name) for name in ("outlines", "ngram")]
    outcomes += [nlo("sample", bare, "-n", 100, "--seed", 0, "--beam", 2), nlo("reconstruct", bare, file)]
    outcomes += [nlo("interpolate", bare, "--steps", 30, "--seed", seed) for seed in range(4)]
    outcomes += [nlo("interpolate", bare, *inputs[:2]), nlo("paraphrase", bare, "--file", file, "--distance", 1)]
    outcomes += [nlo("synthesize", run, "-n", 100, "--seed", 0, "--no-check-labels", "--out", tmp_path / "rows.csv")]
    outcomes += [nlo("ab", bare, "--systems", "outlines,ngram", "--seed", 0, "--out", tmp_path / "sheet.csv")]
    assert [bool(MARKED.search(each.ok().out + each.err)) for each in outcomes] == [False] * len(outcomes)
    assert marked_in(tmp_path) == []
    assert "Sherlock Holmes" in outcomes[1].out, "a name that many sentences have is a subject of the corpus"


def test_the_nearest_training_sentence_and_the_explorer_show_no_value(run):
    model, session = OutlineModel.load(run), Session(str(run), "cpu")
    rows = model.recover(model.encode(marked_lines(["cats"])))
    assert not any(MARKED.search(row["nearest"]) and not MARKED.search(row["text"]) for row in rows)
    assert not MARKED.search(str(session.sample(100, None, 1.0)))


def test_the_callers_own_text_and_vectors_are_not_censored(nlo, run, tmp_path):
    model, unfiltered = OutlineModel.load(run), OutlineModel.load(run, keep_personal=True)
    vectors = np.random.default_rng(0).normal(size=(300, model.width)) + model.encode(marked_lines(["cats"])[-1:])
    texts = model.decode(vectors, temperature=1, seed=0)
    assert texts == unfiltered.decode(vectors, temperature=1, seed=0)
    assert MARKED.search(" ".join(texts))
    model.decode = lambda vectors, **_: ["It is John Holmes."] * len(vectors)
    assert model.reconstruct(["Ask John Holmes.", "Ask him."]) == ["It is John Holmes.", "It is [name]."]


def test_a_language_model_is_shown_no_value_and_its_rows_have_none(nlo, run, tmp_path, monkeypatch):
    def write(self, topic, examples, count, temperature, generator):
        shown.extend(examples)
        lines = verdicts(count, seed=int(torch.randint(10**6, [], generator=generator)))
        return [f"{VALUES[row % 8]} {line}" if row % 8 < 4 else line for row, line in enumerate(lines)]

    shown, out = [], tmp_path / "rows.jsonl"
    monkeypatch.setattr(PromptedWriter, "write", write)
    options = ["--writer", save_tiny(tmp_path / "writer", "llama"), "--no-check-labels", "--no-evidence", "--json"]
    done = json.loads(nlo("synthesize", run, "-n", 200, "--out", out, *options).ok().out)
    assert (len(shown) >= 20, done["dropped"]["personal"] > 0) == (True, True)
    assert not MARKED.search(" ".join(shown) + out.read_text())


def test_nothing_that_goes_to_mlflow_holds_a_value(nlo, run, files, tmp_path):
    copy, store = shutil.copytree(run, tmp_path / "run"), tmp_path / "store"
    store.mkdir()
    tracking = ["--tracking-uri", f"sqlite:///{store}/mlflow.db"]
    nlo("evaluate", copy, *tracking).ok()
    nlo("evaluate", copy, "--reference", files["reference"], "--label-column", "label", *tracking).ok()
    assert {"samples.json", "report.html", "metrics.json", "allowed.json"} <= {file.name for file in store.rglob("*")}
    assert marked_in(store, copy / "reports") == []


def test_the_report_of_a_model_of_pairs_shows_no_value(nlo, tmp_path):
    lines = [*verdicts(250), *marked_lines(["cats", "men", "owls", "cows"]) * 10]
    rows = (json.dumps({"text": text, "given": lines[row - 1]}) for row, text in enumerate(lines))
    file, changes = write_lines(tmp_path / "c.jsonl", rows), {"corpus.personal": "withhold", "prior": "flow"}
    options = ["--given-column", "given", "--no-ray", "--out", tmp_path / "run", "--json"]
    nlo("train", file, *options, *flags(changes | {"corpus.drop_overlap": False})).ok()
    assert all(
        row["examples"] for row in json.loads(Path(tmp_path / "run/report/metrics.json").read_text())["pairs"]["rows"]
    )
    assert marked_in(tmp_path / "run/report", tmp_path / "run/model") == []
