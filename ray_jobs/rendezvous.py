"""Forming a process group without opening a port to the network.

PyTorch's TCP store listens on every interface, whatever address it is given. Workers of a cluster on loopback
share a disk, so they meet through a file instead.
"""

from dataclasses import dataclass
from typing import Any

import ray
from ray.train.backend import Backend, BackendConfig


@dataclass
class FileRendezvous(BackendConfig):
    """Stands in for a `TorchConfig`. It is not one, as Ray Train's controller would then wait to import torch."""

    file: str
    backend: str = "chosen by each worker's device"

    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        if (size := len(worker_group)) > 1:
            ray.get(
                [
                    worker_group.execute_single_async(rank, _join, backend_config.file, rank, size)
                    for rank in range(size)
                ]
            )


def _join(file: str, rank: int, size: int) -> None:
    import ray.train.torch
    import torch.distributed as dist

    from nlo_core.kernels.devices import gpu_count

    backend = "nccl" if gpu_count() and ray.train.torch.get_device().type == "cuda" else "gloo"
    dist.init_process_group(backend, store=dist.FileStore(file, size), rank=rank, world_size=size)
