"""What a release stored must open in every later one. The archives here are never made again."""

import json
import shutil

import pytest
import torch
import yaml
from harness import DATA, PAIR_FLAGS

from nlo_core import OutlineModel, presets
from nlo_core.config import Settings
from nlo_core.decoding.network import Decoder
from nlo_core.encoders import load_encoder
from nlo_core.run_folder import RunFolder
from nlo_core.storage import Location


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


def test_a_version_2_model_writes_what_it_wrote(tmp_path):
    shutil.unpack_archive(DATA / "model-v2.zip", tmp_path)
    expected, model = json.loads((tmp_path / "expected.json").read_text()), OutlineModel.load(tmp_path / "model")
    assert model.decode(model.encode(expected["sentences"])) == expected["decoded"]
    for prior, samples in expected["priors"].items():
        assert OutlineModel.load(tmp_path / "model", prior=prior).sample(5, seed=0) == samples
    for system, samples in expected["systems"].items():
        assert model.sample(5, seed=0, system=system) == samples


def test_a_stored_gated_decoder_gives_the_loss_that_it_gave(tmp_path):
    shutil.unpack_archive(DATA / "decoder-v2.zip", tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    batch = torch.tensor(expected["vectors"]), torch.tensor(expected["tokens"]), torch.tensor([4])
    assert Decoder.load(Location.parse(tmp_path / "decoder")).loss(*batch).item() == pytest.approx(expected["loss"])


@pytest.mark.parametrize("name", ["lsa", "word2vec", "elmo", "mlm"])
def test_a_stored_encoder_gives_the_vectors_that_it_gave(tmp_path, name):
    shutil.unpack_archive(DATA / "model-v2.zip", tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    encoder = load_encoder(Location.parse(tmp_path / "encoders" / name), torch.device("cpu"))
    assert encoder.encode(expected["sentences"]).ravel().tolist() == pytest.approx(expected["encoders"][name], abs=1e-4)


def test_a_version_1_run_is_finished_under_its_own_settings(nlo, stored):
    run = stored / "run"
    outcome = nlo("train", stored / "pairs.jsonl", *PAIR_FLAGS, "--out", run, "--config", run / "config.yaml").ok()
    assert outcome.err.count("reused") == 12
    assert "Scores of 20 samples" in nlo("evaluate", run, "--set", "evaluation.samples=20").ok().out


def test_a_run_goes_on_under_the_presets_that_it_began_with(nlo, stored):
    def settings(out):
        return yaml.safe_load(nlo("train", "pairs.jsonl", "--out", out, "--preset", "cpu", "--dry-run").ok().out)

    old, new = settings(stored / "run"), settings(stored / "new")
    assert (old["decoder"]["direct"], old["sampling"]["noise"], old["encoder"]["batch_size"]) == (False, 0, 128)
    assert (new["decoder"]["direct"], new["sampling"]["noise"], new["encoder"]["batch_size"]) == (True, 1, 48)


@pytest.mark.parametrize("preset", presets.PRESETS)
def test_the_first_revision_of_a_preset_has_the_values_that_were_released(preset):
    released = presets.flatten(json.loads((DATA / "presets-1.json").read_text())[preset])
    now = presets.resolve(preset, {"preset_revision": 1})
    assert released.items() <= presets.flatten(now.model_dump(mode="json")).items()
    assert (now.sampling.noise, now.decoder.direct, now.encoder.task_weight) == (0, False, 0)
    assert (now.decoder.gated, now.decoder.vector_scale) == (False, 1)


@pytest.mark.parametrize("preset", presets.PRESETS)
def test_the_second_revision_of_a_preset_has_the_values_that_were_released(preset):
    released = presets.flatten(json.loads((DATA / "presets-2.json").read_text())[preset])
    now = presets.resolve(preset, {"preset_revision": 2})
    assert released.items() <= presets.flatten(now.model_dump(mode="json")).items()


def test_systems_that_a_stored_run_never_had_are_sized_by_its_preset(stored):
    settings = RunFolder(Location.parse(stored / "run")).plan({}).settings
    assert settings.transformer == presets.resolve("demo", {}).transformer != Settings().transformer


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
