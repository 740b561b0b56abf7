"""What a release stored must open in every later one. The archives here are never made again."""

import itertools
import json
import shutil
from pathlib import Path

import pytest
import torch
import yaml
from harness import DATA, PAIR_FLAGS

from nlo_core import OutlineModel
from nlo_core.corpus.survey import Survey
from nlo_core.encoders.loading import load_encoder
from nlo_core.networks.gru_decoder import GruDecoder
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import AllSettings, resolve_settings
from nlo_core.settings.flat import flatten
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from ray_jobs.tracking import store


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # its MLflow store has a relative path
    shutil.unpack_archive(DATA / "run-v1.zip", tmp_path)
    return tmp_path


@pytest.fixture
def second(tmp_path, monkeypatch):
    """A run with every prior, and every baseline that needs neither pairs nor the hub."""
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(DATA / "run-v2.zip", tmp_path)
    return json.loads((tmp_path / "expected.json").read_text())


def assert_same_settings(now, released):
    """Every key of today's is compared: one that is newer than the release must have its default."""
    expected = AllSettings().flat() | released
    assert {key: repr(value) for key, value in now.items()} == {key: repr(value) for key, value in expected.items()}


def test_a_version_2_run_writes_what_it_wrote(second):
    for call in second["calls"]:
        assert OutlineModel.load("run", prior=call["prior"]).sample(5, seed=0, **call["options"]) == call["samples"]


def test_a_version_2_runs_own_command_changes_nothing_that_it_stored(nlo, second):
    def files():
        return {file: file.read_bytes() for file in Path("run").glob("[ms]*/**/*.*")}

    def record():
        return RunFolder(Location.parse("run")).record().model_dump(exclude={"tracking"})

    def metrics():
        return json.loads(Path("run/report/metrics.json").read_text())

    figures = metrics()

    before, settings = (files(), record()), flatten(yaml.safe_load(Path("run/config.yaml").read_text()))
    nlo("train", *second["arguments"]).ok()
    assert (files(), record()) == before
    assert {key: value for key, value in metrics().items() if key in figures} == figures
    assert_same_settings(flatten(yaml.safe_load(Path("run/config.yaml").read_text())), settings)


def test_a_version_2_run_is_logged_to_its_own_mlflow_run(nlo, second):
    folder, uri = RunFolder(Location.parse("run")), store.store_uri("sqlite:///mlflow.db")
    client = store.open_store(uri)
    run_id = client.create_run(store.experiment_id(client, uri)).info.run_id
    folder.update(tracking=folder.tracking().model_copy(update={"uri": uri, "run_id": run_id}))
    for _ in range(2):
        nlo("train", *second["arguments"]).ok()
        assert folder.tracking().run_id == run_id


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


@pytest.mark.parametrize("decoder", ["gru", "lstm", "transformer", "pretrained"])
def test_a_version_3_model_writes_what_it_wrote(tmp_path, decoder):
    """Each has the lexical term, whitening, a fitted noise and constraints. The first has a corrector too."""
    shutil.unpack_archive(DATA / "models-v3.zip", tmp_path)
    expected, model = json.loads((tmp_path / "expected.json").read_text()), OutlineModel.load(tmp_path / decoder)
    vectors = model.encode(expected["sentences"])
    assert expected["models"][decoder] == {
        "samples": model.sample(3, seed=0),
        "decoded": model.decode(vectors),
        "searched": model.decode(vectors, candidates=5, seed=0),
    }


def test_a_stored_gated_decoder_gives_the_loss_that_it_gave(tmp_path):
    shutil.unpack_archive(DATA / "decoder-v2.zip", tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    batch = torch.tensor(expected["vectors"]), torch.tensor(expected["tokens"]), torch.tensor([4])
    assert GruDecoder.load(Part.open(Location.parse(tmp_path / "decoder")), None).loss(*batch).item() == pytest.approx(
        expected["loss"]
    )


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


@pytest.mark.parametrize("revision", [1, 2])
@pytest.mark.parametrize("preset", ["demo", "cpu", "gpu", "paper"])
def test_a_revision_of_a_preset_has_every_value_that_was_released(preset, revision):
    now = resolve_settings(preset, {"preset_revision": revision}).flat()
    assert_same_settings(now, json.loads((DATA / "settings-2.json").read_text())[f"{preset} {revision}"])
    assert flatten(json.loads((DATA / f"presets-{revision}.json").read_text())[preset]).items() <= now.items()


@pytest.mark.parametrize("line", (DATA / "stage-keys-1.jsonl").read_text().splitlines(), ids=itertools.count())
def test_every_kind_of_stage_has_the_keys_that_it_had(line):
    case = json.loads(line)
    settings = resolve_settings(case["preset"], {"preset_revision": 2} | case["changes"])
    survey = Survey("digest", 1000, 0, [], False, **case["survey"])
    stages = Plan(settings, survey, case["pretrained"], Location.parse("cache")).stages
    assert {name: f"{stage.key} {stage.checkpoint_key}" for name, stage in stages.items()} == case["keys"]


def test_systems_that_a_stored_run_never_had_are_sized_by_its_preset(stored):
    settings = RunFolder(Location.parse(stored / "run")).plan({}).settings
    assert settings.transformer == resolve_settings("demo", {}).transformer != AllSettings().transformer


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
