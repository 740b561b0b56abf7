"""Measuring the link between two of a cluster's nodes, which decides whether a network gains from spanning them."""

import time

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

_FIRST_BYTES, _MOST_BYTES, _ENOUGH_SECONDS = 2**20, 2**26, 0.1
_TIMEOUT_SECONDS = 60


def link_rate(resource: str) -> float | None:
    """The bytes a second between two nodes that have the resource. `None` if there are no two, or one has just left."""
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["Resources"].get(resource)]
    if len(nodes) < 2:
        return None
    sender, receiver = (NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes[:2])
    make = ray.remote(_zeros).options(num_cpus=0, scheduling_strategy=sender)
    fetch = ray.remote(_seconds_to_fetch).options(num_cpus=0, scheduling_strategy=receiver)
    size = _FIRST_BYTES
    try:
        while True:
            seconds = float(ray.get(fetch.remote([make.remote(size)]), timeout=_TIMEOUT_SECONDS))
            if (seconds >= _ENOUGH_SECONDS and size > _FIRST_BYTES) or size >= _MOST_BYTES:
                return size / seconds
            size *= 4
    except ray.exceptions.RayError:
        return None


def _zeros(size: int) -> bytes:
    return bytes(size)


def _seconds_to_fetch(objects: "list[ray.ObjectRef[bytes]]") -> float:
    """The object is in a list, so that Ray does not fetch it before the task begins."""
    ray.wait(objects, fetch_local=False)
    began = time.monotonic()
    ray.wait(objects)
    return time.monotonic() - began
