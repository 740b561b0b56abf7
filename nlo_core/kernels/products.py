"""How matrices are multiplied: by which library on a CPU, and in what precision on a GPU."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

import torch
from torch import Tensor, nn


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies matrices about twice as fast in bfloat16 as in float32, or more.

    A CPU needs AMX or AVX-512's bfloat16 instructions for that. Without them, bfloat16 can be four times slower.
    """
    cpu = torch.cpu.get_capabilities()
    return has_bfloat16(device) if device.type == "cuda" else bool(cpu.get("avx512_bf16") or cpu.get("amx_bf16"))


def operand_type(weight: Tensor, on_cpu_too: bool = False) -> torch.dtype:
    """The type in which a network multiplies. Only a weight that is learning is rounded, by default only on a GPU."""
    learning = weight.requires_grad and torch.is_grad_enabled()
    is_fast = (has_fast_bfloat16 if on_cpu_too else has_bfloat16)(weight.device)
    return torch.bfloat16 if learning and is_fast else weight.dtype


def operand_precision(weight: Tensor, on_cpu_too: bool = False) -> AbstractContextManager[object]:
    """Makes stock layers multiply in the `operand_type` of this weight."""
    kind = operand_type(weight, on_cpu_too)
    return nullcontext() if kind == weight.dtype else torch.autocast(weight.device.type, kind)


@contextmanager
def tensor_cores() -> Iterator[None]:
    """Lets a GPU multiply float32 matrices as TF32, whose operands have the precision of float16.

    The switch is the whole process's, so only the training loop and the stage `vectors` use this. On a GPU, no other
    thread works beside them.
    """
    products = torch.backends.cuda.matmul
    before, products.fp32_precision = products.fp32_precision, "tf32"
    try:
        yield
    finally:
        products.fp32_precision = before


def gains_from_onednn() -> bool:
    """MKL leaves AVX-512 unused on AMD's processors, where oneDNN is two to three times as fast."""
    cpu = torch.cpu.get_capabilities()
    return bool(str(cpu.get("cpu_name")).startswith("AMD") and cpu.get("avx512_bf16") and not cpu.get("amx_bf16"))


@cache
def use_fastest_cpu_products() -> None:
    """Choose the library that multiplies float32 matrices on this CPU, once for the whole process.

    Call it before any work. It is never undone: the libraries round differently, so a result would otherwise depend on
    what other threads were doing. PyTorch hands products to oneDNN only if it may round them to bfloat16. oneDNN does
    that only with AMX, so without it they stay in full precision.
    """
    if gains_from_onednn():
        torch.backends.mkldnn.matmul.fp32_precision = "bf16"  # type: ignore[attr-defined]
        # Each batch has shapes of its own. oneDNN and PyTorch each keep code for the last 1,024, which takes 700 MB.
        for variable in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
            os.environ.setdefault(variable, "64")


def square_products(device: torch.device, size: int) -> Callable[[], int]:
    """A function that multiplies two matrices [size, size] in training's precision, and returns the operations done."""
    dtype = torch.bfloat16 if has_bfloat16(device) else None
    matrix = torch.linspace(-1, 1, size * size, device=device, dtype=dtype).view(size, size)
    product = torch.empty_like(matrix)

    def multiply() -> int:
        torch.mm(matrix, matrix, out=product)
        product[0, 0].item()  # which waits for a GPU
        return 2 * size**3

    return multiply


@cache
def peak_operations_a_second(device: torch.device, threads: int) -> float:
    """The hardware's limit: the best rate of a few large products. `threads` is what PyTorch is using now."""
    multiply, rates = square_products(device, 4096 if device.type == "cuda" else 512 * min(4, 1 + threads)), []
    for _ in range(3):
        began = time.perf_counter()
        rates.append(multiply() / (time.perf_counter() - began))
    return max(rates)


def mixed_precision(device: torch.device) -> torch.autocast:
    """Multiplies in bfloat16 where the hardware has it. Elsewhere that would be several times slower."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))


def transpose_in_memory(network: nn.Module) -> None:
    """Stores each linear layer's weights by columns, which a CPU multiplies about 7% faster. No value changes."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear) and layer.weight.is_cpu:
            layer.weight.data = layer.weight.data.T.contiguous().T
