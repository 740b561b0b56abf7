"""Choosing where tensors live. Every process that does work chooses a device first, so that is when it is set up."""

import os
import re
import socket

import torch

from nlo_core.errors import NloError, RunFailedError
from nlo_core.kernels.nvidia_smi import query_gpus
from nlo_core.kernels.products import use_fastest_cpu_products


def gpu_count() -> int:
    """The number of GPUs that PyTorch can use. `device_count` alone also counts a card whose driver is too old.

    None, if any card is older than all that this PyTorch was built for. CUDA_VISIBLE_DEVICES can hide that card.
    """
    if not torch.cuda.is_available():
        return 0
    count, built_for = (
        torch.cuda.device_count(),
        re.findall(r"(?:sm|compute)_(\d+)(\d)", str(torch.cuda.get_arch_list())),
    )
    oldest = min(((int(major), int(minor)) for major, minor in built_for), default=(0, 0))
    return count if all(torch.cuda.get_device_capability(index) >= oldest for index in range(count)) else 0


def pick_device(name: str) -> torch.device:
    """`auto` is CUDA where there is a GPU."""
    use_fastest_cpu_products()
    if name == "auto":
        name = "cuda" if gpu_count() else "cpu"
    if not (match := re.fullmatch(r"cpu|cuda(?::(0|[1-9]\d*))?", name)):
        raise NloError(f"Unknown device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if name != "cpu" and int(match[1] or 0) >= gpu_count():
        raise NloError(
            f"There is no device {name!r}: PyTorch finds {gpu_count()} GPUs here. {_describe_cuda()} Use cpu or auto."
        )
    return torch.device(name)


def assigned_device(gpus: float) -> torch.device:
    """The device of a worker to which a scheduler has given this many GPUs. One that has a GPU never uses its CPU."""
    use_fastest_cpu_products()
    if gpus and not gpu_count():
        raise RunFailedError(
            f"A worker was given a GPU that PyTorch cannot use. {_describe_cuda()} Install a PyTorch that suits that "
            "driver and card, or a newer driver. To work on CPUs instead, ask for the device cpu."
        )
    return torch.device("cuda" if gpus else "cpu")


def _describe_cuda() -> str:
    """A sentence that names this node, its driver and the CUDA version that PyTorch was built for."""
    cards = query_gpus("driver_version", "name")
    driver = "NVIDIA driver {} for its {}".format(*cards[0]) if cards else "no NVIDIA driver that answers"
    build = f"for CUDA {torch.version.cuda}" if torch.version.cuda else "without CUDA"
    return f"Node {socket.gethostname()} has {driver}, and torch {torch.__version__} was built {build}."


def cpu_count() -> int:
    """The number of CPUs that this process may run on, which a scheduler such as Slurm can limit.

    macOS has no such limit.
    """
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
