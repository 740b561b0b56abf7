"""Where a job runs and writes, and whether its files will outlast it and be seen by every node."""

import itertools
import os
import uuid
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Self

from nlo_core.errors import NloError, last_line
from nlo_core.kernels.devices import gpu_count
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.planning.hardware import Hardware, measured_core, this_machine
from nlo_core.pipeline.run_folder import RunFolder
from nlo_core.settings.run import ComputeSettings
from nlo_core.storage.location import Location
from ray_jobs.cluster import cluster_address, connected, stay_connected
from ray_jobs.tracking import store

_JOB_COPY = ("runtime_resources", "working_dir_files")
"""Where in its session folder Ray unpacks a job's `--working-dir`."""
_PROBE_SECONDS = 120


@dataclass(frozen=True)
class Destination:
    """Where a job runs, and where its results go."""

    folder: RunFolder
    uri: str
    """The address of the MLflow store."""
    address: str | None
    """The address of the Ray cluster; `None` for a private one."""
    stays_connected: bool = False
    """Whether Ray, once it is started, is kept until the process ends, for a script's later calls."""
    checked_nodes: set[str] = field(default_factory=set)
    """The nodes that were seen to have access to the job's folders."""

    @classmethod
    def checked(
        cls, out: str | os.PathLike[str], uri: str | None, address: str | None, cache: str | os.PathLike[str] | None
    ) -> tuple[Self, Location]:
        """The destination and the folder for stages. A place that would not outlast a `ray job` is refused."""
        destination = cls(RunFolder(Location.parse(out)), store.store_uri(uri), cluster_address(address))
        destination.folder.check_usable()
        stages = Location.parse(cache) if cache else destination.folder.stages
        refuse_job_copy(destination.folder.root, "--out")
        refuse_job_copy(stages, "--cache")
        if file := store.sqlite_file(destination.uri):
            refuse_job_copy(Location.parse(file), "The MLflow store")
        return destination, stages

    def connected(self) -> AbstractContextManager[None]:
        if self.stays_connected:
            stay_connected(self.address)
        return connected(self.address)

    def count_gpus(self) -> tuple[str, int]:
        """Where the job will train, in words, and how many GPUs that place has."""
        if self.address is None:
            return "this machine", gpu_count()
        with self.connected():
            from ray_jobs.capacity import total

            return "the cluster", total("GPU")

    def hardware(self, compute: ComputeSettings) -> Hardware:
        """What the job would train on. A cluster's cores are taken to be as fast as this node's."""
        if self.address is None:
            return this_machine(compute.device)
        with self.connected():
            from ray_jobs.capacity import Capacity

            hardware = Capacity(compute, can_grow=True).hardware()
        return hardware if hardware.device.is_gpu else replace(hardware, device=measured_core(), is_measured=True)

    def check_shared(self, plan: Plan) -> None:
        """Check that every node sees the folders, unless no node has joined since the last check."""
        import ray

        if (nodes := {node["NodeID"] for node in ray.nodes() if node["Alive"]}) <= self.checked_nodes:
            return
        advice = "Use a mount that every node shares, or an s3:// address that every node has access to."
        folders = {f"--out {self.folder.root}. {advice}": self.folder.root}
        if str(cache := plan.cache) != str(self.folder.stages):
            folders[f"--cache {cache}. {advice}"] = cache
        if file := store.sqlite_file(self.uri):
            folders[f"the MLflow store {file}. Give a server with --tracking-uri."] = Location.parse(file.parent)
        refuse_unshared(folders)
        self.checked_nodes.update(nodes)


def refuse_job_copy(place: Location, what: str) -> None:
    parts = PurePosixPath(place.path).parts
    if place.is_local and _JOB_COPY in itertools.pairwise(parts):
        raise NloError(
            f"{what} is inside the job's temporary copy of its working folder, which Ray deletes when the job ends. "
            "Give an absolute path or an address."
        )


def refuse_unshared(folders: Mapping[str, Location]) -> None:
    """Leave a marker in each folder, and have every other node look for it. The keys are the messages."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    if not others:
        return
    markers = [folder / f".probe-{uuid.uuid4().hex}" for folder in folders.values()]
    with ExitStack() as stack:
        for marker in markers:
            stack.callback(marker.delete)
            marker.write_bytes(b"nlo")
        probes = [
            ray.remote(_find)
            .options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False))
            .remote(markers)
            for node in others
        ]
        for node, probe in zip(others, probes, strict=True):
            name = f"Node {node['NodeID'][:8]} at {node['NodeManagerAddress']}"
            try:
                found = ray.get(probe, timeout=_PROBE_SECONDS)
            except (ray.exceptions.TaskUnschedulableError, ray.exceptions.NodeDiedError):  # it has just left
                continue
            except ray.exceptions.RayError as error:
                raise NloError(f"{name} cannot run nlo ({last_line(error)}). Install it on every node.") from error
            for message, seen in zip(folders, found, strict=True):
                if not seen:
                    raise NloError(f"{name} cannot see {message}")


def _find(markers: list[Location]) -> list[bool]:
    def readable(marker: Location) -> bool:
        try:
            return bool(marker.read_bytes())
        except OSError:  # missing, or this node has no credentials
            return False

    return [readable(marker) for marker in markers]
