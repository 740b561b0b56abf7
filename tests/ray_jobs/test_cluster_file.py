"""`cluster.yaml` and `rayjob.yaml`, as far as they can be checked without a cloud."""

import os
import shlex
import subprocess
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from ray.autoscaler._private.util import validate_config

ROOT = Path(__file__).parents[2]
CONFIG, JOB = (yaml.safe_load((ROOT / name).read_text()) for name in ("cluster.yaml", "rayjob.yaml"))
CLUSTER = JOB["spec"]["rayClusterSpec"]


def test_it_meets_rays_schema():
    validate_config(CONFIG)
    with pytest.raises(jsonschema.ValidationError):
        validate_config(CONFIG | {"auth_mode": "password"})


@pytest.mark.parametrize("section", ["setup_commands", "head_start_ray_commands", "worker_start_ray_commands"])
def test_its_commands_are_valid_shell(section):
    for command in CONFIG[section]:
        assert "\n" not in command
        subprocess.run(["bash", "-n", "-c", command], check=True)  # -n parses, and runs nothing


def test_every_node_has_the_same_image_and_not_rays_default():
    (image,) = {kind["node_config"]["ImageId"] for kind in CONFIG["available_node_types"].values()}
    assert "ubuntu-24.04" in image


@pytest.mark.parametrize("group", [CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]], ids=["head", "workers"])
def test_the_ray_jobs_pods_meet_kubernetes_schema(group):
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}} | group["template"]
    kubernetes_validate.validate(pod, "1.33", strict=True)
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(pod | {"spec": pod["spec"] | {"volume": []}}, "1.33", strict=True)


@pytest.mark.skipif("KUBERAY_CRD" not in os.environ, reason="KUBERAY_CRD must name KubeRay's ray.io_rayjobs.yaml")
def test_the_ray_job_meets_kuberays_schema():
    versions = yaml.safe_load(Path(os.environ["KUBERAY_CRD"]).read_text())["spec"]["versions"]
    (schema,) = [version["schema"]["openAPIV3Schema"] for version in versions if version["name"] == "v1"]
    jsonschema.validate(JOB, schema)


def test_the_ray_jobs_command_is_valid_and_its_ray_is_the_pinned_one(nlo, corpus, tmp_path):
    places = {"s3://my-bucket/sentences.txt": corpus, "s3://my-bucket/runs/first": tmp_path / "run"}
    words = [places.get(word, word) for word in shlex.split(JOB["spec"]["entrypoint"])]
    assert "# decoder: would run" in nlo(*words[3:], "--dry-run").ok().lines
    assert f"\nray=={CLUSTER['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    assert f"/ray:{CLUSTER['rayVersion']}-" in (ROOT / "Dockerfile").read_text()
