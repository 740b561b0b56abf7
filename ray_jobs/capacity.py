"""What the connected cluster has, and how work is laid out on it. Asking for more is an error, not a hang."""

import itertools
import math
import time
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from nlo_core.errors import NloError, NoRoomError
from nlo_core.events import Listener, Notice, ignore
from nlo_core.kernels.nvidia_smi import shareable_gpu_bytes
from nlo_core.pipeline.schedule import Layout
from nlo_core.settings.run import ComputeSettings
from ray_jobs.link import link_rate

if TYPE_CHECKING:
    from nlo_core.pipeline.planning.hardware import Hardware

RETRIES = 3
"""How often a lost worker's work is tried again."""
_SMALL_BYTES = 2**30  # torch, a small model and a small scorer
_MOST_ACTORS_A_GPU = 4
_BATCH_GPU_BYTES = 5 * 2**30
"""What an actor needs on a GPU besides its model: CUDA itself, and a batch."""
_FIRST_NOTICE_SECONDS, _NOTICE_SECONDS = 5, 60


@dataclass(frozen=True)
class Capacity:
    compute: ComputeSettings
    can_grow: bool
    """False for a private Ray, where waiting is of no use."""
    takes_settings: bool = True
    """Whether the command has `--set` and `--workers`, which messages may then advise."""
    listener: Listener = ignore

    def uses_gpus(self) -> bool:
        return self.compute.device == "cuda" or (self.compute.device == "auto" and total("GPU") > 0)

    def nodes(self) -> tuple[int, ...]:
        """The GPUs of each node that has any, or the CPUs of each if the job uses no GPU, largest first.

        A cluster may start its GPU nodes on demand. `compute.gpus` says how many to plan for, and those that are not
        there yet are taken to come on nodes like the largest, or one to a node.
        """
        resource = "GPU" if self.uses_gpus() else "CPU"
        counts = (int(node["Resources"].get(resource, 0)) for node in ray.nodes() if node["Alive"])
        present = sorted(filter(None, counts), reverse=True) or [1]
        compute = self.compute
        asked = max(count or 1 for count in (compute.workers, compute.encoder_workers, compute.decoder_workers))
        left = (compute.gpus or max(asked, sum(present))) if self.uses_gpus() else sum(present)
        nodes = []
        for size in itertools.chain(present, itertools.repeat(present[0]) if self.can_grow else ()):
            if left <= 0:
                break
            nodes.append(min(size, left))
            left -= size
        return tuple(nodes)

    def hardware(self) -> "Hardware":
        """The cluster, for planning. Its devices have the speeds of the table, so no plan varies by chance."""
        from nlo_core.pipeline.planning.hardware import CLOUD_LINK, CORE, Hardware, gpu_named  # which imports torch

        kinds = [name.partition(":")[2] for name in ray.cluster_resources() if name.startswith("accelerator_type:")]
        device, nodes = gpu_named(min(kinds, default="")) if self.uses_gpus() else CORE, self.nodes()
        link = link_rate("GPU" if self.uses_gpus() else "CPU") if len(nodes) > 1 else None
        return Hardware(device, nodes, link or CLOUD_LINK, is_link_measured=link is not None)

    def for_actors(self, items: int, memory: int, devices: int | None = None) -> Layout:
        """The layout of a pool: one actor for each CPU or GPU, or a few for a GPU if their `memory` is known.

        It keeps to `devices` of them, if that is given. An actor always has one thread, so that a shard's result does
        not depend on the pool.
        """
        gpus = self.uses_gpus() and (_share_of_a_gpu(memory) if memory and not self.compute.actors else 1)
        layout = Layout(1, 1, float(gpus), self._declared(memory))
        fitting = max(_places(layout), (self.compute.workers or 1) if layout.gpus else 1)
        most = int(devices / (layout.gpus or 1) + 1e-6) if devices else items
        return replace(layout, workers=min(items, most, self.compute.actors or fitting))

    @property
    def pool_grows(self) -> bool:
        """A pool on a cluster's GPUs may, which is what asks an autoscaler for more of them."""
        return self.can_grow and self.uses_gpus() and not self.compute.actors

    def _declared(self, memory: int) -> int:
        """The memory to declare to Ray. It is an estimate, so it never rules out the largest node that there is."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
        return int(min(memory or _SMALL_BYTES, max((node.get("memory", 0) for node in nodes), default=math.inf)))

    def for_trials(self, concurrent: int | None, gpus: float | None, trials: int, memory: int) -> tuple[Layout, int]:
        """A trial's workers, and how many trials run at once. `gpus` is for a whole trial."""
        workers = self.compute.gan_workers or self.compute.workers or math.ceil(gpus or 1)
        if gpus is None:  # a trial scores its samples on a CPU, which would leave a whole GPU idle
            gpus = (workers if workers > 1 else _share_of_a_gpu(memory)) if self.uses_gpus() else 0
        elif gpus and workers + gpus > 2 and gpus != workers:
            raise NloError(
                f"--gpus-per-trial {gpus:g} does not suit a trial of {workers} worker{'s' * (workers > 1)}: several "
                "workers need one whole GPU each."
            )
        # Only a trial of one worker scores in the process that holds its resources.
        layout = Layout(workers, self.compute.threads or 1, gpus / workers, self._declared(memory * (workers == 1)))
        planned = int((self.compute.gpus or 0) / gpus + 1e-6) if gpus and self.can_grow else 0
        concurrent = min(trials, concurrent or max(1, _places(layout) // workers, planned))
        self.require(replace(layout, workers=workers * concurrent), "--concurrent or --workers")
        return layout, concurrent

    def require(self, layout: Layout, option: str = "--workers") -> None:
        """Return once the cluster has room, which also asks an autoscaler for it."""
        if self.can_grow:
            group = placement_group([layout.bundle] * layout.workers)
            try:
                if self._await(group.ready(), layout):
                    return
            finally:
                remove_placement_group(group)
            fix = f"Lower {option}, or give it longer with --set compute.wait_seconds=600"
            raise NoRoomError(
                f"The cluster did not make room for {layout} within {self.compute.wait_seconds:g} s; it has "
                f"{_totals()}. {fix if self.takes_settings else 'Try again later, or leave --address out'}."
            )
        if any(layout.workers * amount > total(resource) for resource, amount in layout.bundle.items()):
            fix = "Ask for no GPU" if layout.gpus and not total("GPU") else f"Lower {option}"
            raise NloError(f"This machine has {_totals()}, which is too few for {layout}. {fix}, or use a cluster.")

    def _await(self, ready: "ray.ObjectRef[object]", layout: Layout) -> bool:
        deadline, pause = time.monotonic() + max(1, self.compute.wait_seconds), _FIRST_NOTICE_SECONDS
        while not ray.wait([ready], timeout=max(0, min(pause, deadline - time.monotonic())))[0]:
            if (left := deadline - time.monotonic()) <= 0:
                return False
            self.listener(
                Notice(f"Waiting up to {left:.0f} s more for room for {layout}. The cluster has {_totals()}.")
            )
            pause = _NOTICE_SECONDS
        return True


def _share_of_a_gpu(memory: int) -> float:
    """The share of a GPU for an actor that needs this much memory. It is one that suits every node with GPUs.

    An actor spends most of its time on its CPU, tokenising or scoring, so one alone leaves a GPU mostly idle.
    """
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
    fitting = [int(node["Resources"].get("CPU", 0) // node["Resources"]["GPU"]) for node in nodes]
    if min(fitting, default=1) < 2:
        return 1
    ask = ray.remote(num_cpus=0)(shareable_gpu_bytes)
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes)
    sizes = ray.get([ask.options(scheduling_strategy=place).remote() for place in places])
    actors = min(_MOST_ACTORS_A_GPU, *fitting, min(sizes) // (memory + _BATCH_GPU_BYTES))
    return math.floor(100 / max(1, actors)) / 100


def _places(layout: Layout) -> int:
    """How many of its workers the nodes have room for. The 1e-6 is because 1 // 0.1 is 9."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return sum(min(int(node.get(name, 0) / each + 1e-6) for name, each in layout.bundle.items()) for node in nodes)


def total(resource: str) -> int:
    return int(ray.cluster_resources().get(resource, 0))


def _totals() -> str:
    return f"{total('CPU')} CPUs and {total('GPU')} GPUs, with {total('memory') / 1e9:.0f} GB free for work"
