"""Choosing where tensors live."""

import torch

from nlo_core.errors import NloError


def pick_device(name: str) -> torch.device:
    """`auto` is CUDA where there is a GPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.partition(":")[0] not in ("cpu", "cuda"):
        raise NloError(f"Unknown device {name!r}. Choose auto, cpu, cuda or cuda:N.")
    if name != "cpu" and not torch.cuda.is_available():
        raise NloError(f"The device {name!r} was asked for, but PyTorch finds no GPU here. Use cpu or auto.")
    return torch.device(name)
