"""MLflow alone says what ran, on what, how it ended, and where the model is."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import demo_lines, flags, write_lines

from nlo_core import OutlineModel
from nlo_core.events import Advanced, Sampled, Started, ignore
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location
from ray_jobs.tracking import provenance, store
from ray_jobs.tracking.mlflow_run import PARENT, MlflowRun, RunLogger


@pytest.fixture
def site(once, tmp_path, monkeypatch):
    """An experiment of this test's own. Making a store takes seconds, so all share one."""
    uri = f"sqlite:///{once('tracking', lambda folder: None)}/m.db"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", tmp_path.name)
    client = store.open_store(uri)
    experiment = store.experiment_id(client, uri)
    return SimpleNamespace(uri=uri, client=client, id=experiment, runs=lambda: client.search_runs([experiment]))


def datasets(run):
    return {each.tags[0].value: each.dataset for each in run.inputs.dataset_inputs}


def test_a_run_has_its_origin_and_a_registered_model_that_every_address_finds(nlo, site, corpus, run, monkeypatch):
    monkeypatch.setenv("NLO_COMMIT", "abc123")
    command = ["train", corpus, "--out", run, *flags(), "--register", "writer", "--json"]
    printed = json.loads(nlo(*command).ok().out)
    assert json.loads(nlo(*command).ok().out) == printed
    (logged,), (model,) = site.runs(), site.client.search_logged_models([site.id])
    where = {"uri": site.uri, "run_id": logged.info.run_id, "model": model.model_uri, "registered": "models:/writer/1"}
    assert printed["mlflow"] == where | {"link": None}
    tags, params, scores = logged.data.tags, logged.data.params, logged.data.metrics
    assert tags[provenance.COMMIT] == "abc123"
    assert not {"nlo.stage", "nlo.error"} & tags.keys()
    assert {"decoder.hidden", "encoder.name", "gan.steps", "seed"} <= params.keys()
    assert not {"lstm.hidden", "flow.steps", "decoder.layers", "decoder.epochs"} & params.keys()
    assert scores["seconds/decoder"] == printed["metrics"]["seconds"]["decoder"]
    training, reference = datasets(logged)["training"], datasets(logged)["evaluation"]
    assert json.loads((run / "run.json").read_text())["survey"]["digest"].startswith(training.digest)
    assert json.loads(training.source) == {"uri": str(corpus)}
    assert json.loads(reference.profile)["num_rows"] == printed["metrics"]["corpus"]["sentences"]["reference"]
    own = [(metric.value, metric.dataset_digest) for metric in model.metrics if metric.key == "rppl"]
    assert own == [(scores["rppl"], reference.digest)]
    assert len(site.client.get_metric_history(logged.info.run_id, "rppl")) == 1

    site.client.set_registered_model_alias("writer", "champion", 1)
    expected, address = OutlineModel.load(run).sample(2, seed=0), f"runs:/{logged.info.run_id}"
    assert json.loads(nlo("status", address, "--json").ok().out)["run"] == str(run)
    assert json.loads(nlo("evaluate", "models:/writer/1", "--json").ok().out)["run"] == str(run)
    moved = shutil.move(run, run.with_name("moved"))
    for name in (address, f"{address}/nlo", model.model_uri, "models:/writer/latest", "models:/writer@champion"):
        assert nlo("sample", name, "-n", 2, "--seed", 0).ok().lines == expected
        assert OutlineModel.load(name).sample(2, seed=0) == expected
    nlo("encode", address, corpus, "--out", run.with_name("vectors.npy")).ok()
    options = ["--out", run, "--init", "models:/writer/1", "--dry-run", "--json"]
    assert json.loads(nlo("train", corpus, *options).ok().out)["settings"]["decoder.hidden"] == 24
    assert nlo("log-model", moved, "--register", "other").ok().lines == ["models:/other/1"]
    assert len(site.client.search_logged_models([site.id])) == 1
    nlo("sample", "models:/absent/1").refused("Cannot find models:/absent/1", site.uri)
    nlo(*command, "--register", "a/b").refused("--register")


def test_scoring_again_makes_a_child_and_other_text_leaves_the_run_as_it_is(nlo, site, run, tmp_path):
    nlo("evaluate", run).ok()
    (parent,), before = site.runs(), {file: file.read_bytes() for file in [*run.glob("report/*"), *run.glob("[cr]*.*")]}
    other = write_lines(tmp_path / "other.txt", [" ".join(line.split()[::-1]) for line in demo_lines(200, seed=5)])
    for _ in range(2):
        printed = json.loads(nlo("evaluate", run, "--reference", other, "--json").ok().out)
    assert {file: file.read_bytes() for file in before} == before
    assert printed["metrics"]["protocol"]["reference_sentences"] == 200
    assert printed["metrics"]["reconstructions"][0]["original"] in other.read_text().splitlines()
    assert Path(printed["report"]).is_file()
    child, _ = site.runs()
    assert (child.info.run_name, child.data.tags[PARENT]) == ("run, scored on other.txt", parent.info.run_id)
    assert child.data.metrics["real/fppl"] > 2 * parent.data.metrics["real/fppl"]
    assert datasets(child)["evaluation"].digest != datasets(parent)["evaluation"].digest
    assert child.data.tags["nlo.model"] == parent.data.tags["nlo.model"]

    nlo("evaluate", run, "--set", "evaluation.samples=30").ok()
    again = site.runs()[0]
    assert (again.info.run_name, again.data.tags[PARENT]) == ("run, scored again", parent.info.run_id)
    assert RunFolder(Location.parse(run)).tracking().run_id == parent.info.run_id
    nlo("evaluate", run, "--reference", write_lines(other, ["Too few."])).refused("1 sentences")
    nlo("evaluate", run, "--column", "text").refused("--reference")


def test_failed_runs_have_their_reason_and_two_corpora_of_one_name_differ(nlo, site, tmp_path):
    for seed in (1, 2):
        (folder := tmp_path / str(seed)).mkdir()
        corpus = write_lines(folder / "train.txt", demo_lines(400, seed))
        options = ["--out", folder / "run", *flags({"encoder.learning_rate": 1e30}), "--no-ray"]
        nlo("train", corpus, *options).refused("diverged", status=1)
    first, second = site.runs()
    assert (first.info.status, first.data.tags["nlo.stage"]) == ("FAILED", "encoder")
    assert "Training the encoder diverged" in first.data.tags["nlo.error"]
    assert "seconds/tokens" in first.data.metrics
    assert first.data.tags["nlo.corpus_digest"] != second.data.tags["nlo.corpus_digest"]
    assert datasets(first)["training"].digest != datasets(second)["training"].digest
    nlo("sample", f"runs:/{first.info.run_id}").refused("has no model")


class Bare(RunLogger):
    def open(self):
        client = store.open_store(self.uri)
        self.run = MlflowRun(client, client.create_run(store.experiment_id(client, self.uri)).info.run_id)
        return self.run


def test_a_running_job_shows_its_progress_and_load_and_ends_abandoned_runs(site, tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '87, 1000, [N/A]'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", "0.1")
    dead, alive = (site.client.create_run(site.id, tags={"nlo.heartbeat": int(time.time()) - age}) for age in (700, 60))
    trial = site.client.create_run(site.id, tags={PARENT: dead.info.run_id})
    logger = Bare(site.uri, ignore)
    with logger.running():
        for event in (Started("Train", "decoder"), Advanced(0, 9), Advanced(3, 9), Sampled("node_a", {"load": 5})):
            logger.heartbeat(event)
        deadline = time.monotonic() + 30
        while "system/node_a/load" not in (shown := site.client.get_run(logger.run.id).data).metrics:
            assert time.monotonic() < deadline
            time.sleep(0.1)
    assert shown.tags["nlo.stage"] == "decoder"
    assert shown.tags["nlo.progress"].startswith("3/9, about ")
    assert shown.metrics["system/gpu_0_utilization_percentage"] == 87
    assert shown.metrics["system/gpu_0_memory_usage_megabytes"] == pytest.approx(1048.576)
    assert "system/cpu_utilization_percentage" in shown.metrics
    statuses = [site.client.get_run(run.info.run_id).info.status for run in (dead, trial, alive)]
    assert statuses == ["KILLED", "KILLED", "RUNNING"]


def test_many_scores_of_a_model_can_be_logged_again(site):
    client = site.client
    run, model = MlflowRun(client, client.create_run(site.id).info.run_id), client.create_logged_model(site.id)
    scores = {f"score{number}": number / 7 for number in range(250)}
    for _ in range(2):
        run.log_scores(scores, 1, model.model_id, SimpleNamespace(name="reference", digest="0"))
    assert {each.key: each.value for each in client.get_logged_model(model.model_id).metrics} == scores


def test_the_commit_is_the_checkouts(monkeypatch):
    monkeypatch.delenv("NLO_COMMIT", raising=False)
    if not ((root := Path(__file__).parents[2]) / ".git").exists():
        pytest.skip("needs a git checkout")
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=root, text=True).strip()
    assert provenance.code_tags()[provenance.COMMIT] == head
