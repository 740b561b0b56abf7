"""With `sampling.no_copies`, no sample is a training sentence or repeats another."""

import json
import random
import shutil

import numpy as np
import pytest
from harness import train_here, verdicts, write_lines

from nlo_core import OutlineModel
from nlo_core.corpus.shards import sample_texts
from nlo_core.generation.copy_filter import CopyFilter

LEARNS_BY_HEART = {"tokeniser.min_count": 1, "decoder.steps": 150, "decoder.learning_rate": 0.02, "systems": "ngram"}


@pytest.fixture(scope="module")
def plans(tmp_path_factory):
    """The same networks with the filter and without, on a corpus that has an eighth of all possible sentences."""
    folder = tmp_path_factory.mktemp("copies")
    corpus = write_lines(folder / "corpus.txt", verdicts(2200))
    return folder, {
        name: train_here(corpus, folder / name, LEARNS_BY_HEART | {"sampling.no_copies": on}, cache=folder / "stages")
        for name, on in {"with": True, "without": False}.items()
    }


@pytest.fixture(scope="module")
def training(plans):
    return sample_texts(plans[1]["with"].corpus.folder, "train", 10_000)


@pytest.fixture(scope="module")
def copies(plans):
    return CopyFilter.load(plans[1]["with"].stages["copy_filter"].part)


def new_sentences(rows, seed):
    return [f"new {seed} {row}" for row in rows]


@pytest.mark.parametrize("system", ["outlines", "ngram"])
def test_a_model_that_is_moved_alone_writes_no_copy_and_no_repeat(plans, training, tmp_path, system):
    def written(name):
        model = OutlineModel.load(shutil.copytree(plans[0] / name / "model", tmp_path / name))
        return model.sample(500, temperature=1, seed=0, system=system)

    plain, filtered = written("without"), written("with")
    assert set(plain) & set(training)
    assert len(set(plain)) < 500
    assert len(set(filtered) - set(training)) == len(filtered) == 500


def test_the_report_says_how_many_were_drawn_again(plans):
    def usual(name):
        rows = json.loads((plans[0] / name / "report/metrics.json").read_text())["rows"]
        return next(row for row in rows if (row["system"], row["decoding"]) == ("ngram", "T=1.0"))

    assert usual("with")["copy_rate"] == 0 < usual("without")["copy_rate"]
    assert "copies_redrawn" in usual("with")
    assert "copies_redrawn" not in usual("without")
    assert [">Redrawn<" in (plans[0] / name / "report/report.html").read_text() for name in plans[1]] == [True, False]


def test_case_and_spacing_hide_no_copy(copies, training):
    disguised = [f" {line.upper().replace(' ', '  ')}" for line in training]
    assert all(line.startswith("new") for line in copies.redrawn(disguised, new_sentences, 0))


def test_the_stored_filter_cannot_prove_that_a_sentence_was_in_the_corpus(copies):
    others = new_sentences(range(5000), "first")
    mistaken = np.mean(np.array(others) != np.array(copies.redrawn(others, new_sentences, 0)))
    assert 0.08 < mistaken < 0.14


@pytest.mark.parametrize("seed", range(4))
def test_the_share_of_copies_is_estimated_without_the_filters_mistakes(copies, training, seed):
    rng = random.Random(seed)
    copied, repeated = rng.randrange(1000), rng.randrange(1000)
    lines = new_sentences(range(4000 - copied - repeated), seed)
    lines += rng.sample(training, copied) + rng.choices(lines, k=repeated)
    assert copies.copy_rate(lines) == pytest.approx((copied + repeated) / 4000, abs=0.02)


def test_a_decoding_with_one_sentence_ends_after_little_work(copies):
    asked = []

    def same(rows, seed):
        asked.extend(rows)
        return ["only this"] * len(rows)

    assert copies.redrawn(["only this"] * 1000, same, 0) == ["only this"] * 1000
    assert len(asked) < 2100
