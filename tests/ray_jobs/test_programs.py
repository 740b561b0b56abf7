"""`encode`, `train` and `sweep` in a script, with what they leave read back through Ray's own API."""

import json
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from harness import TINY_FILE
from processes import watched

import ray_jobs
from nlo_core import NloError, OutlineModel
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location
from ray_jobs.tracking import store


@pytest.fixture(scope="module")
def script(corpus, trained, tmp_path_factory):
    """Of a run's stages, only the decoder has to be trained."""
    folder = tmp_path_factory.mktemp("script")
    shutil.copytree(trained / "stages", folder / "cache", ignore=shutil.ignore_patterns("decoder-*"))
    (folder / "home").mkdir()
    environment = os.environ | {"MLFLOW_TRACKING_URI": f"sqlite:///{folder}/m.db", "HOME": str(folder / "home")}
    command = [sys.executable, Path(__file__).with_name("users_script.py"), corpus, trained, TINY_FILE]
    with watched(command, folder / "logs", cwd=folder, env=environment) as running:
        running.finish().ok()
        running.left_behind = running.alive()
    return SimpleNamespace(folder=folder, running=running, **json.loads((folder / "facts.json").read_text()))


@pytest.mark.ray
@pytest.mark.slow
def test_a_script_that_has_imported_ray_still_gets_a_private_one_which_ends_with_it(script):
    script.running.assert_kept_to_loopback()
    assert script.running.left_behind == []
    assert not [*(script.folder / "home").glob("ray*"), *(script.folder / "home").glob(".ray")]


@pytest.mark.ray
@pytest.mark.slow
@pytest.mark.parametrize("route", ["lazy", "resumed"])
def test_encode_adds_the_models_vector_to_each_row_once(script, corpus, trained, route):
    *rows, blank = sorted(script.encode[route], key=lambda row: row["id"])
    lines = corpus.read_text().splitlines()
    assert [(row["id"], row["body"]) for row in rows] == list(enumerate(lines))
    assert np.allclose([row["vector"] for row in rows], OutlineModel.load(trained).encode(lines), atol=1e-5)
    assert (list(blank), any(blank["vector"])) == (["id", "body", "vector"], False)


@pytest.mark.ray
@pytest.mark.slow
def test_ray_counts_the_rows_and_a_folder_resumes_but_takes_no_other_rows(script):
    assert "801 total" in script.encode["stats"].partition("MapBatches(Encoder)")[2]
    assert (script.encode["from_files"], script.encode["kept"]) == (800, True)
    assert "one of: id, body" in script.encode["no_column"]
    assert "other text" in script.encode["other_rows"]


@pytest.mark.ray
@pytest.mark.slow
def test_a_data_set_trains_the_model_that_its_file_does_and_ray_train_has_its_checkpoints(script, trained):
    assert script.train["samples"] == OutlineModel.load(trained).sample(3, seed=0)
    curve = RunFolder(Location.parse(trained)).plan({}).decoder.curve()
    assert curve[-1].items() <= script.train["metrics"].items()
    assert (script.train["checkpoint_steps"], script.train["is_the_model"]) == ([25, 75], True)


@pytest.mark.ray
@pytest.mark.slow
def test_mlflow_gets_the_speed_and_samples_at_each_validation(script):
    tracking = RunFolder(Location.parse(script.folder / "run")).record().tracking
    client = store.open_store(tracking.uri)
    speeds = client.get_metric_history(tracking.run_id, "decoder/tokens_per_second")
    assert [point.step for point in speeds if point.value > 0] == [50, 75]
    assert 0 < client.get_run(tracking.run_id).data.metrics["decoder/share_of_peak"] < 1
    files = [artifact.path for artifact in client.list_artifacts(tracking.run_id, "samples/decoder")]
    assert files == ["samples/decoder/00000050.txt", "samples/decoder/00000075.txt"]


@pytest.mark.ray
@pytest.mark.slow
def test_tunes_results_are_the_journals_trials_also_after_an_extension(script):
    journal, results = json.loads((script.folder / "sweep/sweep/journal.json").read_text()), script.sweep
    assert results["trials"] == [
        [each["number"], each["settings"], each["rungs"][-1]["rppl"]] for each in journal["trials"]
    ]
    assert results["first"] == sorted(each["settings"]["gan.penalty"] for each in journal["trials"][:2])
    assert (results["replayed"], results["analysis"]) == (2, 3)
    assert (results["best"], results["curve"]) == (journal["conclusion"]["best"], [25, 50])
    assert len(list(script.folder.glob("sweep/trial_*"))) == 3


@pytest.mark.ray
@pytest.mark.slow
def test_schedulers_that_pause_trials_or_change_their_settings_end_with_a_model(corpus, trained, tmp_path):
    program = f"""
from ray import tune
from ray.tune.schedulers import HyperBandScheduler, PopulationBasedTraining
from ray.tune.search import BasicVariantGenerator
from ray_jobs import sweep
space = {{"gan.penalty": tune.loguniform(0.1, 10)}}
common = dict(space=space, trials=3, objective={{"samples": 100}}, min_bleu=0, preset="demo", cache="cache")
common |= dict(replicates=0, config={str(TINY_FILE)!r})
sweep({str(corpus)!r}, out="band", scheduler=HyperBandScheduler(max_t=3, reduction_factor=3), **common)
mutations = PopulationBasedTraining("training_iteration", perturbation_interval=1, hyperparam_mutations=space)
sweep({str(corpus)!r}, out="population", scheduler=mutations, search_alg=BasicVariantGenerator(), **common)
"""
    shutil.copytree(trained / "stages", tmp_path / "cache")
    with watched([sys.executable, "-c", program], tmp_path / "logs", cwd=tmp_path) as running:
        running.finish().ok()
    for name in ("band", "population"):
        states = [
            trial["state"] for trial in json.loads((tmp_path / name / "sweep/journal.json").read_text())["trials"]
        ]
        assert (len(states) >= 3, set(states) - {"stopped"}) == (True, {"complete"})
        assert OutlineModel.load(tmp_path / name).sample(1)


def test_mistakes_are_refused_before_ray_starts(nlo, corpus, run, tmp_path):
    with pytest.raises(NloError, match=r"Did you mean 'decoder\.noise'"):
        ray_jobs.train(corpus, out=tmp_path / "new", preset="demo", config={"decoder.nois": 1})
    with pytest.raises(NloError, match="overwrite=True"):
        ray_jobs.train(corpus, out=run, config={"decoder.noise": 0.1})
    with pytest.raises(TypeError, match="config="):
        ray_jobs.train(corpus, out=run, seed=1)
    with pytest.raises(NloError, match="Ray Dataset or paths"):
        ray_jobs.train(np.zeros(3), out=run)
    with pytest.raises(NloError, match="--trials must be"):
        ray_jobs.sweep(corpus, out=run, space="gan", trials=0)
    with pytest.raises(NloError, match="either a hub encoder or a run"):
        ray_jobs.encode(corpus)
    assert not (tmp_path / "new").exists()
