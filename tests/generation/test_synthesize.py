import io
import json
from collections import Counter

import pandas as pd
import pyarrow as pa
import pytest
import torch
from harness import run_nlo
from hypothesis import given
from hypothesis import strategies as st

from nlo_core import OutlineModel
from nlo_core.corpus.shards import sample_texts, write_shard
from nlo_core.corpus.text import identity
from nlo_core.events import ignore
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.synthesis.drawing import apportion
from nlo_core.generation.synthesis.saving import saver_for
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.runner import LocalRunner
from nlo_core.pipeline.synthesize import Synthesis
from nlo_core.storage.location import Location

QUICK = ["--seed", 1, "--no-evidence"]


def rows_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def test_sentences_are_new_distinct_and_in_the_corpus_shares(nlo, labelled, tmp_path, monkeypatch):
    monkeypatch.setattr("nlo_core.generation.synthesis.deduplicator._RECENT", 100)
    out = tmp_path / "new.jsonl"
    command = ["synthesize", labelled, "-n", 1000, "--out", out, "--temperature", 0.3, "--seed", 1, "--json"]
    done, rows = json.loads(nlo(*command).ok().out), rows_of(out)
    plan = RunFolder(Location.parse(labelled)).plan({})
    written = {identity(row["text"]) for row in rows}
    assert len(rows) == len(written) == 1000
    assert not written & set(map(identity, sample_texts(plan.corpus.folder, "train", 10**6)))
    assert done["dropped"]["duplicates"] > 0
    assert Counter(row["label"] for row in rows) == done["labels"] == apportion(1000, plan.corpus.summary()["labels"])
    evidence, sizes = done["evidence"], plan.corpus.summary()["sentences"]
    assert evidence["test_sentences"] == sizes["reference"]
    trained_on = {row["trained_on"]: row["sentences"] for row in evidence["rows"]}
    assert trained_on == {"synthetic": 1000, "real": sizes["train"], "both": 1000 + sizes["train"]}
    assert all(row["accuracy"] > evidence["majority"] for row in evidence["rows"])


def test_a_copy_of_a_training_sentence_is_left_out_in_any_case_and_spacing(nlo, run, tmp_path):
    command = ["synthesize", run, "-n", 20, *QUICK, "--json", "--out"]
    nlo(*command, tmp_path / "first.jsonl").ok()
    first, corpus = rows_of(tmp_path / "first.jsonl"), RunFolder(Location.parse(run)).plan({}).corpus.folder
    write_shard(corpus / "train/99999.parquet", pa.table({"text": [f" {row['text'].upper()}" for row in first[:5]]}))
    assert json.loads(nlo(*command, tmp_path / "second.jsonl").ok().out)["dropped"]["copies"] >= 5
    assert rows_of(tmp_path / "second.jsonl")[:15] == first[5:]


def test_the_three_formats_hold_the_same_rows(nlo, labelled, tmp_path):
    label = OutlineModel.load(labelled).labels[0]
    for name in ("a.jsonl", "a.CSV", "a.parquet"):
        nlo("synthesize", labelled, "-n", 50, "--out", tmp_path / name, "--label", label, *QUICK).ok()
    rows = rows_of(tmp_path / "a.jsonl")
    assert {row["label"] for row in rows} == {label}
    assert pd.read_csv(tmp_path / "a.CSV").to_dict("records") == rows
    assert pd.read_parquet(tmp_path / "a.parquet").to_dict("records") == rows


def test_a_spreadsheet_runs_nothing():
    saver_for(Location.parse("a.csv"))(stream := io.BytesIO(), ["text", "label"], [[{"text": '=A1,"', "label": "-1"}]])
    assert stream.getvalue().decode("utf-8-sig").splitlines() == ["text,label", '"\'=A1,""",-1']


def test_the_file_does_not_depend_on_how_many_chunks_are_drawn_at_once(labelled, tmp_path):
    for at_once in (1, 50):
        out = Location.parse(tmp_path / f"{at_once}.jsonl")
        job = Synthesis.of(Location.parse(labelled), 600, [], Strategy(0.3), 0, out)
        job.write(LocalRunner(torch.device("cpu")), at_once, ignore)
    assert rows_of(tmp_path / "1.jsonl") == rows_of(tmp_path / "50.jsonl")


@pytest.mark.ray
def test_ray_data_writes_the_same_file(nlo, labelled, tmp_path):
    command = ["synthesize", labelled, "-n", 5000, *QUICK, "--out"]
    nlo(*command, tmp_path / "here.jsonl").ok()
    run_nlo(*command, tmp_path / "ray.jsonl", "--address", "local").ok()
    assert rows_of(tmp_path / "ray.jsonl") == rows_of(tmp_path / "here.jsonl")


def test_a_spent_model_says_so_and_keeps_the_old_file(nlo, trained, tmp_path):
    (out := tmp_path / "old.csv").write_text("mine")
    command = ["synthesize", trained, "-n", 10**6, "--out", out, "--temperature", 0]
    nlo(*command).refused("exists", "--overwrite")
    nlo(*command, "--overwrite").refused("cannot supply 1,000,000 distinct sentences", status=1)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("old.csv", "mine")]


def test_a_model_without_labels_writes_text_alone(nlo, trained, tmp_path):
    assert "no evidence" in nlo("synthesize", trained, "-n", 5, "--out", tmp_path / "a.jsonl").ok().out
    assert [list(row) for row in rows_of(tmp_path / "a.jsonl")] == [["text"]] * 5


def test_what_cannot_be_done_is_refused(nlo, labelled, everything, tmp_path):
    out = ["--out", tmp_path / "a.csv"]
    nlo("synthesize", labelled, "-n", 5, "--out", tmp_path / "a.xlsx").refused(".jsonl")
    nlo("synthesize", labelled, "-n", 0, *out).refused("from 1 to")
    nlo("synthesize", labelled, "-n", 5, *out, "--label", "purple").refused("no label 'purple'")
    nlo("synthesize", labelled / "model", "-n", 5, *out).refused("lacks the training text")
    nlo("synthesize", everything, "-n", 5, *out).refused("given sentence")


@given(st.integers(1, 10**8), st.lists(st.integers(1, 10**6), min_size=1, max_size=30))
def test_shares_add_up_and_are_within_one_of_exact(count, weights):
    shares = apportion(count, dict(enumerate(weights)))
    assert sum(shares.values()) == count
    assert all(abs(shares.get(at, 0) - count * weight / sum(weights)) < 1 for at, weight in enumerate(weights))
