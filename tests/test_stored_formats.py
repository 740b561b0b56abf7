"""What a release stored must open in every later one. The archives here are never made again."""

import json
import shutil

import pytest
from harness import DATA, PAIR_FLAGS

from nlo_core import OutlineModel


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # its MLflow store has a relative path
    shutil.unpack_archive(DATA / "run-v1.zip", tmp_path)
    return tmp_path


def test_a_version_1_model_writes_what_it_wrote(stored):
    expected, model = json.loads((stored / "expected.json").read_text()), OutlineModel.load(stored / "run")
    vectors = model.encode(expected["sentences"])
    assert vectors.ravel().tolist() == pytest.approx(expected["vectors"], abs=1e-4)
    assert model.decode(vectors) == expected["decoded"]
    for system, samples in expected["samples"].items():
        assert model.sample(5, seed=0, system=system) == samples
    for system, samples in expected["steered"].items():
        assert model.sample(3, seed=0, system=system, label="same", given=expected["sentences"][0]) == samples


def test_a_version_1_run_is_finished_under_its_own_settings(nlo, stored):
    run = stored / "run"
    outcome = nlo("train", stored / "pairs.jsonl", *PAIR_FLAGS, "--out", run, "--config", run / "config.yaml").ok()
    assert outcome.err.count("reused") == 12
    assert "Scores of 20 samples" in nlo("evaluate", run, "--set", "evaluation.samples=20").ok().out


def test_a_version_1_sweep_is_finished_under_its_own_settings(nlo, stored):
    run = stored / "run"
    options = [
        "--config",
        run / "best.yaml",
        "--set",
        "gan.hidden=16",
        "--space",
        stored / "space.yaml",
        "--min-bleu",
        0,
    ]
    outcome = nlo("sweep", stored / "pairs.jsonl", *PAIR_FLAGS, "--out", run, *options).ok()
    assert "246.37" in outcome.out


@pytest.mark.parametrize("file", ["run.json", "config.yaml"])
def test_a_later_version_is_refused(nlo, run, file):
    (run / file).write_text('{"version": 2}')
    nlo("evaluate", run).refused("Upgrade nlo")
