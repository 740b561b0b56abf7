"""Training across two hosts. Each is a network namespace whose one link leads to the other, so nothing gets out.

A host's own name resolves to 127.0.1.1, as Debian and Ubuntu install it.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from harness import NLO, flags, write_lines
from processes import watched
from safetensors.torch import load_file

from ray_jobs.private import private_environment

pytestmark = [pytest.mark.ray, pytest.mark.fault]

ADDRESSES = ("10.77.0.1", "10.77.0.2")
FOR_LOOPBACK = ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")


def start_host(stack, folder, name):
    """Returns its process id."""
    (hosts := folder / f"{name}.hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
    boot = f"hostname {name}; mount --bind {hosts} /etc/hosts; ip link set lo up; echo ready; exec sleep 3600"
    host = stack.enter_context(watched(["unshare", "--net", "--uts", "--mount", "sh", "-ec", boot], folder / name))
    host.until(lambda: host.out)
    return str(host.process.pid)


def on(host, *command):
    return ["nsenter", "--target", host, "--net", "--uts", "--mount", f"--wd={os.getcwd()}", *map(str, command)]


@pytest.fixture
def site(tmp_path):
    """Two linked hosts, and the variables of a private Ray that may use their link."""
    if os.geteuid() or not shutil.which("ip") or subprocess.run(["unshare", "--net", "--mount", "true"]).returncode:
        pytest.skip("needs root, iproute2 and network namespaces")
    variables = os.environ | private_environment(tmp_path)
    variables = {name: value for name, value in variables.items() if name not in FOR_LOOPBACK}
    with ExitStack() as stack:
        session = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp"))  # short, for sockets
        hosts = first, second = [start_host(stack, tmp_path, name) for name in ("first", "second")]
        link = ["ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", second]
        subprocess.run(on(first, *link), check=True)
        for host, address in zip(hosts, ADDRESSES, strict=True):
            subprocess.run(on(host, "sh", "-ec", f"ip addr add {address}/24 dev wire; ip link set wire up"), check=True)
        yield SimpleNamespace(stack=stack, hosts=hosts, variables=variables, session=session)


@pytest.fixture
def on_head(site, tmp_path):
    """Runs a command on the first host of a cluster with one CPU on each."""
    stack, hosts, variables = site.stack, site.hosts, site.variables
    # Each host has its own session folder, as real ones do. Ray 2.53 tells a driver its address through a file there.
    subprocess.run(on(hosts[1], "mount", "-t", "tmpfs", "tmpfs", site.session), check=True)
    roles = [["--head", "--include-dashboard=false", f"--temp-dir={site.session}"], [f"--address={ADDRESSES[0]}:6379"]]
    for host, address, role in zip(hosts, ADDRESSES, roles, strict=True):
        command = [sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--block", *role, "--num-cpus=1"]
        command += ["--num-gpus=0", f"--node-ip-address={address}", "--object-store-memory=200000000"]
        node = stack.enter_context(watched(on(host, *command), tmp_path / address, env=variables))
        node.until(lambda node=node: "--block" in node.out, timeout=180)
    return lambda *command: stack.enter_context(watched(on(hosts[0], *command), tmp_path / "job", env=variables))


def test_two_hosts_train_the_weights_of_one(on_head, corpus, trained, tmp_path):
    """The decoder is trained and scored there. The other stages are reused."""
    shutil.copytree(trained / "stages", tmp_path / "cache", ignore=shutil.ignore_patterns("decoder-*", "evaluation-*"))
    options = [*flags(), "--workers", 2, "--address", f"{ADDRESSES[0]}:6379", "--cache", tmp_path / "cache"]
    outcome = on_head(*NLO, "train", corpus, "--out", tmp_path / "run", *options).finish().ok()
    assert "decoder: 2 workers with 1 CPU each" in outcome.err
    assert "A worker failed" not in outcome.err
    ours, alone = (load_file(*run.glob("model/decoder-*/*.safetensors")) for run in (tmp_path / "run", trained))
    assert all((ours[name] - alone[name]).abs().max() < 1e-3 for name in alone)


def test_the_slurm_script_trains_on_both_hosts_and_ends_its_ray(site, corpus, run, tmp_path):
    """Slurm is not installed. In its place, `srun` starts the task on each host, and passes SIGTERM on."""
    tasks = [f'SLURM_NODEID={rank} {shlex.join(on(host))} "$@" &' for rank, host in enumerate(site.hosts)]
    lines = [
        "#!/bin/bash",
        "while [[ $1 == --* ]]; do shift; done",
        *tasks,
        "trap 'kill $(jobs -p)' TERM",
        "wait; wait",
    ]
    write_lines(tmp_path / "srun", lines).chmod(0o755)
    slurm = {"SLURM_JOB_ID": "12345", "SLURM_JOB_NUM_NODES": "2", "SLURM_CPUS_PER_TASK": "1"}
    slurm |= {"SLURM_MEM_PER_NODE": "4000", "SLURM_TMPDIR": str(tmp_path)}
    path = os.pathsep.join([str(tmp_path), os.path.dirname(sys.executable), os.environ["PATH"]])
    variables = site.variables | slurm | {"PATH": path, "RAY_TMPDIR": site.session}
    del variables["NLO_CACHE_DIR"]
    del variables["RAY_AUTH_TOKEN"]  # the script makes its own
    script = Path(__file__).parents[2] / "scripts/slurm.sh"
    command = [script, "train", corpus, "--out", run, *flags({"gan.steps": 75}), "--workers", 2, "--overwrite"]
    with watched(on(site.hosts[0], *command), tmp_path / "job", env=variables) as job:
        outcome = job.finish().ok()
        psutil.wait_procs(job.alive(), timeout=90)
        assert job.alive() == []
    assert f"Running on the Ray cluster at {ADDRESSES[0]}:" in outcome.err
    assert (tmp_path / f"nlo-cache-{os.getuid()}").stat().st_mode & 0o777 == 0o700
    assert "gan: 2 workers with 1 CPU each" in outcome.err
    assert "A worker failed" not in outcome.err
