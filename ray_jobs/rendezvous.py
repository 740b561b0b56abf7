"""Forming the workers' process group. Ray Train's own way does not suit, for three reasons.

- PyTorch's TCP store listens on every interface, whatever address it is given. Workers of a cluster on loopback share
  a disk, so they meet through a file instead, and open no port to the network.
- Gloo listens on the address that the host's name resolves to, which on Debian and Ubuntu is 127.0.1.1.
- A group on GPUs needs Gloo too, for the stages whose tensors are on the CPU.

Ray Train's controller imports this module for each network. It imports no torch, which would cost it over a second.
"""

import os
import uuid
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import psutil
import ray
from ray.train.backend import Backend, BackendConfig

_TIMEOUT = timedelta(minutes=30)  # the other workers wait while the leader validates and saves


@dataclass
class Rendezvous(BackendConfig):
    """It stands for a `TorchConfig`. Each worker chooses its own device, once it knows that torch can use it."""

    backend: str = "chosen by the workers' devices"
    folder: str | None = None
    """Where the workers meet through a file. With none, they meet at a port of the leader's."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Backend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if (size := len(worker_group)) > 1:
            backend = "cpu:gloo,cuda:nccl" if all(worker_group.execute(_has_gpu)) else "gloo"
            # Workers that are started again need a new file, as the old one still lists those that were lost.
            file = backend_config.folder and f"{backend_config.folder}/rendezvous-{uuid.uuid4().hex}"
            place = file or worker_group.execute_single(0, _listen)
            ray.get(
                [worker_group.execute_single_async(rank, _join, place, backend, rank, size) for rank in range(size)]
            )


def _has_gpu() -> bool:
    from ray.train.torch import get_device

    from nlo_core.kernels.devices import gpu_count

    return bool(gpu_count()) and get_device().type == "cuda"


@cache
def _leaders_store() -> Any:
    import torch.distributed as dist

    return dist.TCPStore(ray.util.get_node_ip_address(), 0, is_master=True, wait_for_workers=False)


def _listen() -> tuple[str, int]:
    return ray.util.get_node_ip_address(), _leaders_store().port


def _join(place: str | tuple[str, int], backend: str, rank: int, size: int) -> None:
    import torch.distributed as dist

    own = ray.util.get_node_ip_address()  # the other nodes reach this one there
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", f"={interface}")  # without the sign, NCCL takes a prefix
    store = dist.FileStore(place, size) if isinstance(place, str) else dist.TCPStore(*place)
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_TIMEOUT)
