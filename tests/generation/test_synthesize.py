import io
import itertools
import json
import random
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from harness import flags, run_nlo, train_here, verdicts, write_lines
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import save_tiny

from nlo_core import OutlineModel
from nlo_core.corpus.reading.options import ReadOptions
from nlo_core.corpus.reading.source import Source
from nlo_core.corpus.shards import read_shard, sample_texts, write_shard
from nlo_core.corpus.text import identity
from nlo_core.events import ignore
from nlo_core.generation.synthesis.deduplicator import Deduplicator
from nlo_core.generation.synthesis.drawing import Sentence, apportion
from nlo_core.generation.synthesis.evidence import compare
from nlo_core.generation.synthesis.prompting import DEFAULT_WRITER, PromptedWriter, knows_language
from nlo_core.generation.synthesis.saving import saver_for
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.runner import LocalRunner
from nlo_core.pipeline.synthesize import Amount, Synthesis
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
    real = sizes["train"] + sizes["valid"]
    assert evidence["test_sentences"] == sizes["reference"]
    trained_on = {row["trained_on"]: row["sentences"] for row in evidence["rows"]}
    added = dict.fromkeys(["real repeated", "real with words dropped", "both"], 1000 + real)
    assert trained_on == {"synthetic": 1000, "real": real} | added
    assert all(row["accuracy"] > evidence["majority"] for row in evidence["rows"])
    assert evidence["verdict"].startswith("This did not help")  # the real rows get every one right already


def test_top_up_counts_all_the_users_rows_and_checks_labels(nlo, labelled, tmp_path):
    real = Counter(text.split()[-1] for text in verdicts(1000))
    command = ["synthesize", labelled, "--top-up", 500, "--temperature", 2, "--seed", 1, "--json", "--out"]
    done, rows = json.loads(nlo(*command, tmp_path / "a.jsonl").ok().out), rows_of(tmp_path / "a.jsonl")
    assert Counter(row["label"] for row in rows) == done["labels"] == {"badly": 500 - real["badly"]}
    assert done["dropped"]["doubtful"] > 0
    assert done["evidence"]["test_sentences"] > 400, "the evidence covers the labels that were not asked for too"
    nlo(*command, tmp_path / "b.jsonl", "--no-check-labels", "--no-evidence").ok()
    checked, unchecked = (
        sum("badly" in row["text"] for row in rows_of(tmp_path / name)) for name in ("a.jsonl", "b.jsonl")
    )
    assert checked > unchecked


def test_unlabelled_rows_train_the_decoder_and_few_examples_lead_the_way(nlo, labelled, tmp_path):
    texts = verdicts(1000)
    rows = (
        json.dumps({"text": text, "label": text.split()[-1] if row < 60 else None}) for row, text in enumerate(texts)
    )
    options = ReadOptions(label_column="label", keep_unlabelled=True)
    source = Source(str(write_lines(tmp_path / "rows.jsonl", rows)), options=options)
    learning = {
        "tokeniser.kind": "word",
        "decoder.learning_rate": 0.02,
        "encoder.learning_rate": 0.02,
        "encoder.steps": 150,
    }
    summary = train_here(source, tmp_path / "run", learning).corpus.summary()
    assert sum(summary["sentences"].values()) == 1000
    assert 20 < sum(summary["labels"].values()) < 60
    nlo("synthesize", tmp_path / "run", "--top-up", 70, "--out", tmp_path / "a.jsonl", *QUICK).ok()
    labels = Counter(row["label"] for row in rows_of(tmp_path / "a.jsonl")) + Counter(
        text.split()[-1] for text in texts[:60]
    )
    assert labels == {"well": 70, "badly": 70}


@pytest.mark.parametrize(("exact", "kept"), [(True, {"a": 10}), (False, {"a": 5})])
def test_a_label_that_runs_out_is_named_and_an_exact_count_is_kept(exact, kept):
    deduplicator, numbers = Deduplicator({"a": 5, "b": 5}, np.empty(0, np.uint64), exact=exact), itertools.count()
    faults = {"b": "doubtful"}
    while wanted := deduplicator.wanted():
        deduplicator.keep_new([Sentence("", own, next(numbers), faults.get(own)) for own in Counter(wanted).elements()])
    assert (deduplicator.kept, deduplicator.short) == (kept, {"b": 5})


def test_the_evidence_sees_rows_that_teach_new_words():
    def rows(words):
        return [{"text": f"{word}{n} it is", "label": word} for word in "ab" for n in words]

    evidence = compare(rows(range(5)), rows(range(5, 100)), rows(range(100)), None)
    assert evidence["verdict"].startswith("This helped:")
    assert evidence["classifiers"]["TF-IDF"]["gain"]["interval"][0] > 0.2


def test_a_copy_of_a_training_sentence_is_left_out_in_any_case_spacing_and_punctuation(nlo, run, tmp_path):
    command = ["synthesize", run, "-n", 20, *QUICK, "--json", "--out"]
    nlo(*command, tmp_path / "first.jsonl").ok()
    first, corpus = rows_of(tmp_path / "first.jsonl"), RunFolder(Location.parse(run)).plan({}).corpus.folder
    copies = [{"id": 0, "text": f" {row['text'].upper()}?!", "label": None} for row in first[:5]]
    real = read_shard(corpus / "train/00000.parquet")
    copies = [real.to_pylist()[0] | copy for copy in copies]
    write_shard(corpus / "train/99999.parquet", pa.Table.from_pylist(copies, real.schema))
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


def test_the_file_does_not_depend_on_how_many_chunks_are_drawn_at_once(labelled, tmp_path, monkeypatch):
    monkeypatch.setattr("nlo_core.pipeline.synthesize._MOST_CHUNK", 100)
    groups, map_with = [], LocalRunner.map_with
    monkeypatch.setattr(LocalRunner, "map_with", lambda *call: groups.append(len(call[2])) or map_with(*call))
    for at_once in (1, 50):
        out = Location.parse(tmp_path / f"{at_once}.jsonl")
        job = Synthesis.of(Location.parse(labelled), Amount(600), [], 0.3, 0, out)
        job.write(LocalRunner(torch.device("cpu")), at_once, ignore)
    assert rows_of(tmp_path / "1.jsonl") == rows_of(tmp_path / "50.jsonl")
    assert max(groups) > 5


@pytest.mark.ray
@pytest.mark.slow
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


@pytest.fixture(scope="module")
def tiny_writer(tmp_path_factory):
    """Its weights are large, so that what it writes depends on what it has read."""
    return save_tiny(tmp_path_factory.mktemp("writer"), "llama", initializer_range=1.0)


def test_a_writer_in_bfloat16_writes_what_it_does_in_float32(tiny_writer, monkeypatch):
    def first_token(rounded):
        monkeypatch.setattr("nlo_core.generation.synthesis.prompting.has_fast_bfloat16", lambda device: rounded)
        writer = PromptedWriter(tiny_writer, torch.device("cpu"))
        assert (writer._model.dtype == torch.bfloat16) == rounded
        writer._line_ends = set(range(len(writer._tokeniser)))
        return writer.write("pets", ["the dog runs"], 200, 1, torch.Generator().manual_seed(0))

    exact, rounded = first_token(False), first_token(True)
    assert len(set(exact)) > 1
    assert sum(one == other for one, other in zip(exact, rounded, strict=True)) > 160


def test_lines_that_share_a_cache_get_the_logits_that_each_gets_alone(tiny_writer, monkeypatch):
    monkeypatch.setattr("nlo_core.generation.synthesis.prompting.has_fast_bfloat16", lambda device: False)
    writer, steps = PromptedWriter(tiny_writer, torch.device("cpu")), []
    writer._line_ends = set()
    draw = writer._draw

    def watched(logits, nodes, *rest):
        steps.append((logits[nodes], draw(logits, nodes, *rest)))
        return steps[-1][1]

    monkeypatch.setattr(writer, "_draw", watched)
    writer.write("pets", ["the dog runs"], 20, 1, torch.Generator().manual_seed(0))
    logits, tokens = (torch.stack(each, 1) for each in zip(*steps, strict=True))
    assert 1 < len(tokens[:, 0].unique()) < 20, "some lines begin alike, and some do not"
    prompt = torch.tensor(writer._tokens("Different examples of pets:\n- the dog runs\n-")).expand(20, -1)
    alone = writer._model(torch.cat([prompt, tokens], 1)).logits[:, prompt.shape[1] - 1 : -1]
    torch.testing.assert_close(logits, alone, atol=1e-3, rtol=1e-3)


def test_a_writer_that_cannot_be_used_is_refused(nlo, labelled, trained, tiny_writer, tmp_path):
    options = ["-n", 5, "--out", tmp_path / "a.csv", "--writer"]
    nlo("synthesize", trained, *options, tiny_writer).refused("no labels")
    nlo("synthesize", labelled, *options, tmp_path).refused("--writer decoder")


@pytest.mark.hub
@pytest.mark.slow
def test_a_small_english_corpus_is_written_by_a_language_model(nlo, tmp_path):
    rows = (json.dumps({"text": text, "label": text.split()[-1]}) for text in verdicts(300))
    source = Source(str(write_lines(tmp_path / "rows.jsonl", rows)), options=ReadOptions(label_column="label"))
    train_here(source, tmp_path / "run", {"encoder.name": save_tiny(tmp_path / "bert", "bert", causal=False)})
    command = ["synthesize", tmp_path / "run", "-n", 6, *QUICK, "--json", "--no-check-labels", "--out"]
    assert json.loads(nlo(*command, tmp_path / "a.jsonl").ok().out)["writer"] == DEFAULT_WRITER
    written = rows_of(tmp_path / "a.jsonl")
    assert len(written) == 6
    assert sum(row["text"].endswith(row["label"]) for row in written) >= 4, "it follows each label's own examples"
    assert json.loads(nlo(*command, tmp_path / "b.jsonl", "--writer", "decoder").ok().out)["writer"] == "decoder"
    assert not knows_language(DEFAULT_WRITER, ["Warum wurde meine Karte gestern abgelehnt?", "我的卡丢了"])


@pytest.mark.parametrize(
    ("typed", "suffix"), [(("TrackParcel", "-Refund"), "csv"), ((7, -1), "jsonl"), ((7, -1), "parquet")]
)
def test_synthetic_rows_can_be_appended_to_the_users_file(nlo, tmp_path, typed, suffix):
    texts, rng = verdicts(400), random.Random(0)
    labels = [typed[text.endswith("badly")] for text in texts]
    labels = [label.upper() if suffix == "csv" and rng.random() < 0.1 else label for label in labels]
    pd.DataFrame({"Intent": labels, "Utterance": texts}).to_csv(own := tmp_path / "own.csv", index=False)
    nlo("train", own, "--label-column", "intent", "--out", tmp_path / "run", "--no-ray", *flags()).ok()
    more = tmp_path / f"more.{suffix}"
    nlo("synthesize", tmp_path / "run", "-n", 40, "--out", more, "--no-evidence", "--no-check-labels").ok()
    read = {
        "csv": pd.read_csv,
        "parquet": pd.read_parquet,
        "jsonl": lambda file: pd.read_json(file, lines=True, dtype=False),
    }
    rows = read[suffix](more)
    assert list(rows) == ["Intent", "Utterance"]
    assert set(rows["Intent"]) == ({"TrackParcel", "'-Refund"} if suffix == "csv" else {7, -1})
    both = json.loads(nlo("inspect", own, more, "--label-column", "Intent", "--json").ok().out)
    assert (len(both["labels"]), both["sentences"]) == (2, 440)
