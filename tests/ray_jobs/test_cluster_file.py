"""`cluster.yaml` and `rayjob.yaml`, as far as they can be checked without a cloud."""

import copy
import gzip
import os
import re
import shlex
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from processes import watched
from ray.autoscaler._private.util import validate_config
from servers import fetch, free_port, ray_cluster

from ray_jobs.private import LOOPBACK

ROOT = Path(__file__).parents[2]
CONFIG = yaml.safe_load((ROOT / "cluster.yaml").read_text())
OBJECTS = {each["kind"]: each for each in yaml.safe_load_all((ROOT / "rayjob.yaml").read_text())}
JOB = OBJECTS["RayJob"]
CRD = Path(os.environ.get("KUBERAY_CRD", ROOT.parent / "shared/reference/kuberay-rayjobs-crd.yaml.gz"))
CUDA_OF_TORCH = {"2.13": "cu130"}
"""The CUDA that PyPI's build of each torch needs, as Ray's images name it."""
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


@pytest.mark.parametrize("kind", sorted(OBJECTS.keys() - {"RayJob"}))
def test_the_other_objects_meet_kubernetes_schema(kind):
    kubernetes_validate.validate(OBJECTS[kind], "1.33", strict=True)


def test_the_file_has_every_object_that_it_names():
    groups, server = [CLUSTER["headGroupSpec"], *CLUSTER["workerGroupSpecs"]], OBJECTS["Deployment"]["spec"]["template"]
    names = {kind: each["metadata"]["name"] for kind, each in OBJECTS.items()}
    assert {group["template"]["spec"]["serviceAccountName"] for group in groups} == {names["ServiceAccount"]}
    assert server["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"] == names["PersistentVolumeClaim"]
    assert (service := OBJECTS["Service"]["spec"])["selector"] == server["metadata"]["labels"]
    assert f"--port={service['ports'][0]['port']}" in server["spec"]["containers"][0]["command"]
    assert f"--tracking-uri http://{names['Service']}:{service['ports'][0]['port']} " in JOB["spec"]["entrypoint"]


def closed(schema):
    """The schema, changed to refuse unknown fields as `kubectl apply` does."""
    if not isinstance(schema, dict):
        return schema
    has_fields = schema.get("type") == "object" and "properties" in schema
    return ({"additionalProperties": False} if has_fields else {}) | {key: closed(own) for key, own in schema.items()}


@pytest.mark.skipif(not CRD.is_file(), reason="KUBERAY_CRD must name KubeRay's ray.io_rayjobs.yaml")
def test_the_ray_job_meets_kuberays_schema():
    text = gzip.decompress(CRD.read_bytes()) if CRD.suffix == ".gz" else CRD.read_bytes()
    versions = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]["versions"]
    (schema,) = [version["schema"]["openAPIV3Schema"] for version in versions if version["name"] == "v1"]
    validator = jsonschema.Draft4Validator(closed(schema))
    validator.validate(JOB)
    assert not validator.is_valid(JOB | {"spec": JOB["spec"] | {"authOptions": CLUSTER["authOptions"]}})


@pytest.mark.ray
@pytest.mark.slow
def test_the_mlflow_servers_command_serves_the_jobs_host_name(tmp_path):
    (container,), port = OBJECTS["Deployment"]["spec"]["template"]["spec"]["containers"], free_port()
    here = {"0.0.0.0": LOOPBACK, "--port=5000": f"--port={port}", "/mlflow/": f"{tmp_path}/"}
    command = [re.sub("|".join(here), lambda found: here[found[0]], word) for word in container["command"]]
    variables = os.environ | {each["name"]: each["value"] for each in container["env"]}
    with watched([sys.executable, "-m", *command], tmp_path, env=variables) as server:
        url = f"http://{LOOPBACK}:{port}"
        server.until(lambda: fetch(url + container["readinessProbe"]["httpGet"]["path"], {"Host": "10.1.2.3:5000"}))
        (host,) = re.findall(r"--tracking-uri http://(\S+)", JOB["spec"]["entrypoint"])
        page = f"{url}/api/2.0/mlflow/experiments/get?experiment_id=0"
        assert fetch(page, {"Host": host})
        assert fetch(page, {"Host": "localhost:5000"})
        assert fetch(page, {"Host": "another:5000"}) is None


@pytest.mark.ray
@pytest.mark.slow
def test_the_head_starts_with_the_token_that_auth_options_bring_and_not_without(tmp_path):
    """KubeRay runs `ray start --head` with `rayStartParams`, and for `authOptions` sets the two variables."""
    options = [f"--{name}={value}" for name, value in CLUSTER["headGroupSpec"]["rayStartParams"].items()]
    for name, auth in (("without", {}), ("with", CLUSTER.get("authOptions", {}))):
        with ray_cluster(tmp_path / name) as cluster:
            if auth.get("mode") != "token":
                del cluster.environment["RAY_AUTH_MODE"], cluster.environment["RAY_AUTH_TOKEN"]
            with pytest.raises(AssertionError, match=r"(?i)token") if name == "without" else nullcontext():
                cluster.start_head(*options)
                assert [node["resources_total"]["CPU"] for node in cluster.records("nodes")] == [4]


@pytest.mark.slow
def test_the_heads_role_may_pass_the_workers_role(monkeypatch):
    """The template is deployed to moto's AWS, in this process, and Ray's launcher then chooses the head's profile."""
    monkeypatch.setenv("AWS_DEFAULT_REGION", CONFIG["provider"]["region"])
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    import boto3
    import moto
    from ray.autoscaler._private.aws.config import _configure_iam_role

    with moto.mock_aws():
        boto3.client("cloudformation").create_stack(
            StackName="nlo",
            TemplateBody=(ROOT / "cluster-iam.yaml").read_text(),
            Parameters=[{"ParameterKey": "Bucket", "ParameterValue": "my-bucket"}],
            Capabilities=["CAPABILITY_NAMED_IAM"],
        )
        launched, iam = _configure_iam_role(copy.deepcopy(CONFIG) | {"head_node": {}}), boto3.resource("iam")
        assert launched["head_node"] == {}  # so the launcher has not put its own role in place of ours
        nodes = launched["available_node_types"]
        (head,), (worker,) = (
            iam.InstanceProfile(nodes[kind]["node_config"]["IamInstanceProfile"]["Name"]).roles
            for kind in ("head", "gpu")
        )
        (policy,) = head.policies.all()
        statements = yaml.safe_load(str(policy.policy_document))["Statement"]  # moto keeps the document as text
        allowed = {each["Action"]: each["Resource"] for each in statements}
        assert allowed["iam:PassRole"] == worker.arn != head.arn


def test_the_ray_jobs_command_is_valid_and_its_ray_is_the_pinned_one(nlo, corpus, tmp_path):
    places = {"s3://my-bucket/sentences.txt": corpus, "s3://my-bucket/runs/first": tmp_path / "run"}
    words = [places.get(word, word) for word in shlex.split(JOB["spec"]["entrypoint"])]
    assert "decoder" in nlo(*words[3:], "--dry-run").ok().would_run
    assert f"\nray=={CLUSTER['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    assert f"/ray:{CLUSTER['rayVersion']}-" in (ROOT / "Dockerfile").read_text()


def test_the_images_cuda_is_the_one_that_the_pinned_torch_is_built_for():
    (torch,) = re.findall(r"^torch==(\d+\.\d+)", (ROOT / "constraints.txt").read_text(), re.M)
    assert re.search(rf"^FROM .*-{CUDA_OF_TORCH[torch]}$", (ROOT / "Dockerfile").read_text(), re.M)
