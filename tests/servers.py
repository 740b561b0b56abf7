"""Real servers on loopback: a Ray cluster, MLflow and S3. And disks that are small, or that one node lacks."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from processes import watched

from ray_jobs.private import LOOPBACK, private_environment

# The switch that keeps Ray on loopback also makes `ray start` refuse a second node. Only that check sees it undone.
_RAY_ON_LOOPBACK = """
import types
from ray.scripts import scripts
scripts.ray_constants = types.SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
scripts.main()
"""
RAY = [sys.executable, "-u", "-c", _RAY_ON_LOOPBACK]
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_UNSHARE = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]


def free_port():
    """One below the range that the system hands out, where any process could take it before its server starts."""
    while True:
        with suppress(OSError), socket.create_server((LOOPBACK, 24_000 + secrets.randbelow(8_000))) as free:
            return free.getsockname()[1]


def fetch(url, headers=None):
    """`None` while the server is not up."""
    with suppress(OSError):
        return _DIRECT.open(urllib.request.Request(url, headers=headers or {}), timeout=30).read()
    return None


def post(url, body):
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    return json.load(_DIRECT.open(request, timeout=60))


def can_mount():
    with suppress(FileNotFoundError):
        return subprocess.run(over_a_fresh_disk(tempfile.gettempdir(), "1m", ["true"])).returncode == 0
    return False


def over_a_fresh_disk(folder, size, command):
    """For this command alone, `folder` is an empty disk of that size."""
    return [*_UNSHARE, "sh", "-c", f'mount -t tmpfs -o size={size} none "$0" && exec "$@"', folder, *command]


@contextmanager
def small_disk(folder, size):
    """Yields a path on a file system that really fills up."""
    if not can_mount():
        pytest.skip("needs a mount namespace")
    (point := folder / "disk").mkdir(parents=True)
    with watched(over_a_fresh_disk(point, size, ["sh", "-c", "echo ready; exec sleep 3600"]), folder) as holder:
        holder.until(lambda: holder.out)
        yield Path(f"/proc/{holder.process.pid}/root{point}")


class Cluster:
    """`environment` is what its drivers need."""

    def __init__(self, stack, home, environment):
        self._stack, self._home = stack, home
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.address, self._dashboard = f"{LOOPBACK}:{free_port()}", free_port()
        self.environment = os.environ | private_environment(home) | environment
        self.environment |= {"PATH": path, "RAY_API_SERVER_ADDRESS": f"http://{LOOPBACK}:{self._dashboard}"}
        # Or a node with one CPU warns, in every job's log, once it has started four processes.
        self.environment["RAY_worker_maximum_startup_concurrency"] = "4"
        # Most of the workers that Ray starts ahead of need are never used, and each takes a second of a core.
        self.environment |= {"RAY_enable_worker_prestart": "0", "RAY_prestart_worker_first_driver": "0"}
        self.nodes = []

    def start_head(self, *options):
        self._session = session = self._stack.enter_context(
            tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp")
        )  # short, for sockets
        ports = [f"--port={self.address.rpartition(':')[2]}", f"--dashboard-port={self._dashboard}"]
        own = [f"--dashboard-host={LOOPBACK}", f"--ray-client-server-port={free_port()}", f"--temp-dir={session}"]
        return self._start(["--head", *ports, *own, *options])

    def add_node(self, *options, lacking=None):
        return self._start([f"--address={self.address}", *options], lacking)

    def records(self, kind):
        """From Ray's state API, such as all `actors` so far."""
        token = {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}
        page = fetch(f"http://{LOOPBACK}:{self._dashboard}/api/v0/{kind}?detail=1&limit=10000", token)
        return json.loads(page)["data"]["result"]["result"]

    def _start(self, options, lacking=None):
        command = [*RAY, "start", "--block", f"--node-ip-address={LOOPBACK}", "--object-store-memory=200000000"]
        command += [f"--dashboard-agent-listen-port={free_port()}", "--min-worker-port=0", "--max-worker-port=0"]
        command += options
        if lacking:
            # Nodes on one machine share a session folder, where each would unpack a job's files over the other's.
            command = over_a_fresh_disk(f"{self._session}/session_latest/runtime_resources", "200m", command)
            command = over_a_fresh_disk(lacking, "1m", command)
        node = self._stack.enter_context(watched(command, self._home / f"node{len(self.nodes)}", env=self.environment))
        node.until(lambda: "--block" in node.out, timeout=180)
        self.nodes.append(node)
        return node


@contextmanager
def ray_cluster(home, environment=None):
    home.mkdir(exist_ok=True)
    with ExitStack() as stack:
        cluster = Cluster(stack, home, environment or {})
        yield cluster
        for node in cluster.nodes:
            node.look()
            node.assert_kept_to_loopback()


@contextmanager
def mlflow_server(folder, port):
    command = [sys.executable, "-m", "mlflow", "server", "--host", LOOPBACK, "--port", port, "--workers", 1]
    command += ["--backend-store-uri", f"sqlite:///{folder}/m.db", "--artifacts-destination", folder / "artifacts"]
    with watched(command, folder, env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}) as server:
        server.uri = f"http://{LOOPBACK}:{port}"
        server.wait = lambda: server.until(lambda: fetch(f"{server.uri}/health"), timeout=180)
        yield server


@contextmanager
def s3_server(folder, bucket):
    """Yields the variables that lead S3 clients to it, and keep them from asking a cloud for credentials."""
    url = f"http://{LOOPBACK}:{(port := free_port())}"
    with watched([sys.executable, "-m", "moto.server", "-H", LOOPBACK, "-p", port], folder) as server:
        server.until(lambda: fetch(f"{url}/moto-api/"), timeout=120)
        _DIRECT.open(urllib.request.Request(f"{url}/{bucket}", method="PUT"))
        yield {
            "AWS_ENDPOINT_URL": url,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
