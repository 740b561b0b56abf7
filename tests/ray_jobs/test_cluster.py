"""Jobs on a cluster of two nodes, each with a pretend GPU, with real S3 and MLflow servers."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml
from harness import Outcome, flags, run_nlo, with_pretend_gpu, write_lines
from processes import watched
from servers import can_mount, free_port, mlflow_server, ray_cluster, s3_server

from nlo_core import OutlineModel
from nlo_core.storage.location import Location
from ray_jobs.tracking import store

pytestmark = pytest.mark.ray

ROOT = Path(__file__).parents[2]
BRIEF = {"gan.steps": 20, "evaluation.beam": "null"}


@pytest.fixture(scope="module")
def site(tmp_path_factory, corpus):
    folder = tmp_path_factory.mktemp("site")
    (unshared := folder / "head-only").mkdir()
    with ExitStack() as stack:
        mlflow = stack.enter_context(mlflow_server(folder / "mlflow", free_port()))
        variables = stack.enter_context(s3_server(folder / "s3", "bucket"))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in variables.items():
            patch.setenv(name, value)
        Location.parse("s3://bucket/corpus.txt").write_bytes(corpus.read_bytes())
        sampling = {"MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL": "3", "RAY_enable_metrics_collection": "0"}
        cluster = stack.enter_context(ray_cluster(folder / "home", with_pretend_gpu() | sampling))
        cluster.start_head("--num-cpus=1", "--num-gpus=1")
        cluster.add_node("--num-cpus=1", "--num-gpus=1", lacking=unshared if can_mount() else None)
        mlflow.wait()
        yield SimpleNamespace(cluster=cluster, mlflow=mlflow.uri, unshared=unshared)


def submit(site, command, out, *options):
    """The command as the manual gives it, with these options after it."""
    (line,) = re.findall(rf"^ray job submit .* ray_jobs {command} .*$", (ROOT / "docs/clusters.md").read_text(), re.M)
    variables = {"CORPUS": "s3://bucket/corpus.txt", "OUT": out, "MLFLOW": site.mlflow, "COMMIT": "abc123"}
    done = subprocess.run(
        f"{line} {shlex.join(map(str, options))}",
        shell=True,
        cwd=ROOT,
        env=site.cluster.environment | variables,
        capture_output=True,
        text=True,
        timeout=900,
    )
    return Outcome(done.returncode, done.stdout, done.stdout + done.stderr)


def logged_runs(site, query):
    client = store.open_store(site.mlflow)
    return client, client.search_runs([store.experiment_id(client, site.mlflow)], query)


@pytest.fixture(scope="module")
def job(site):
    options = flags(BRIEF | {"compute.decoder_workers": 2})
    return submit(site, "train", "s3://bucket/run", *options, "--cache", "s3://bucket/cache").ok()


def test_the_model_and_the_mlflow_run_outlive_the_job(site, job):
    assert "succeeded" in job.out
    assert len(OutlineModel.load("s3://bucket/run").sample(3)) == 3
    client, (run,) = logged_runs(site, "tags.`nlo.folder` = 's3://bucket/run'")
    assert run.info.status == "FINISHED"
    assert "report.html" in {artifact.path for artifact in client.list_artifacts(run.info.run_id)}


def test_mlflow_and_status_know_the_job_its_commit_and_the_other_nodes_load(site, job, nlo, monkeypatch):
    (submission,) = set(re.findall(r"raysubmit_\w+", job.out))
    _, (run,) = logged_runs(site, "tags.`nlo.folder` = 's3://bucket/run'")
    assert (run.data.tags["nlo.ray_job"], run.data.tags["mlflow.source.git.commit"]) == (submission, "abc123")
    assert any(re.fullmatch(r"system/node_\w+/cpu_utilization_percentage", key) for key in run.data.metrics)
    status = json.loads(nlo("status", "s3://bucket/run", "--json").ok().out)
    assert (status["state"], status["ray_job"], status["holder"]) == ("finished", submission, None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", site.mlflow)
    monkeypatch.setattr("ray_jobs.tracking.addresses.model_digest", lambda model: "replaced since")
    expected = OutlineModel.load("s3://bucket/run").sample(2, seed=0)
    assert nlo("sample", f"runs:/{run.info.run_id}", "-n", 2, "--seed", 0).ok().lines == expected


@pytest.mark.fault
def test_ray_job_stop_leaves_no_run_running(site, job, nlo, tmp_path):
    options = [*flags(BRIEF | {"gan.steps": 10**6}), "--cache", "s3://bucket/cache", "--tracking-uri", site.mlflow]
    command = ["python", "-m", "ray_jobs", "train", "s3://bucket/corpus.txt", "--out", "s3://bucket/stop", *options]
    where = {"cwd": ROOT, "env": site.cluster.environment}
    query = "tags.`nlo.folder` = 's3://bucket/stop'"
    with watched(["ray", "job", "submit", "--working-dir", ".", "--", *command], tmp_path, **where) as running:
        (run,) = running.until(
            lambda: logged_runs(site, f"{query} and tags.`nlo.progress` LIKE '%/1,000,000, about%'")[1]
        )
        assert (run.info.status, run.data.tags["nlo.stage"]) == ("RUNNING", "gan")
        assert "Held by: process" in nlo("status", "s3://bucket/stop").ok().out
        subprocess.run(["ray", "job", "stop", run.data.tags["nlo.ray_job"]], check=True, capture_output=True, **where)
    assert logged_runs(site, query)[1][0].info.status == "KILLED"
    assert json.loads(nlo("status", "s3://bucket/stop", "--json").ok().out)["state"] == "stopped"


def test_a_jobs_log_is_readable(job):
    log = job.out[job.out.index("Running on the Ray cluster") : job.out.index("MLflow: run")]
    assert re.search("decoder +Train the decoder +done in", log)
    assert re.findall(".*(?:[\x1b\r]|INFO|WARN).*", log) == []


def test_encoders_and_trainers_take_gpus_on_both_nodes_and_give_them_back(site, job):
    actors = site.cluster.records("actors")
    for kind in ("MapWorker|evaluation", "RayTrainWorker"):
        own = [actor for actor in actors if re.match(kind, actor["class_name"])]
        assert len({actor["node_id"] for actor in own} - {None}) == 2
        assert all(any(name.startswith("GPU") for name in actor["required_resources"]) for actor in own)
        assert {actor["state"] for actor in own} == {"DEAD"}
    assert {group["state"] for group in site.cluster.records("placement_groups")} == {"REMOVED"}


@pytest.mark.slow
def test_actors_share_a_gpu_as_far_as_its_memory_and_its_nodes_cores_allow(tmp_path):
    write_lines(tmp_path / "nvidia-smi", ["#!/bin/sh", "echo '24576, Default, [N/A]'"]).chmod(0o755)
    script = """if True:
        import ray
        from nlo_core.settings.run import ComputeSettings
        from ray_jobs.capacity import Capacity
        ray.init()
        for actors, gigabytes in [(None, 0.1), (None, 4), (None, 12), (None, 0), (1, 0.1)]:
            layout = Capacity(ComputeSettings(actors=actors), False).for_actors(9, int(gigabytes * 2**30))
            print(layout.workers, layout.gpus)"""
    with ray_cluster(tmp_path / "home") as cluster:
        cluster.environment["PATH"] = f"{tmp_path}:{cluster.environment['PATH']}"
        cluster.start_head("--num-cpus=3", "--num-gpus=1", f"--memory={2**36}")
        environment = cluster.environment | {"RAY_ADDRESS": cluster.address}
        printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.splitlines()[-5:] == ["3 0.33", "2 0.5", "1 1.0", "1 1.0", "1 1.0"]


@pytest.mark.slow
def test_a_sweep_job_whose_trials_span_both_nodes_survives_asha(site):
    # A generator that cannot learn scores worse than the starting settings', so ASHA stops its trial.
    space = {
        "search": "grid",
        "objective": {"samples": 300, "temperature": 0},
        "halving": {"rungs": 2},
        "settings": {"gan.generator_learning_rate": [0.001, 1e-12]},
    }
    Location.parse("s3://bucket/space.yaml").write_bytes(yaml.safe_dump(space).encode())
    options = ["--space", "s3://bucket/space.yaml", "--gpus-per-trial", 2, "--cache", "s3://bucket/cache"]
    options += ["--replicates", 2]
    follows_its_vector = {"encoder.steps": 300, "decoder.steps": 500, "decoder.noise": 0.2, "gan.steps": 400}
    tiny = flags(BRIEF | follows_its_vector | {"compute.workers": "null"})
    outcome = submit(site, "sweep", "s3://bucket/sweep", *tiny, *options).ok()
    assert re.search(r"trials: 1 at a time, each on 2 workers with 1 GPU and [\d.]+ GB each", outcome.out)
    rows = json.loads(Location.parse("s3://bucket/sweep/sweep/leaderboard.json").read_bytes())["rows"]
    assert [(row["state"], row["steps"]) for row in rows[:2]] == [("complete", 400), ("stopped", 200)]
    assert len(logged_runs(site, "tags.`nlo.trial` != ''")[1]) == 2
    assert {group["state"] for group in site.cluster.records("placement_groups")} == {"REMOVED"}


@pytest.mark.slow
def test_a_job_that_would_write_into_its_own_copy_fails(site):
    outcome = submit(site, "train", "runs/lost", *flags())
    assert outcome.status == 1
    assert "Error: --out is inside the job's temporary copy" in outcome.out
    assert re.search("Job '.*' failed", outcome.out)


@pytest.mark.parametrize("place", ["--out", "the MLflow store"])
@pytest.mark.slow
def test_a_place_that_one_node_cannot_see_is_refused_before_training(site, corpus, tmp_path, place):
    if not can_mount():
        pytest.skip("needs a mount namespace")
    out, store_folder = (site.unshared, tmp_path) if place == "--out" else (tmp_path, site.unshared)
    options = ["--address", site.cluster.address, "--tracking-uri", f"sqlite:///{store_folder}/m.db"]
    outcome = run_nlo("train", corpus, "--out", out / "run", *flags(), *options, env=site.cluster.environment)
    outcome.refused(f"cannot see {place}")
    assert not (out / "run/stages").exists()


@pytest.mark.slow
def test_a_cluster_that_makes_no_room_is_an_error_after_the_wait(site, corpus, tmp_path):
    options = [*flags({"compute.wait_seconds": 6}), "--workers", 3, "--address", site.cluster.address]
    outcome = run_nlo("train", corpus, "--out", tmp_path, *options, env=site.cluster.environment)
    outcome.refused("3 workers with 1 GPU each within 6 s")
    assert "s more for room for 3 workers with 1 GPU each. The cluster has 2 CPUs and 2 GPUs, with" in outcome.err


def test_another_version_of_ray_than_the_clusters_is_one_message(site, corpus, tmp_path):
    older = "import ray; ray.__version__ = '2.0.0'; from ray_jobs.cli import main; main()"
    command = [sys.executable, "-c", older, "train", corpus, "--out", tmp_path, "--address", site.cluster.address]
    done = subprocess.run(command, env=site.cluster.environment, capture_output=True, text=True, timeout=120)
    Outcome(done.returncode, done.stdout, done.stderr).refused("Ray: 2.0.0", "the cluster's versions")


def test_an_interrupted_upload_publishes_nothing(site):
    file = Location.parse("s3://bucket/half")

    def interrupted():
        with file.writing() as stream:
            stream.write(b"half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert not file.exists()


@pytest.mark.slow
def test_a_workers_error_reaches_the_user_as_one_message(site, corpus, run):
    options = [*flags({"gan.critic_learning_rate": 1e30}), "--overwrite", "--address", site.cluster.address]
    outcome = run_nlo("train", corpus, "--out", run, *options, env=site.cluster.environment)
    outcome.refused("gan diverged", status=1)
    assert "A worker failed" not in outcome.err


def test_ray_sees_each_map_under_its_stages_name_and_a_fit_for_each_network(site, job):
    kinds = [actor["class_name"] for actor in site.cluster.records("actors")]
    assert {"MapWorker(MapBatches(vectors))", "evaluation"} <= set(kinds)
    assert kinds.count("TrainController") >= 3
    assert {"tokens", "ReadShards", "Write"} <= {task["name"] for task in site.cluster.records("tasks")}
