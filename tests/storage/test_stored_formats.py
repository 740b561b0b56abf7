"""What a release stored must open in every later one. The archives here are never made again."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from harness import DATA, PAIR_FLAGS, run_nlo

from nlo_core import OutlineModel
from nlo_core.encoders.loading import load_encoder
from nlo_core.networks.gru_decoder import GruDecoder
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import AllSettings, resolve_settings, settings_from
from nlo_core.storage import migrate
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part
from ray_jobs.probed_encoders import swept_encoders
from ray_jobs.trials.state import SweepRequest, SweepState, starting_settings
from tune_spaces.space import SpaceFile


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


def test_a_version_2_run_writes_what_it_wrote(second):
    for call in second["calls"]:
        assert OutlineModel.load("run", prior=call["prior"]).sample(5, seed=0, **call["options"]) == call["samples"]


@pytest.fixture
def third(tmp_path, monkeypatch):
    """Runs and sweeps of version 3, finished and stopped. Calling it with one's name gives what that did."""
    monkeypatch.chdir(tmp_path)
    with zipfile.ZipFile(DATA / "runs-v3.zip") as archive:
        archive.extractall()
    return lambda name: json.loads(Path(f"{name}.json").read_text())


def stored_files(run):
    return {file: file.read_bytes() for file in Path(run).glob("[ms][ot]*/**/*.*")}


def check_samples(path, stored, prior=None, **options):
    """Without its filter, a model writes what it wrote. With it, only the samples that it refuses are others."""
    unfiltered, model = (OutlineModel.load(path, prior=prior, keep_personal=keep) for keep in (True, False))
    assert unfiltered.sample(len(stored), seed=0, **options) == stored
    same = [new == old for new, old in zip(model.sample(len(stored), seed=0, **options), stored, strict=True)]
    assert same == model._outlines.filter.passes(stored)


def made(outcome):
    """The stages that a command built."""
    return {line.split()[0] for line in outcome.ok().err.splitlines() if "done in" in line}


def test_a_version_2_runs_own_command_only_scores_it_again(nlo, second):
    before = stored_files("run")
    assert made(nlo("train", *second["arguments"], "--no-ray")) == {"evaluation"}
    assert before.items() <= stored_files("run").items()
    assert made(nlo("train", *second["arguments"])) == set()


@pytest.mark.parametrize("name", ["whole", "hub", "words", "external", "sweep"])
def test_a_version_3_run_writes_what_it_wrote_and_is_not_changed_by_that(third, name):
    expected, before = third(name), {file: file.read_bytes() for file in Path(name).rglob("*.*")}
    for call, samples in expected["samples"].items():
        prior, system = call.split()
        check_samples(name, samples, prior, system=system)
    model, vectors = OutlineModel.load(name), np.array(expected["vectors"], np.float32)
    assert model.decode(vectors) == expected["decoded"]
    assert all(row["nearest"] for row in model.recover(vectors))
    if name != "external":
        np.testing.assert_allclose(model.encode(expected["sentences"]), vectors, atol=1e-4)
    if name not in ("external", "whole"):  # whose candidates came from its corrector
        assert model.decode(vectors, candidates=5, seed=0) == expected["searched"]
    assert {file: file.read_bytes() for file in Path(name).rglob("*.*")} == before


@pytest.mark.parametrize("name", ["whole", "hub", "words", "external"])
def test_a_version_3_runs_own_command_only_scores_it_again(nlo, third, name):
    before = stored_files(name)
    assert made(nlo(*third(name)["arguments"])) == {"evaluation"}
    assert before.items() <= stored_files(name).items()
    assert made(nlo(*third(name)["arguments"])) == set()


@pytest.fixture
def fourth(tmp_path, monkeypatch):
    """Runs and sweeps of version 4, finished and stopped. Their corpus has an address and a rare name."""
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(DATA / "runs-v4.zip", tmp_path)
    return lambda name: json.loads(Path(f"{name}.json").read_text())


@pytest.mark.parametrize("name", ["replace", "withhold", "keep", "limited"])
def test_a_version_4_run_writes_what_it_wrote_and_its_command_only_scores_it_again(nlo, fourth, name):
    before = stored_files(name)
    assert OutlineModel.load(name).sample(20, seed=0, temperature=1) == fourth(name)["samples"]
    assert made(nlo(*fourth(name)["arguments"], "--no-ray")) == {"evaluation"}
    assert before.items() <= stored_files(name).items()
    assert made(nlo(*fourth(name)["arguments"])) == set()
    assert ("oyelaran" in Path(name, "report/metrics.json").read_text()) == (name == "keep")


def test_a_version_4_run_whose_names_were_guessed_says_so_and_retrains_with_overwrite(nlo, fourth):
    command = [*fourth("replace")["arguments"], "--no-ray"]
    assert "An earlier release replaced" in nlo(*command, "--dry-run").ok().err
    assert {"corpus", "decoder"} <= made(nlo(*command, "--overwrite"))
    assert "An earlier release replaced" not in nlo(*command, "--dry-run").ok().err
    assert "filter" in json.loads(Path("replace/model/manifest.json").read_text())["parts"]
    assert "would run" not in nlo(*command, "--overwrite", "--dry-run").ok().out


def test_a_version_4_run_that_withholds_refuses_to_write_once_its_text_is_gone(nlo, fourth):
    def values(outcome):
        return outcome.ok().out.count("oyelaran") + outcome.out.count("wanjiru okonkwo")

    many = ["-n", 500, "--seed", 0, "--temperature", 1.5]
    Path("withhold/config.yaml").write_text("note: [")
    Path("latest").symlink_to("withhold/model")
    assert [values(nlo("sample", path, *many)) for path in ("withhold", "withhold/model", "latest")] == [0, 0, 0]
    shutil.rmtree("withhold/stages")
    for command in ("sample", "interpolate"):
        nlo(command, "withhold").refused("--keep-personal")
    assert values(nlo("sample", "withhold", *many, "--keep-personal")) > 0
    model = OutlineModel.load("withhold")
    assert len(model.decode(model.encode(["one red cats"]))) == 1


def test_a_bare_model_of_version_3_writes_no_address_or_listed_name(tmp_path):
    shutil.unpack_archive(DATA / "models-v3.zip", tmp_path)
    texts = ["Ask jo@mail.org.", "Ask Maria Keller.", "The cat sat."]
    assert OutlineModel.load(tmp_path / "gru")._outlines.filter.passes(texts) == [False, False, True]


def test_a_stopped_version_4_run_goes_on_from_its_checkpoint(nlo, fourth):
    assert "decoder: carrying on from step 25 of 400" in nlo(*fourth("stopped")["arguments"], "--no-ray").ok().err


def test_a_version_4_sweep_keeps_its_trials(nlo, fourth):
    assert OutlineModel.load("sweep").sample(20, seed=0, temperature=1) == fourth("sweep")["samples"]
    for name, ended in (("sweep", 4), ("stopped-sweep", 2)):
        outcome = nlo(*fourth(name)["arguments"], "--dry-run").ok()
        assert f"# trials: {ended} of 4 have ended" in outcome.out
        assert "would run" not in outcome.out


def test_a_version_3_run_trains_on_from_its_checkpoint(nlo, third):
    outcome = nlo(
        "train",
        "labelled.jsonl",
        "--label-column=label",
        "--out=whole",
        "--set=gan.steps=75",
        "--no-ray",
        "--overwrite",
    )
    assert made(outcome) == {"gan", "evaluation"}
    assert "gan: carrying on from step 50 of 75" in outcome.err


@pytest.mark.parametrize("archive", ["stopped-v2.zip", "runs-v3.zip"])
def test_a_stopped_run_goes_on_from_its_checkpoint(nlo, tmp_path, monkeypatch, archive):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(DATA / archive, tmp_path)
    outcome = nlo(*json.loads(Path("stopped.json").read_text())["arguments"], "--no-ray")
    assert made(outcome) == {"decoder", "gan", "evaluation"}
    assert "decoder: carrying on from step 100 of 400" in outcome.err


def leaderboard():
    """Without the fields that are null, as a later release may add some."""
    text = Path("sweep/sweep/leaderboard.json").read_text()
    return json.loads(text, object_hook=lambda own: {key: value for key, value in own.items() if value is not None})


def test_a_version_3_sweeps_own_command_runs_no_trial(nlo, third):
    before, board = stored_files("sweep"), leaderboard()
    assert made(nlo("evaluate", "sweep")) == {"evaluation"}  # which the sweep would start Ray for
    assert made(nlo(*third("sweep")["arguments"])) == set()
    assert before.items() <= stored_files("sweep").items()
    after = leaderboard()
    for now, then in zip(after["rows"], board["rows"], strict=True):
        assert now | {"rank": 0, "tied": False} == then | {"rank": 0, "tied": False}  # ties now need replicates
    assert after["min_bleu"] == board["min_bleu"]
    assert all(old.items() <= new.items() for old, new in zip(board["decoders"], after["decoders"], strict=True))
    reseeded = json.loads(Path("sweep/sweep/journal.json").read_text())["conclusion"]["reseeded"]
    assert max(reseeded) - min(reseeded) == board["spread"]
    assert {each.name for each in swept_encoders(Location.parse("sweep"))} == {"gru", "lsa"}


def test_an_encoder_whose_prior_diverged_is_probed_too(third):
    journal = json.loads((file := Path("sweep/sweep/journal.json")).read_text())
    for trial in journal["trials"]:
        trial |= {"state": "diverged", "rungs": []} if trial["settings"]["encoder.name"] == "lsa" else {}
    file.write_text(json.dumps(journal))
    found = swept_encoders(Location.parse("sweep"))
    assert [(each.name, each.known["rppl"] is None) for each in found] == [("gru", False), ("lsa", True)]


def test_a_version_3_sweep_that_no_later_command_has_touched_keeps_its_trials(nlo, third):
    outcome = nlo(*third("sweep")["arguments"], "--dry-run").ok()
    assert "# trials: 4 of 4 have ended" in outcome.out
    assert "would run" not in outcome.out


def test_a_finished_version_3_sweep_starts_from_what_its_preset_had_then(third):
    config = Path("sweep/config.yaml")
    config.write_text(config.read_text().replace("preset: cpu", "preset: demo"))
    assert starting_settings(RunFolder(Location.parse("sweep")))["decoder.noise"] == 0.9


def stopped_sweep():
    folder = RunFolder(Location.parse("stopped-sweep"))
    plan = folder.plan(starting_settings(folder))
    space = SpaceFile.model_validate(yaml.safe_load(Path("space.yaml").read_text()))
    return SweepState(plan, SweepRequest("space.yaml", space, min_bleu=0), folder)


def test_a_stopped_version_3_sweep_finds_the_decoders_that_no_trial_has_reached(third):
    for _ in ("as version 3 stored it", "as it is stored now"):
        sweep = stopped_sweep()
        assert len(sweep.journal.trials) == 3
        assert [plan.decoder.finished() for _, plan in sweep.decoders] == [True] * 4
        sweep.begin()


@pytest.mark.ray
@pytest.mark.slow
def test_a_stopped_version_3_sweep_keeps_its_trials_and_its_decoders(third):
    def trials(name):
        return [
            (each["state"], len(each["rungs"]))
            for each in json.loads(Path(name, "sweep/journal.json").read_text())["trials"]
        ]

    outcome = run_nlo(*third("stopped-sweep")["arguments"])
    assert made(outcome) == {"Trials", "ngram", "evaluation"}
    assert outcome.err.count("  trial ") == 2
    assert trials("stopped-sweep") == trials("sweep")


@pytest.mark.ray
@pytest.mark.slow
def test_a_stopped_version_4_sweep_ends_as_the_unbroken_one_did(fourth):
    def trials(name):
        journal = json.loads(Path(name, "sweep/journal.json").read_text())
        return [(each["settings"], each["state"], len(each["rungs"])) for each in journal["trials"]]

    ended = [trial for trial in trials("stopped-sweep") if trial[1] != "unfinished"]
    assert run_nlo(*fourth("stopped-sweep")["arguments"]).ok().err.count("  trial ") == 4 - len(ended)
    assert trials("stopped-sweep") == trials("sweep")


def test_a_sweep_that_is_repeated_without_its_baselines_keeps_them(nlo, third):
    arguments = third("sweep")["arguments"]
    del arguments[arguments.index("--systems") : arguments.index("--systems") + 2]
    nlo("evaluate", "sweep").ok()
    nlo(*arguments).ok()
    nlo(*arguments, "--systems", "rnn").refused("baselines that this would remove: ngram", "--overwrite")
    assert OutlineModel.load("sweep").systems == ["outlines", "ngram"]


def test_every_kind_of_stage_is_found_where_version_3_put_it(third, tmp_path):
    for number, case in enumerate(third("stage-folders")):
        folder = RunFolder(Location.parse(tmp_path / str(number)))
        folder.config.write_bytes(case["config"].encode())
        folder.record_file.write_json(
            {"format": "nlo-run", "version": 1, "cache": None} | {key: case[key] for key in ("survey", "pretrained")}
        )
        (folder.stages / case["stages"]["corpus"][0] / "stage.json").write_json({"files": {}})
        found = {stage.name: [stage.folder.name, stage.checkpoint_key] for stage in folder.plan({}).training_stages()}
        assert found == {name: stage for name, stage in case["stages"].items() if name != "corrector"}


def test_a_corpus_that_is_now_read_differently_leaves_the_model_and_says_so(nlo, second):
    before = stored_files("run")
    Path("corpus.txt").write_text(Path("corpus.txt").read_text() + "One more.\n")
    nlo("train", *second["arguments"]).refused("gave 300 sentences", "with 301 sentences", "--overwrite to retrain")
    assert stored_files("run") == before


def test_a_version_1_model_writes_what_it_wrote(stored):
    expected, model = json.loads((stored / "expected.json").read_text()), OutlineModel.load(stored / "run")
    vectors = model.encode(expected["sentences"])
    assert vectors.ravel().tolist() == pytest.approx(expected["vectors"], abs=1e-4)
    assert model.decode(vectors) == expected["decoded"]
    for system, samples in expected["samples"].items():
        check_samples(stored / "run", samples, system=system)
    for system, samples in expected["steered"].items():
        check_samples(stored / "run", samples, system=system, label="same", given=expected["sentences"][0])


def test_a_version_2_model_writes_what_it_wrote(tmp_path):
    shutil.unpack_archive(DATA / "model-v2.zip", tmp_path)
    expected, model = json.loads((tmp_path / "expected.json").read_text()), OutlineModel.load(tmp_path / "model")
    assert model.decode(model.encode(expected["sentences"])) == expected["decoded"]
    for prior, samples in expected["priors"].items():
        check_samples(tmp_path / "model", samples, prior)
    for system, samples in expected["systems"].items():
        check_samples(tmp_path / "model", samples, system=system)


@pytest.mark.parametrize("decoder", ["gru", "lstm", "transformer", "pretrained"])
def test_a_version_3_model_writes_what_it_wrote(tmp_path, decoder):
    """Each has the lexical term, whitening, a fitted noise and constraints. The first has a corrector too."""
    shutil.unpack_archive(DATA / "models-v3.zip", tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    model = OutlineModel.load(tmp_path / decoder, keep_personal=True)
    vectors = model.encode(expected["sentences"])
    model._outlines.writer = model._outlines.paraphraser  # that release barred repeated words in decoding too
    stored = expected["models"][decoder]
    assert (model.sample(3, seed=0), model.decode(vectors)) == (stored["samples"], stored["decoded"])
    if decoder != "gru":  # whose candidates came from its corrector
        assert model.decode(vectors, candidates=5, seed=0) == stored["searched"]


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
    command = ["train", stored / "pairs.jsonl", *PAIR_FLAGS, "--out", run, "--no-ray"]
    assert made(nlo(*command, "--config", run / "config.yaml")) == {"evaluation"}
    assert made(nlo(*command, "--preset", "demo")) == set()
    assert "Scores of 20 samples" in nlo("evaluate", run, "--set", "evaluation.samples=20").ok().out


def test_a_stored_settings_file_gives_a_new_run_what_was_done_then(nlo, stored):
    options = ["--out", "new", "--config", "run/best.yaml", "--settings"]
    found = yaml.safe_load(nlo("train", "pairs.jsonl", *PAIR_FLAGS, *options).ok().out)
    assert (found["decoder"]["direct"], found["decoder"]["keep_bleu"], found["encoder"]["fit_width"]) == (
        False,
        None,
        False,
    )
    assert found["sampling"].items() >= {"noise": 0, "beam": None, "real_words": False, "no_loops": False}.items()


def test_a_version_4_run_of_the_gpu_preset_gains_nothing_that_the_preset_has_gained(tmp_path):
    later = {"decoder.muon": False, "transformer.muon": False, "evaluation.noises": [], "evaluation.openings": []}
    later |= {"sampling.beam": None, "sampling.no_copies": False, "evaluation.length_rewards": [0]}
    today = resolve_settings("gpu", {}).flat()
    stored = {key: value for key, value in today.items() if key not in later} | {"version": 4}
    found = settings_from(migrate.settings(stored, Location.parse(tmp_path))).flat()
    assert found == today | later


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
    nlo("evaluate", run).ok()
    outcome = nlo("sweep", stored / "pairs.jsonl", *PAIR_FLAGS, "--out", run, *options).ok()
    assert "246.37" in outcome.out


@pytest.mark.parametrize("file", ["run.json", "config.yaml"])
def test_a_later_version_is_refused(nlo, run, file):
    (run / file).write_text('{"format": "nlo-run", "version": 6}')
    nlo("evaluate", run).refused("Upgrade nlo")
