"""Two hosts on one machine. Each is a network namespace with one core, whose only link leads to the other."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from ray_jobs.private import private_environment

ADDRESSES = ("10.77.0.1", "10.77.0.2")
_FOR_LOOPBACK = ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "NCCL_SOCKET_IFNAME")


@dataclass(frozen=True)
class Hosts:
    """Runs commands on the two hosts, with the variables of a private Ray that may use their link."""

    processes: list[int]
    variables: dict[str, str]
    folder: Path

    def command(self, host: int, *words: object) -> list[str]:
        core = sorted(os.sched_getaffinity(0))[host]
        return list(map(str, ["nsenter", "--target", self.processes[host], "--net", "taskset", "-c", core, *words]))

    def start(self, host: int, *words: object) -> "subprocess.Popen[str]":
        return subprocess.Popen(self.command(host, *words), env=self.variables, stdout=subprocess.PIPE, text=True)

    def limit_link(self, rate: str) -> None:
        """Limit each direction to a rate such as `50mbit`."""
        for host in (0, 1):
            shaping = f"tc qdisc replace dev wire root tbf rate {rate} burst 128k latency 200ms"
            subprocess.run(self.command(host, *shaping.split()), check=True)

    @contextmanager
    def ray_node(self, host: int) -> Iterator[None]:
        """A node with one CPU. The first host's is the head."""
        head = ["--head", "--include-dashboard=false", f"--temp-dir={self.folder / 'ray'}"]
        options = [f"--address={ADDRESSES[0]}:6379"] if host else head
        options += ["--num-cpus=1", "--num-gpus=0", f"--node-ip-address={ADDRESSES[host]}"]
        program = sys.executable, "-u", "-m", "ray.scripts.scripts"
        node = self.start(host, *program, "start", "--block", "--object-store-memory=200000000", *options)
        try:
            if not any("--block" in line for line in node.stdout or ()):
                raise RuntimeError("Ray did not start.")
            yield
        finally:
            _end(node.pid)


@contextmanager
def two_hosts() -> Iterator[Hosts]:
    """It needs root, iproute2 and two cores."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hosts-", dir="/tmp")))
        variables = os.environ | private_environment(folder) | {"GLOO_SOCKET_IFNAME": "wire", "OMP_NUM_THREADS": "1"}
        hosts = Hosts([], {name: value for name, value in variables.items() if name not in _FOR_LOOPBACK}, folder)
        for _ in ADDRESSES:
            boot = ["unshare", "--net", "sh", "-ec", "ip link set lo up; echo ready; exec sleep infinity"]
            process = stack.enter_context(subprocess.Popen(boot, stdout=subprocess.PIPE))
            stack.callback(_end, process.pid)
            next(iter(process.stdout or ()))
            hosts.processes.append(process.pid)
        link = f"ip link add wire type veth peer name wire netns {hosts.processes[1]}"
        subprocess.run(hosts.command(0, *link.split()), check=True)
        for host, address in enumerate(ADDRESSES):
            script = f"ip addr add {address}/24 dev wire; ip link set wire up"
            subprocess.run(hosts.command(host, "sh", "-ec", script), check=True)
        yield hosts


def _end(pid: int) -> None:
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
