"""All that `nlo train` does before, or without, starting Ray."""

import socket
import subprocess
import sys

import pytest
import torch
import yaml
from harness import flags, write_lines

from nlo_core import OutlineModel
from nlo_core.kernels.nvidia_smi import shareable_gpu_bytes
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.pipeline.settings import resolve_settings
from nlo_core.settings.flat import flatten
from nlo_core.storage.location import Location


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_help_imports_nothing_heavy():
    log = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ray_jobs", "--help"], capture_output=True, text=True
    )
    assert "reconstruct" in log.stdout
    imported = {line.rpartition("|")[2].strip() for line in log.stderr.splitlines()}
    assert "typer" in imported
    assert not {"torch", "ray", "mlflow", "numpy"} & imported


def test_settings_come_from_the_preset_then_the_file_then_set(nlo, corpus, tmp_path):
    (file := tmp_path / "s.yaml").write_text(
        "\ufeffdecoder:\r\n  noise: 0.5\r\n  steps: 7\r\ngan.penalty: 2\r\nvectors:\r\n"
    )
    options = ["--preset", "cpu", "--config", file, "--set", "decoder.steps=9", "--set", "decoder.learning_rate=1e-3"]
    outcome = nlo("train", corpus, "--out", tmp_path / "run", *options, "--seed", 4, "--settings").ok()
    found = yaml.safe_load(outcome.out)
    assert [found["decoder"][key] for key in ("hidden", "noise", "steps", "learning_rate")] == [256, 0.5, 9, 0.001]
    assert (found["gan"]["penalty"], found["seed"]) == (2, 4)
    assert not (tmp_path / "run").exists()


def test_epochs_that_are_asked_for_lift_the_presets_step_counts():
    assert resolve_settings("demo", {"decoder.epochs": 30}).decoder.steps_for(48_000) == 30_000
    assert resolve_settings("cpu", {"decoder.epochs": 30, "decoder.max_steps": 9}).decoder.steps_for(48_000) == 9


def test_a_runs_config_reproduces_it(nlo, corpus, trained):
    command = ["train", corpus, "--out", trained, "--config", trained / "config.yaml"]
    assert nlo(*command, "--settings").ok().out.startswith((trained / "config.yaml").read_text())
    assert nlo(*command, "--dry-run").ok().would_run == []


def pretend_gpu(monkeypatch, driver_works=True, capability=(8, 6)):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: driver_works)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_100", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)


@pytest.mark.parametrize(
    ("driver_works", "capability", "preset"), [(True, (7, 5), "gpu"), (False, (8, 6), "cpu"), (True, (7, 0), "cpu")]
)
def test_with_no_preset_the_hardware_decides(nlo, corpus, tmp_path, monkeypatch, driver_works, capability, preset):
    pretend_gpu(monkeypatch, driver_works, capability)
    outcome = nlo("train", corpus, "--out", tmp_path, "--settings").ok()
    assert f"Using the {preset} preset" in outcome.err
    assert yaml.safe_load(outcome.out)["preset"] == preset


@pytest.mark.parametrize(
    ("fewest", "options", "decoder", "muon"),
    [
        (50_000, [], "gru", False),
        (500, [], "transformer", True),
        (500, ["--limit", 400], "gru", False),
        (50_000, ["--decoder", "transformer"], "transformer", True),
    ],
)
def test_the_gpu_presets_decoder_suits_the_corpus(nlo, corpus, tmp_path, monkeypatch, fewest, options, decoder, muon):
    monkeypatch.setattr("nlo_core.pipeline.request._FEWEST_FOR_A_TRANSFORMER", fewest)
    outcome = nlo("train", corpus, "--out", tmp_path, "--preset", "gpu", *options, "--settings").ok()
    found = yaml.safe_load(outcome.out)["decoder"]
    assert (found["name"], found["muon"]) == (decoder, muon)
    assert ("as the corpus is small" in outcome.err) == (decoder == "gru")


@pytest.mark.parametrize(
    ("cards", "gigabytes"),
    [
        (["81920, Default, Disabled", "24576, Default, [N/A]"], 24),
        (["81920, Default, Enabled"], 0),
        (["81920, Exclusive_Process, Disabled"], 0),
        (["[Insufficient Permissions], Default, [N/A]"], 0),
        ([], 0),
    ],
)
def test_actors_share_only_a_gpu_that_allows_it(tmp_path, monkeypatch, cards, gigabytes):
    write_lines(tmp_path / "nvidia-smi", ["#!/bin/sh", *(f"echo '{card}'" for card in cards)]).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert shareable_gpu_bytes() == gigabytes * 2**30


def test_a_run_keeps_its_preset_when_the_hardware_changes(nlo, corpus, run, monkeypatch):
    config = yaml.safe_load((run / "config.yaml").read_text())
    (run / "config.yaml").write_text(yaml.safe_dump(config | {"preset": "cpu"}))
    pretend_gpu(monkeypatch)
    assert yaml.safe_load(nlo("train", corpus, "--out", run, "--settings").ok().out)["preset"] == "cpu"


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_scoring_says_so_when_it_lacks_the_gpu_that_was_asked_for(nlo, run):
    outcome = nlo("evaluate", run, "--set", "compute.device=cuda", "--set", "evaluation.samples=50").ok()
    assert "this machine has no GPU, so its CPU scores" in outcome.err


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
@pytest.mark.parametrize("how", [[], ["--no-ray"]])
def test_cuda_that_torch_cannot_use_is_refused_with_the_node_and_both_versions(nlo, corpus, tmp_path, monkeypatch, how):
    write_lines(tmp_path / "nvidia-smi", ["#!/bin/sh", "echo '535.104.05, NVIDIA A10G'"]).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    outcome = nlo("train", corpus, "--out", tmp_path / "run", *flags({"compute.device": "cuda"}), *how)
    outcome.refused(socket.gethostname(), "driver 535.104.05", "CUDA 13.0")
    assert not (tmp_path / "run/stages").exists()


def test_the_paper_preset_has_the_published_settings():
    published = {
        "corpus.max_words": 50,
        "tokeniser.kind": "word",
        "tokeniser.size": 80_000,
        "vectors.standardise": False,
        "decoder.noise": 0.2,
        "decoder.learning_rate": 2e-4,
        "decoder.betas": (0.5, 0.9),
        "gan.critic_steps": 5,
        "gan.penalty": 10,
        "gan.generator_learning_rate": 2e-4,
        "gan.critic_learning_rate": 2e-4,
        "gan.betas": (0.5, 0.9),
    }
    assert published.items() <= flatten(resolve_settings("paper", {}).model_dump()).items()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--set", "decoder.nose=1"], ["'decoder.noise'"]),
        (["--set", "penalty=1"], ["'gan.penalty'"]),
        (["--set", "decoder.noise=-1"], ["decoder.noise = -1"]),
        (["--set", "decoder.noise=.nan"], ["decoder.noise"]),
        (["--set", "decoder.noise=0,5"], ["decoder.noise = '0,5'"]),
        (["--set", "gan.steps=true"], ["gan.steps"]),
        (["--set", "gan.steps"], ["KEY=VALUE"]),
        (["--set", "corpus.valid_share=0.6", "--set", "corpus.reference_share=0.5"], ["add up"]),
        (["--workers", "0"], ["workers = 0"]),
        (["--limit", "5"], ["--limit 5"]),
        (["--preset", "huge"], ["huge", "cpu"]),
        (["--config", "absent.yaml"], ["absent.yaml"]),
        (["--reference", "absent.txt"], ["absent.txt"]),
        (["--tracking-uri", "./mlruns"], ["sqlite:///"]),
        (["--address", "127.0.0.1:port"], ["No Ray cluster answers"]),
        (["--address", "http://127.0.0.1:8265"], ["ray job submit"]),
    ],
)
def test_a_bad_option_gets_one_message(nlo, corpus, tmp_path, options, words):
    nlo("train", corpus, "--out", tmp_path / "run", *options).refused(*words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (None, "There is no file"),
        ([], "is empty"),
        (["One.", "Two."], "too small"),
        (["The same sentence."] * 1000, "1 are distinct"),
        ([f"{n} " * 60 for n in range(1000)], "corpus.max_words"),
    ],
)
def test_an_unusable_corpus_gets_one_message(nlo, tmp_path, lines, words):
    file = tmp_path / "corpus.txt"
    if lines is not None:
        write_lines(file, lines)
    nlo("train", file, "--out", tmp_path / "run").refused(words)


def test_a_folder_of_other_files_is_left_alone(nlo, corpus, tmp_path):
    (tmp_path / "config.yaml").write_text("mine")
    nlo("train", corpus, "--out", tmp_path, "--overwrite").refused("is not a run")
    assert snapshot(tmp_path) == {tmp_path / "config.yaml": b"mine"}


def test_replacing_part_of_a_model_needs_overwrite(nlo, corpus, run):
    before = snapshot(run)
    nlo("train", corpus, "--out", run, *flags({"gan.steps": 60})).refused("its prior/wgan.", "--overwrite")
    assert snapshot(run) == before


def test_the_same_command_trains_nothing_and_mends_the_model(nlo, corpus, run):
    before = OutlineModel.load(run).sample(5, seed=0)
    next((run / "model").glob("decoder-*/weights.safetensors")).write_bytes(b"")
    outcome = nlo("train", corpus, "--out", run, *flags()).ok()
    assert outcome.err.count("reused") == 10
    assert OutlineModel.load(run).sample(5, seed=0) == before
    assert str(run / "report/report.html") in outcome.out


def test_runs_share_stages_through_a_cache(nlo, corpus, run, tmp_path):
    nlo("train", corpus, "--out", tmp_path / "second", *flags(), "--cache", run / "stages").ok()
    assert OutlineModel.load(tmp_path / "second").sample(5, seed=0) == OutlineModel.load(run).sample(5, seed=0)
    nlo("evaluate", tmp_path / "second").ok()


def test_a_second_command_on_one_folder_is_refused(nlo, corpus, run):
    with RunFolder(Location.parse(run)).locked():
        nlo("train", corpus, "--out", run, *flags()).refused("in use by process")
    assert not (run / ".lock").exists()


def test_a_dead_runs_lock_expires(nlo, corpus, run):
    (run / ".lock").write_text('{"token": "t", "host": "h", "pid": 1, "time": 0}')
    assert "reused" in nlo("train", corpus, "--out", run, *flags()).ok().err


def test_a_run_resumes_from_its_own_settings_whatever_the_defaults_have_become(nlo, corpus, run):
    outcome = nlo("train", corpus, "--out", run, "--preset", "demo").ok()
    assert outcome.err.count("reused") == 10
    assert "keeps its own settings: corpus.reference_share=0.45, tokeniser.size=400" in outcome.err
    afresh = nlo("train", corpus, "--out", run, "--preset", "demo", "--overwrite", "--settings").ok()
    assert yaml.safe_load(afresh.out)["tokeniser"]["size"] == 1500


def test_an_edited_config_is_a_changed_setting(nlo, corpus, run):
    (run / "config.yaml").write_text((run / "config.yaml").read_text().replace("penalty: 1.0", "penalty: 2.0"))
    nlo("train", corpus, "--out", run).refused("its prior/wgan.", "--overwrite")


def test_the_terminal_the_dry_run_and_the_folders_use_one_name_for_a_stage(nlo, corpus, run):
    folders = {folder.parent.name.rpartition("-")[0] for folder in run.glob("stages/*/stage.json")}
    dry = nlo("train", corpus, "--out", run, "--dry-run").ok().stages
    shown = nlo("train", corpus, "--out", run).ok().err.splitlines()
    assert dry.keys() == folders
    assert {line.split()[0] for line in shown if line.endswith("reused")} == folders
