"""The program as a user runs it, on its private Ray."""

import json
import os
import re
import shutil

import pytest
from harness import flags, run_nlo
from processes import watched_nlo
from servers import fetch

from nlo_core import OutlineModel
from nlo_core.corpus import demo
from nlo_core.corpus.shards import read_shard, shard_names
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location
from ray_jobs.tracking import store

pytestmark = pytest.mark.ray
_RAYS_OWN_OUTPUT = ("INFO", "WARN", "DeprecationWarning", ".cc:")


@pytest.fixture(scope="module")
def private_run(corpus, trained, tmp_path_factory):
    """It trains on Ray Train and evaluates on Ray Data. `test_cluster.py` runs every other stage on Ray."""
    folder = tmp_path_factory.mktemp("demo")
    shutil.copytree(trained, folder / "run")
    (folder / "home").mkdir()
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/store/m.db", "HOME": str(folder / "home")}
    options = flags({"decoder.steps": 80, "compute.actors": 1})
    command = ["train", corpus, *options, "--out", "run", "--workers", 2, "--overwrite"]
    with watched_nlo(folder / "logs", *command, cwd=folder, env=environment) as running:
        outcome = running.finish().ok()
        running.left_behind = running.alive()
    return folder, running, outcome


@pytest.mark.slow
def test_the_demo_writes_new_grammatical_sentences_with_two_workers(tmp_path):
    folder = tmp_path
    outcome = run_nlo("train", "demo", "--preset", "demo", "--out", folder / "run", "--workers", 2, timeout=1200).ok()
    assert "gan: 2 workers" in outcome.err
    samples = OutlineModel.load(folder / "run").sample(1000, seed=1)
    corpus = RunFolder(Location.parse(folder / "run")).plan({}).corpus.folder
    trained = {text for name in shard_names(corpus, "train") for text in read_shard(corpus / name)["text"].to_pylist()}
    assert sum(demo.parse(sample) is not None for sample in samples) >= 930
    assert len(set(samples) - trained) >= 500
    greedy, lookup = json.loads((folder / "run/report/metrics.json").read_text())["decoding"]
    assert greedy["bleu"] >= 1.5 * lookup["bleu"]


def test_the_private_ray_keeps_to_loopback_and_leaves_nothing_behind(private_run):
    folder, running, outcome = private_run
    assert "decoder: 2 workers" in outcome.err
    running.assert_kept_to_loopback()
    assert running.left_behind == []
    assert {path.name for path in folder.iterdir()} == {"home", "logs", "run", "store"}
    assert not [*(folder / "home").glob("ray*"), *(folder / "home").glob(".ray")]
    assert not [line for line in outcome.err.splitlines() if any(mark in line for mark in _RAYS_OWN_OUTPUT)]


@pytest.mark.slow
def test_nlo_ui_serves_the_runs_store_on_loopback(private_run, tmp_path):
    folder = private_run[0]
    run_id = RunFolder(Location.parse(folder / "run")).record().tracking.run_id
    with watched_nlo(tmp_path, "ui", folder / "run", cwd=tmp_path) as running:
        (server,) = running.until(lambda: re.findall(r"(http://127.0.0.1:\d+)/#", running.out))
        page = running.until(lambda: fetch(f"{server}/get-artifact?run_uuid={run_id}&path=report.html"), timeout=180)
        assert page == (folder / "run/report/report.html").read_bytes()
        running.look()
        running.assert_kept_to_loopback()


@pytest.mark.slow
def test_ctrl_c_leaves_no_process_and_no_finished_stage(corpus, run, tmp_path):
    model = (run / "model/manifest.json").read_bytes()
    changes = {"gan.steps": 10**6, "compute.checkpoint_seconds": 0}
    with watched_nlo(tmp_path, "train", corpus, "--out", run, *flags(changes), "--overwrite") as running:
        running.until(lambda: "carrying on" in running.err)
        running.press_ctrl_c()
        outcome = running.finish(timeout=60)
        assert running.alive() == []
    assert outcome.status == 130
    assert "Traceback" not in outcome.err
    assert len(list(run.glob("stages/gan-*/stage.json"))) == 1
    assert (run / "model/manifest.json").read_bytes() == model
    tracking = RunFolder(Location.parse(run)).record().tracking
    assert store.open_store(tracking.uri).get_run(tracking.run_id).info.status == "KILLED"


@pytest.mark.slow
def test_more_workers_than_the_cpus_that_the_process_may_use_is_an_error(corpus, tmp_path):
    def keep_to_one_cpu():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    outcome = run_nlo("train", corpus, "--out", tmp_path, *flags(), "--workers", 2, preexec_fn=keep_to_one_cpu)
    outcome.refused("has 1 CPUs", "too few for 2 workers")
