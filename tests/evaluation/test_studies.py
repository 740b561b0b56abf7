"""The measures behind the report's studies."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from harness import build_through, builder_for, demo_lines
from hypothesis import given
from hypothesis import strategies as st

from nlo_core import NloError, OutlineModel
from nlo_core.corpus.shards import read_shard, shard_names, training_groups, vector_column, write_shard
from nlo_core.evaluation.nearest import NearestSearch, Search, join_nearest, nearest_training
from nlo_core.metrics import nli
from nlo_core.metrics.classifier import Classifier
from nlo_core.metrics.curves import rppl_at
from nlo_core.metrics.intervals import wilson
from nlo_core.storage.location import Location

JUDGE = "cross-encoder/nli-MiniLM2-L6-H768"


@given(st.integers(1, 10_000), st.floats(0, 1))
def test_wilsons_bounds_are_where_the_score_test_begins_to_reject(count, share):
    low, high = wilson(share, count)
    assert 0 <= low <= share + 1e-12
    assert share - 1e-12 <= high <= 1
    for bound in (low, high):
        assert (share - bound) ** 2 == pytest.approx(1.96**2 * bound * (1 - bound) / count, rel=1e-3, abs=1e-12)


def test_rppl_is_read_off_a_curve_and_never_beyond_it():
    curve = [(10, 80), (40, 20), (90, 45)]
    assert [rppl_at(fppl, curve) for fppl in (10, 20, 60)] == pytest.approx([80, 40, 30])
    assert [rppl_at(fppl, curve) for fppl in (9, 91)] == [None, None]


def test_the_classifier_sees_word_order_and_a_rare_class():
    judge = Classifier(["dog bites man"] * 200 + ["man bites dog"] * 5, ["common"] * 200 + ["rare"] * 5)
    assert judge.predict(["Man bites dog", "Dog bites man"]) == ["rare", "common"]
    assert len(judge.predict(["unseen"])) == 1


def test_the_search_over_shards_finds_the_nearest_training_sentence(corpus, run):
    plan, model = build_through(builder_for(corpus, run / "stages"), "evaluation"), OutlineModel.load(run)
    folder = plan.corpus.folder
    known = [text for name in shard_names(folder, "train") for text in read_shard(folder / name)["text"].to_pylist()]
    asked = [known[-1], *demo_lines(20, seed=9)]
    centre = model.encode(known).mean(0)
    search = NearestSearch(folder, plan.vectors.folder, [Search(model.encode(asked), centre)], torch.device("cpu"))
    (nearest,) = join_nearest(map(search, training_groups(folder)))
    first, second = (torch.from_numpy(model.encode(texts) - centre) for texts in (asked, known))
    plain = 1 - torch.cosine_similarity(first.unsqueeze(1), second, dim=2)
    assert nearest.distances[:, 0] == pytest.approx(plain.min(1).values.numpy(), abs=2e-3)
    assert nearest.texts[0, 0] == known[-1]


def test_several_nearest_sentences_are_distinct_and_in_order_across_shards(tmp_path):
    corpus, vectors = Location.parse(tmp_path / "corpus"), Location.parse(tmp_path / "vectors")
    degrees = {"a": 0, "b": 20, "c": 40, "d": 90}
    for number, texts in enumerate([["d", "a", "a", "c"], ["a", "b"]]):
        angles, name = np.radians([degrees[text] for text in texts]), f"train/{number:05}.parquet"
        write_shard(corpus / name, pa.table({"text": texts, "label": [text.upper() for text in texts]}))
        write_shard(vectors / name, pa.table({"vector": vector_column(np.stack([np.cos(angles), np.sin(angles)], 1))}))
    nearest = nearest_training(corpus, vectors, np.eye(2), count=3)
    assert nearest.texts.tolist() == [["a", "b", "c"], ["d", "c", "b"]]
    assert nearest.labels.tolist() == [["A", "B", "C"], ["D", "C", "B"]]
    assert 1 - nearest.distances[0] == pytest.approx(np.cos(np.radians([0, 20, 40])), abs=1e-3)
    assert np.isfinite(nearest_training(corpus, vectors, np.eye(2), count=9).distances).sum(1).tolist() == [4, 4]


def test_a_report_has_interpolation_and_neighbours(everything):
    metrics = json.loads((everything / "report/metrics.json").read_text())
    assert [row["method"] for row in metrics["interpolation"]["rows"]] == ["linear", "gradient"]
    compared = {row["system"] for row in metrics["comparison"]["rows"]}
    assert {row["system"] for row in metrics["neighbours"]["rows"]} == {"held_out", "outlines", "lstm", *compared}
    page = (everything / "report/report.html").read_text()
    assert all(f"<h2>{title}" in page for title in ("Pairs", "Codes", "Interpolation", "Nearest"))


def test_no_study_scores_real_text_under_a_model_fitted_on_it(everything):
    metrics = json.loads((everything / "report/metrics.json").read_text())
    unseen = metrics["rows"][0]["fppl"]
    assert 0.7 < metrics["interpolation"]["real_fppl"] / unseen < 1.5
    assert 0.7 < metrics["pairs"]["rows"][0]["fppl"] / unseen < 1.5


@pytest.fixture
def judge():
    pytest.importorskip("transformers")
    try:
        nli.require_labels(JUDGE, ["entailment"])
    except NloError as error:
        pytest.skip(str(error))
    return JUDGE


@pytest.mark.hub
def test_the_judge_reads_premise_then_hypothesis(judge):
    premises = ["An old man in a hat sleeps on an `EvaluationContext`.", "A man sleeps.", "A man sleeps."]
    hypotheses = ["A man sleeps.", "An old man in a hat sleeps on a context.", "A man runs."]
    assert nli.judge(judge, premises, hypotheses, torch.device("cpu")) == ["entailment", "neutral", "contradiction"]


@pytest.mark.hub
def test_a_judge_must_know_the_corpuss_labels(judge, nlo, everything, tmp_path):
    run = shutil.copytree(everything, tmp_path / "run")
    nlo("evaluate", run, "--set", f"evaluation.judge={judge}").refused("entailment", "other, same")
