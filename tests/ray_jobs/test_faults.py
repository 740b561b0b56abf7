"""Real faults, brought about by killing processes by id and by taking a disk or a server away."""

import json
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import torch
from harness import demo_lines, flags, run_nlo, train_here, with_pretend_gpu, write_lines
from processes import watched_nlo
from servers import free_port, mlflow_server, ray_cluster, small_disk

from nlo_core.corpus.shards import read_shard, shard_names
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.storage.location import Location
from ray_jobs.tracking import store

pytestmark = [pytest.mark.ray, pytest.mark.fault]

OFTEN = {"compute.checkpoint_seconds": 0}


def weights(run):
    """Every part's checksums."""
    return {
        name: part["files"] for name, part in json.loads((run / "model/manifest.json").read_text())["parts"].items()
    }


def unbroken(corpus, start, changes):
    """The weights that training gives with no fault, and with no Ray."""
    out = start.with_name("unbroken")
    if start.exists():
        shutil.copytree(start, out)
    train_here(corpus, out, changes)
    return weights(out)


def checkpoints(run, stage, after=0):
    found = Location.parse(run / "stages/checkpoints").sizes()  # Ray deletes folders meanwhile, which `glob` minds
    files = [run / "stages/checkpoints" / path for path in found if re.match(rf"{stage}-.*/v1-.*tensors$", path)]
    return [file for file in files if int(file.stem.split("-")[2]) > after]


def kill(running, title):
    running.until(lambda: running.titled(title), every=0.05)[0].kill()


def test_an_encoding_actor_dies(tmp_path):
    corpus, run = write_lines(tmp_path / "large.txt", demo_lines(100_000)), tmp_path / "run"
    slow = {"encoder.hidden": 384, "encoder.steps": 1, "compute.actors": 1}
    with watched_nlo(tmp_path, "train", corpus, "--out", run, *flags(slow)) as running:
        running.until(lambda: list(run.glob("stages/vectors-*/train/*.parquet")), every=0.05)
        kill(running, "ray::MapWorker")
        finished = {file: file.stat().st_mtime_ns for file in run.glob("stages/vectors-*/*/*.parquet")}
        running.finish().ok()
    assert finished == {file: file.stat().st_mtime_ns for file in finished}
    plan = RunFolder(Location.parse(run)).plan({})

    def ids(stage):
        names = shard_names(stage.folder, "train", "valid")
        assert len(names) > len(finished)
        return [row for name in names for row in read_shard(stage.folder / name, ["id"])["id"].to_pylist()]

    assert ids(plan.vectors) == ids(plan.corpus)


def test_a_training_worker_dies(corpus, run, tmp_path):
    changes = OFTEN | {"gan.steps": 400}
    expected = unbroken(corpus, run, changes)
    with watched_nlo(tmp_path, "train", corpus, "--out", run, *flags(changes), "--overwrite") as running:
        running.until(lambda: checkpoints(run, "gan", after=100), every=0.05)
        kill(running, "ray::RayTrainWorker")
        outcome = running.finish().ok()
    after_the_fault = outcome.err.partition("A worker failed")[2]
    assert "carrying on from step" in after_the_fault
    assert "from step 50 " not in after_the_fault
    assert weights(run) == expected


def test_one_of_two_workers_dies(corpus, run, tmp_path):
    options = [*flags(OFTEN | {"decoder.steps": 400}), "--workers", 2, "--overwrite"]
    whole = shutil.copytree(run, tmp_path / "whole")
    run_nlo("train", corpus, "--out", whole, *options).ok()
    with watched_nlo(tmp_path, "train", corpus, "--out", run, *options) as running:
        running.until(lambda: checkpoints(run, "decoder", after=100), every=0.05)
        kill(running, "ray::RayTrainWorker")
        assert "A worker failed" in running.finish().ok().err
    assert weights(run) == weights(whole)


@pytest.mark.everyday
def test_a_node_dies(corpus, run, tmp_path):
    changes = OFTEN | {"gan.steps": 350}
    expected = unbroken(corpus, run, changes)
    for scored in (tmp_path / "unbroken/stages").glob("evaluation-*"):  # no node dies there, so it need not run again
        shutil.copytree(scored, run / "stages" / scored.name, dirs_exist_ok=True)
    with ray_cluster(tmp_path / "home") as cluster:
        cluster.start_head("--num-cpus=0", "--num-gpus=0", "--include-dashboard=false")
        nodes = [cluster.add_node("--num-cpus=1", "--num-gpus=0") for _ in range(2)]
        options = [*flags(changes), "--overwrite", "--address", cluster.address]
        with watched_nlo(tmp_path, "train", corpus, "--out", run, *options, env=cluster.environment) as running:
            running.until(lambda: checkpoints(run, "gan", after=100), every=0.05)
            (busy,) = [node for node in nodes if node.titled("ray::RayTrainWorker")]
            busy.kill_all()
            assert "carrying on from step" in running.finish().ok().err.partition("A worker failed")[2]
    assert weights(run) == expected


def test_each_lost_node_gets_the_whole_wait_for_another(corpus, run, tmp_path):
    changes = OFTEN | {"gan.steps": 900}
    expected = unbroken(corpus, run, changes)
    for scored in (tmp_path / "unbroken/stages").glob("evaluation-*"):
        shutil.copytree(scored, run / "stages" / scored.name, dirs_exist_ok=True)
    with ray_cluster(tmp_path / "home", {"RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "15"}) as cluster:
        cluster.start_head("--num-cpus=0", "--num-gpus=0", "--include-dashboard=false")
        node = cluster.add_node("--num-cpus=1", "--num-gpus=0")
        options = [*flags(changes), "--overwrite", "--address", cluster.address]
        with watched_nlo(tmp_path, "train", corpus, "--out", run, *options, env=cluster.environment) as running:
            for losses, step in enumerate((100, 400), 1):
                running.until(lambda step=step: checkpoints(run, "gan", after=step), every=0.05)
                node.kill_all()
                running.until(lambda losses=losses: running.err.count("starting its workers again") >= losses)
                node = cluster.add_node("--num-cpus=1", "--num-gpus=0")
            running.finish().ok()
    assert weights(run) == expected


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_a_worker_whose_gpu_is_of_no_use_to_torch_stops_the_run(corpus, run, tmp_path):
    with ray_cluster(tmp_path / "home") as cluster:
        cluster.start_head("--num-cpus=2", "--num-gpus=2", "--include-dashboard=false")
        for changes in ({"gan.steps": 75, "compute.gan_workers": 2}, {"evaluation.samples": 50}):  # Train, then Data
            options = [*flags(changes), "--overwrite", "--address", cluster.address]
            outcome = run_nlo("train", corpus, "--out", run, *options, env=cluster.environment)
            outcome.refused("a GPU that PyTorch cannot use", socket.gethostname(), torch.__version__, status=1)
            assert "A worker failed" not in outcome.err
    assert len(list(run.glob("stages/gan-*/stage.json"))) == 1


def test_a_job_grows_an_autoscaling_cluster_from_nothing_loses_a_node_and_gives_the_rest_back(corpus, run, tmp_path):
    """This is the head that Ray's `AutoscalingCluster` starts, with the real autoscaler and its fake provider.

    That class itself runs `ray stop`, which ends everybody's Ray, and needs a file that Ray's wheel lacks.
    """
    from ray.autoscaler._private.fake_multi_node import node_provider as fake

    changes = OFTEN | {"gan.steps": 300, "compute.device": "cuda", "compute.wait_seconds": 300}
    head, gpu = fake.FAKE_HEAD_NODE_ID, {"CPU": 1, "GPU": 1, "object_store_memory": 10**8}
    provider = {"type": "external", "module": f"{fake.__name__}.FakeMultiNodeProvider", "head_node_id": head}
    provider |= dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"], True)
    kinds = {
        fake.FAKE_HEAD_NODE_TYPE: {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": gpu, "node_config": {}, "min_workers": 0, "max_workers": 1},
    }
    config = {"cluster_name": "fake", "provider": provider, "max_workers": 1, "idle_timeout_minutes": 0.3}
    config |= {"available_node_types": kinds, "head_node_type": fake.FAKE_HEAD_NODE_TYPE}
    config |= {f"{role}setup_commands": [] for role in ("", "head_", "worker_")}
    config |= {"file_mounts": {}, "cluster_synced_files": [], "worker_start_ray_commands": [], "auth": {}}
    variables = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1", "RAY_enable_autoscaler_v2": "1"}
    variables |= {"RAY_CLOUD_INSTANCE_ID": head, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": head} | with_pretend_gpu()
    with ray_cluster(tmp_path / "home", variables) as cluster:
        provider["gcs_address"] = cluster.address
        (file := tmp_path / "autoscaling.json").write_text(json.dumps(config))
        node = cluster.start_head("--num-cpus=1", "--num-gpus=0", f"--autoscaling-config={file}")

        def workers():
            return [each["state"] for each in cluster.records("nodes") if not each["is_head_node"]]

        assert workers() == []
        options = [*flags(changes), "--overwrite", "--address", cluster.address]
        with watched_nlo(tmp_path, "train", corpus, "--out", run, *options, env=cluster.environment) as running:
            running.until(lambda: checkpoints(run, "gan", after=100), every=0.05)
            (raylet,) = [each for each in node.titled("ray::RayTrainWorker")[0].parents() if each.name() == "raylet"]
            for process in [raylet, *raylet.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            assert "carrying on from step" in running.finish().ok().err.partition("A worker failed")[2]
        assert len(workers()) >= 2
        node.until(lambda: set(workers()) == {"DEAD"}, timeout=180)


def test_the_driver_is_stopped_in_every_stage(corpus, tmp_path):
    run = tmp_path / "run"
    changes = OFTEN | {"encoder.steps": 300, "decoder.steps": 300, "gan.steps": 300, "evaluation.samples": 400}
    expected = unbroken(corpus, run, changes)
    command = ["train", corpus, "--out", run, *flags(changes)]
    with ExitStack() as stack:
        stopped = []
        for number, stage in enumerate(["corpus", "tokens", "encoder", "vectors", "decoder", "gan", "evaluation"]):
            trains = stage in ("encoder", "decoder", "gan")
            sign = f"stages/checkpoints/{stage}-*/**/v1-*" if trains else f"stages/{stage}-*/started.json"
            earlier = set(run.glob(sign))  # the GAN trains beside the decoder, so it may have begun already
            stopped.append(running := stack.enter_context(watched_nlo(tmp_path / stage, *command)))
            running.until(lambda sign=sign, earlier=earlier: set(run.glob(sign)) - earlier, every=0.02)
            if number % 2:
                running.press_ctrl_c()
            else:
                running.process.kill()
            assert running.finish().status in (130, -9)
            assert not list(run.glob(f"stages/{stage}-*/stage.json"))
        run_nlo(*command).ok()
        # A killed driver's Ray ends by itself, but its agents first wait a minute for the head to come back.
        psutil.wait_procs([process for running in stopped for process in running.alive()], timeout=90)
        assert [running.alive() for running in stopped] == [[]] * 7
    assert weights(run) == expected


def test_a_killed_driver_with_a_torn_checkpoint_resumes_and_locks_out_only_the_living(nlo, corpus, run, tmp_path):
    changes = OFTEN | {"gan.steps": 700}
    expected = unbroken(corpus, run, changes)
    command = ["train", corpus, "--out", run, *flags(changes), "--overwrite"]
    with watched_nlo(tmp_path / "first", *command) as running:
        running.until((run / ".lock").exists, every=0.05)
        nlo(*command).refused(f"in use by process {running.process.pid}")
        running.until(lambda: checkpoints(run, "gan", after=100), every=0.05)
        running.kill_all()
    *_, before, last = sorted(checkpoints(run, "gan"), key=lambda file: int(file.stem.split("-")[2]))
    last.write_bytes(last.read_bytes()[:-100])
    outcome = run_nlo(*command).ok()
    assert f"carrying on from step {int(before.stem.split('-')[2]):,} " in outcome.err
    assert weights(run) == expected


def test_a_killed_runs_lock_soon_expires(corpus, tmp_path):
    run = tmp_path / "run"
    with watched_nlo(tmp_path, "train", corpus, "--out", run, *flags()) as running:
        running.until((run / "run.json").exists, every=0.05)
        running.kill_all()
    renewed = json.loads((run / ".lock").read_text())["time"]
    with RunFolder(Location.parse(run)).locked():
        assert time.time() - renewed < 20


def test_a_full_disk_harms_no_finished_stage(corpus, trained, tmp_path):
    changes = {"gan.hidden": 256}
    with small_disk(tmp_path, "16m") as disk:
        run = shutil.copytree(trained, disk / "run")
        finished = {file: file.read_bytes() for file in run.glob("[ms]*/**/*") if file.is_file()}
        (ballast := disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free - 300_000))
        command = ["train", corpus, "--out", run, *flags(changes), "--overwrite"]
        outcome = run_nlo(*command)
        outcome.refused("The disk is full", status=1)
        assert "A worker failed" not in outcome.err
        assert finished == {file: file.read_bytes() for file in finished}
        assert not list(run.rglob("*.partial"))
        ballast.unlink()
        assert run_nlo(*command).ok().err.count("reused") == 8


def test_mlflow_goes_down_during_training(nlo, corpus, run, tmp_path):
    port, changes = free_port(), OFTEN | {"gan.steps": 700}
    with mlflow_server(tmp_path / "mlflow", port) as server:
        server.wait()
        options = [*flags(changes), "--overwrite", "--tracking-uri", server.uri]
        with watched_nlo(tmp_path, "train", corpus, "--out", run, *options) as running:
            running.until(lambda: checkpoints(run, "gan", after=300), every=0.05)
            server.kill_all()
            assert "log them later" in running.finish().ok().err
    with mlflow_server(tmp_path / "mlflow", port) as server:
        server.wait()
        nlo("evaluate", run).ok()
        client = store.open_store(server.uri)
        (logged,) = client.search_runs([store.experiment_id(client, server.uri)])
        assert logged.info.status == "FINISHED"
        history = client.get_metric_history(logged.info.run_id, "gan/wasserstein")
        assert sorted(point.step for point in history) == list(range(25, 701, 25))


@pytest.mark.parametrize("how", ["killed", "interrupted"])
def test_a_stopped_sweep_ends_as_an_unbroken_one_does(corpus, trained, tmp_path, how):
    space = tmp_path / "space.yaml"
    space.write_text("{objective: {samples: 200}, settings: {gan.penalty: {low: 0.1, high: 10}}}")

    def command(name):
        cache = tmp_path / f"{name}-cache"
        if not cache.exists():
            shutil.copytree(trained / "stages", cache)
        options = ["--space", space, "--trials", 7, "--concurrent", 1, "--replicates", 2, "--cache", cache]
        return ["sweep", corpus, "--out", tmp_path / name, *flags({"gan.steps": 400}), *options]

    def trials(name):
        file = tmp_path / name / "sweep/journal.json"
        return json.loads(file.read_text())["trials"] if file.exists() else []

    run_nlo(*command("whole")).ok()
    with watched_nlo(tmp_path, *command("broken")) as running:
        running.until(lambda: len(trials("broken")) == 2, every=0.05)
        kill(running, "ray::TrialActor")
        running.until(lambda: len(trials("broken")) >= 4, every=0.05)
        running.kill_all() if how == "killed" else running.press_ctrl_c()
        assert running.finish().status in (130, -9)
        assert not running.alive()
    ended = [trial for trial in trials("broken") if trial["state"] != "unfinished"]
    outcome = run_nlo(*command("broken")).ok()
    assert outcome.err.count("  trial ") == 7 - len(ended)
    assert trials("broken")[: len(ended)] == ended

    def course(name):
        return [(each["settings"], each["state"], [rung["rppl"] for rung in each["rungs"]]) for each in trials(name)]

    assert course("broken") == course("whole")
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")
    tracking = RunFolder(Location.parse(tmp_path / "broken")).record().tracking
    client = store.open_store(tracking.uri)
    children = client.search_runs(
        [store.experiment_id(client, tracking.uri)], f"tags.`mlflow.parentRunId` = '{tracking.run_id}'"
    )
    assert sorted(int(child.data.tags["nlo.trial"]) for child in children) == list(range(7))
    assert {child.info.status for child in children} == {"FINISHED"}


def test_a_trial_has_four_attempts_whenever_its_process_dies(corpus, trained, tmp_path):
    space, deaths, run = tmp_path / "space.yaml", tmp_path / "deaths", tmp_path / "run"
    space.write_text("{search: grid, objective: {samples: 200}, settings: {gan.penalty: [1, 2, 3, 4]}}")
    cache = shutil.copytree(trained / "stages", tmp_path / "cache")
    program = [sys.executable, Path(__file__).with_name("failing_trials.py"), deaths]
    options = ["--out", run, "--space", space, "--cache", cache, "--concurrent", 2, "--replicates", 0, *flags({})]
    subprocess.run(list(map(str, [*program, "sweep", corpus, *options])), check=True, timeout=600)
    *others, last = json.loads((run / "sweep/journal.json").read_text())["trials"]
    assert {trial["state"] for trial in others} <= {"complete", "stopped"}
    assert sorted(deaths.read_text()) == list("34444")
    assert last["state"] == "failed"
    assert "died" in last["reason"]
