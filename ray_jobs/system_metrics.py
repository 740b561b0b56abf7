"""How busy each machine's processors, memory and GPUs are.

MLflow's own monitor sees only the process that logs, and on a cluster that runs on a head with no GPU.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from nlo_core.errors import NloError
from nlo_core.events import Listener, Sampled
from nlo_core.kernels.nvidia_smi import query_gpus

_GPU_READINGS = {
    # A field of nvidia-smi, the name that MLflow gives it, and the factor between their units.
    "utilization.gpu": ("utilization_percentage", 1.0),
    "memory.used": ("memory_usage_megabytes", 2**20 / 1e6),
    "power.draw": ("power_usage_watts", 1.0),
}
_CPU_SECONDS = 0.1
"""How long the processors are watched for one reading."""


def sampling_seconds() -> float:
    """The time between two readings, from MLflow's own variable."""
    return float(os.environ.get("MLFLOW_SYSTEM_METRICS_SAMPLING_INTERVAL", 10))


def read_this_machine() -> dict[str, float]:
    """The readings, by the names that MLflow's own monitor uses."""
    readings = {
        "cpu_utilization_percentage": psutil.cpu_percent(_CPU_SECONDS),
        "system_memory_usage_megabytes": psutil.virtual_memory().used / 1e6,
    }
    for index, cells in enumerate(query_gpus(*_GPU_READINGS)):
        for cell, (name, factor) in zip(cells, _GPU_READINGS.values(), strict=True):
            with suppress(ValueError):  # a card gives "[N/A]" for what it does not measure
                readings[f"gpu_{index}_{name}"] = float(cell) * factor
    return readings


@contextmanager
def sampling_other_nodes(listener: Listener) -> Iterator[None]:
    """Meanwhile, report the readings of the connected cluster's other nodes, for as long as each has work.

    An idle node is left alone, since a task there would keep an autoscaler from giving it back.
    """
    import ray
    from ray._private.state import available_resources_per_node  # a developer API, with no public name
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    stopped, here = threading.Event(), ray.get_runtime_context().get_node_id()
    read = ray.remote(num_cpus=0, max_retries=0)(read_this_machine)

    def sample() -> None:
        free, asked = available_resources_per_node(), {}
        for node in ray.nodes():
            own = node["NodeID"]
            if own != here and own in free and free[own].get("CPU", 0) < node["Resources"].get("CPU", 0):
                place = NodeAffinitySchedulingStrategy(own, soft=False)
                asked[read.options(scheduling_strategy=place).remote()] = f"node_{own[:4]}{own[-4:]}"
        while asked and not stopped.is_set():
            for answer in ray.wait(list(asked), timeout=0.2)[0]:
                with suppress(ray.exceptions.RayError):  # the node has just left
                    listener(Sampled(asked.pop(answer), ray.get(answer)))

    def keep_sampling() -> None:
        while not stopped.wait(sampling_seconds()):
            with suppress(ray.exceptions.RayError, NloError, OSError):  # the work itself reports these
                sample()

    (sampler := threading.Thread(target=keep_sampling, daemon=True)).start()
    try:
        yield
    finally:
        stopped.set()
        sampler.join()  # a call to Ray after its shutdown would start another Ray
