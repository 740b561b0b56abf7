"""How matrices are multiplied in training: by which library on a CPU, and in what precision on a GPU."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def operand_type(weight: Tensor) -> torch.dtype:
    """The type in which the GRU and the output layer multiply. Only a weight that is learning is rounded."""
    learning = weight.requires_grad and torch.is_grad_enabled()
    return torch.bfloat16 if learning and has_bfloat16(weight.device) else weight.dtype


@contextmanager
def tensor_cores() -> Iterator[None]:
    """Lets a GPU multiply float32 matrices as TF32."""
    products = torch.backends.cuda.matmul
    before, products.fp32_precision = products.fp32_precision, "tf32"
    try:
        yield
    finally:
        products.fp32_precision = before


@contextmanager
def fastest_products() -> Iterator[None]:
    """MKL leaves AVX-512 unused on AMD's processors, where oneDNN is twice as fast.

    PyTorch hands products to oneDNN only if it may round them to bfloat16. oneDNN does that only with AMX, so
    without it they stay in full precision. The choice holds for the whole process.
    """
    cpu, products = torch.cpu.get_capabilities(), torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = products.fp32_precision
    if str(cpu.get("cpu_name")).startswith("AMD") and cpu.get("avx512_bf16") and not cpu.get("amx_bf16"):
        products.fp32_precision = "bf16"
        # Each batch has shapes of its own. oneDNN and PyTorch each keep code for the last 1,024, which takes 700 MB.
        for cache in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(cache, "64")
    try:
        with tensor_cores():
            yield
    finally:
        products.fp32_precision = before


def mixed_precision(device: torch.device) -> torch.autocast:
    """Multiplies in bfloat16 where the hardware has it. Elsewhere that would be several times slower."""
    cpu = torch.cpu.get_capabilities()
    native = has_bfloat16(device) or (device.type == "cpu" and bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16")))
    return torch.autocast(device.type, torch.bfloat16, enabled=native)
