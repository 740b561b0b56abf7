"""The report, and what reaches MLflow."""

import json
import re
import shutil
import socket

import pytest
from harness import demo_lines, flags, train_here, write_lines

from nlo_core.corpus.shards import read_shard, shard_names
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location
from ray_jobs.tracking import store


def metrics_of(run):
    return json.loads((run / "report/metrics.json").read_text())


def logged(run):
    tracking = RunFolder(Location.parse(run)).record().tracking
    client = store.open_store(tracking.uri)
    return client, client.get_run(tracking.run_id)


def test_the_table_has_the_goal_the_model_and_both_controls(trained):
    metrics = metrics_of(trained)
    assert [(row["system"], row["decoding"]) for row in metrics["rows"]] == [
        ("real", "none"),
        *[("outlines", how) for how in ("beam=5", "greedy", "T=0.7", "T=1.0")],
        *[(system, how) for system in ("real_vectors", "gaussian") for how in ("greedy", "T=1.0")],
        ("noisy_vectors", "greedy"),
    ]
    assert metrics["rows"][0]["copy_rate"] == 1
    assert metrics["protocol"]["samples"] == 100


def test_a_row_equals_nlo_score_on_nlo_sample(nlo, trained, tmp_path):
    folder, files = RunFolder(Location.parse(trained)).plan({}).corpus.folder, {}
    for split in ("train", "reference"):
        lines = [text for name in shard_names(folder, split) for text in read_shard(folder / name)["text"].to_pylist()]
        files[split] = write_lines(tmp_path / f"{split}.txt", lines)
    samples = write_lines(tmp_path / "s.txt", nlo("sample", trained, "-n", 100, "--seed", 0).ok().lines)
    scored = nlo("score", samples, "--reference", files["reference"], "--train", files["train"], "--json").ok()
    scores = json.loads(scored.out)
    del scores["protocol"]
    assert scores.pop("empty_samples") == 0
    (row,) = [row for row in metrics_of(trained)["rows"] if row["decoding"] == "T=0.7"]
    assert scores == pytest.approx({key: row[key] for key in scores})


def test_the_page_stands_alone_and_text_stays_text(tmp_path):
    corpus = write_lines(tmp_path / "<i>.txt", [f"<script>alert(1)</script> {line}" for line in demo_lines(300)])
    train_here(corpus, tmp_path / "run")
    page = (tmp_path / "run/report/report.html").read_text()
    assert "&lt;script&gt;" in page
    assert not re.search("<script|<i>", page)
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)"', page))


def test_evaluate_takes_other_evaluation_settings(nlo, run):
    nlo("evaluate", run, "--set", "evaluation.temperatures=[1.3]", "--set", "evaluation.samples=40").ok()
    assert metrics_of(run)["protocol"]["samples"] == 40
    assert "T=1.3" in {row["decoding"] for row in metrics_of(run)["rows"]}
    nlo("evaluate", run, "--set", "gan.steps=3").refused("training setting")
    nlo("evaluate", run / "model").refused("not a run folder")


def test_mlflow_gets_everything_once(nlo, corpus, run, tmp_path, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    for workers in (1, 2):
        nlo("train", corpus, "--out", run, *flags(), "--workers", workers).ok()
    client, found = logged(run)
    metrics, run_id = metrics_of(run), found.info.run_id
    assert len(client.search_runs([found.info.experiment_id], f"tags.`nlo.folder` = '{run}'")) == 1
    assert found.info.status == "FINISHED"
    assert found.data.params["decoder.noise"] == "0.9"
    assert found.data.metrics["rppl"] == found.data.metrics["outlines/T_1.0/rppl"] == metrics["rows"][4]["rppl"]
    assert [point.step for point in client.get_metric_history(run_id, "decoder/loss")] == [25, 50, 75]
    artifacts = {artifact.path for artifact in client.list_artifacts(run_id)}
    assert {"report.html", "fppl_rppl.png", "metrics.json", "samples.json", "scores.json", "config.yaml"} == artifacts
    with open(client.download_artifacts(run_id, "samples.json", tmp_path)) as table:
        assert len(json.load(table)["data"]) == len(metrics["samples"])
    assert not list(here.iterdir())


def test_stages_that_are_made_again_get_another_mlflow_run(nlo, run):
    nlo("evaluate", run).ok()
    client, first = logged(run)
    shutil.rmtree(next(run.glob("stages/evaluation-*")))
    nlo("evaluate", run).ok()
    query = f"tags.`mlflow.parentRunId` = '{first.info.run_id}'"
    assert len(client.search_runs([first.info.experiment_id], query)) == 1


@pytest.mark.parametrize("password", ["plain", "a/b#c?d", "[e:f"])
def test_a_stores_password_is_never_shown(password):
    assert store.without_password(f"postgresql://me:{password}@host:5432/db") == "postgresql://me@host:5432/db"


def test_the_option_wins_over_the_variable_and_that_over_the_default(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert store.store_uri(None).endswith("/nlo/mlflow.db")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///a.db")
    assert store.store_uri(None) == f"sqlite:///{tmp_path}/a.db"
    assert store.store_uri("http://127.0.0.1:1") == "http://127.0.0.1:1"


def test_an_outage_costs_nothing_and_the_results_can_be_logged_later(nlo, corpus, run):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        uri = f"http://me:secret@127.0.0.1:{silent.getsockname()[1]}"
        outcome = nlo("train", corpus, "--out", run, *flags(), "--tracking-uri", uri).ok()
    assert f"log them later with `nlo evaluate {run} --tracking-uri" in outcome.err
    assert "secret" not in outcome.err + outcome.out
    nlo("evaluate", run).ok()
    assert {"gan/wasserstein", "rppl"} <= logged(run)[1].data.metrics.keys()
