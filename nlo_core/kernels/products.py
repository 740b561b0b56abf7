"""Choosing the library that multiplies float32 matrices on a CPU."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch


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
        yield
    finally:
        products.fp32_precision = before
