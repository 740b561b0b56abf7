"""The hardware that a run is planned for: measured here, or assumed from a name such as `4xA10G`."""

import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache

import torch

from nlo_core.errors import NloError
from nlo_core.kernels.devices import cpu_count, gpu_count, pick_device
from nlo_core.kernels.nvidia_smi import query_gpus
from nlo_core.kernels.products import has_fast_bfloat16
from nlo_core.pipeline.runner import torch_threads
from nlo_core.settings.table import one_of

CLOUD_LINK = 5e9 / 8
"""The bytes a second of one connection between two nodes on AWS."""
_MOST_NAMED = 1024
_MOST_CONTENTION = 1.35
"""Hyperthreads halve the speed of one large kernel, but a run also waits for memory and for Python, and loses less."""
_CONTENTION_SECONDS = 0.05


@dataclass(frozen=True)
class Device:
    """The speed of one GPU, or of one core of a CPU."""

    name: str
    float32: float
    bfloat16: float
    """The floating-point operations a second in large matrix products, as `float32` is."""
    values: float
    """The numbers a second that an element-wise operation writes."""
    call_seconds: float
    """The time that Python and PyTorch take to call one small kernel."""
    link: float
    """The bytes a second between two of these on one node."""
    is_gpu: bool = True
    contention: float = 1
    """How many times as long a core takes while all the others are busy, as when they are hyperthreads."""


def _gpu(name: str, float32: float, bfloat16: float, memory_rate: float, link: float) -> Device:
    """A GPU by its data sheet, in TFLOP/s and GB/s. An element-wise operation moves about 8 bytes for a number."""
    return Device(name, float32 * 1e12, bfloat16 * 1e12, memory_rate * 1e9 / 8, 2e-6, link * 1e9)


CORE = Device("CPU", 2.1e11, 4.15e11, 2.2e9, 1.03e-6, 1e9, is_gpu=False)
"""One core of an AMD Zen 5, on which the constants of `estimates.py` were fitted."""
DEVICES = {
    device.name.lower(): device
    for device in (
        CORE,
        _gpu("T4", 8, 8, 320, 4),  # it has no bfloat16
        _gpu("V100", 14, 14, 900, 20),
        _gpu("L4", 30, 121, 300, 6),
        _gpu("A10G", 31, 70, 600, 6),
        _gpu("L40S", 91, 362, 864, 6),
        _gpu("A100", 19, 312, 1555, 150),
        _gpu("H100", 67, 989, 3350, 300),
        _gpu("H200", 67, 989, 4800, 300),
    )
}
USUAL_GPU = DEVICES["a10g"]
"""What a GPU that is not in the table is taken for."""


@dataclass(frozen=True)
class Hardware:
    """Some nodes with devices of one kind."""

    device: Device
    nodes: tuple[int, ...]
    """The number of devices on each node, largest first."""
    link: float = CLOUD_LINK
    """The bytes a second between two nodes."""
    is_measured: bool = False
    """Whether the device's speed was measured, and not taken from the table."""
    is_link_measured: bool = False

    @property
    def devices(self) -> int:
        return sum(self.nodes)

    def at_nominal_speed(self) -> "Hardware":
        """This hardware with the table's speeds. Workers are chosen for those, so that no run's vary by chance."""
        return replace(self, device=CORE, is_measured=False) if self.is_measured else self

    def __str__(self) -> str:
        kind = f"{self.device.name} GPU" if self.device.is_gpu else "CPU core"
        nodes = f" on {len(self.nodes)} nodes, linked at {self.link * 8 / 1e6:,.0f} Mbit/s" if self.nodes[1:] else ""
        return f"{self.devices} {kind}{'s' if self.devices > 1 else ''}{nodes}"


def gpu_named(name: str) -> Device:
    """The table's entry for a card as its driver or Ray names it, such as `NVIDIA A100-SXM4-40GB`."""
    return next((DEVICES[word] for word in re.split(r"\W+", name.lower()) if word in DEVICES), USUAL_GPU)


def named_hardware(text: str) -> Hardware:
    """Read `4xA10G`, which is one node with four, or `4x1xA10G`, which is four nodes with one each."""
    match = re.fullmatch(r"(?:(?:([1-9]\d{0,3})x)?([1-9]\d{0,3})x)?([a-z]\w*)", text.lower().replace(" ", ""))
    if not match or match[3] not in DEVICES:
        names = one_of([device.name for device in DEVICES.values()])
        raise NloError(
            f"Cannot read --hardware {text!r}. Give 4xA10G for one node, or 2x4xA10G for two such nodes, with {names}."
        )
    hardware = Hardware(DEVICES[match[3]], (int(match[2] or 1),) * int(match[1] or 1))
    if hardware.devices > _MOST_NAMED:
        raise NloError(
            f"--hardware {text} has {hardware.devices:,} devices, and a plan is for {_MOST_NAMED:,} at most."
        )
    return hardware


def this_machine(device: str) -> Hardware:
    """A private Ray's hardware, for the setting `compute.device`. A GPU that is asked for and absent is assumed."""
    if device != "cpu" and (gpus := gpu_count()):
        return Hardware(gpu_named(str(query_gpus("name"))), (gpus,))
    if device == "cuda":
        return Hardware(USUAL_GPU, (1,))
    return Hardware(measured_core(), (cpu_count(),), is_measured=True)


@cache
def measured_core() -> Device:
    """The speed of one of this machine's cores, from a fraction of a second of work."""
    cpu, size = pick_device("cpu"), 512
    square, logits, few = torch.ones(size, size), torch.ones(size, 4 * size), torch.ones(8)
    with torch_threads(1):
        float32 = bfloat16 = 2 * size**3 / _least_seconds(lambda: square @ square)
        if has_fast_bfloat16(cpu):
            rounded = square.bfloat16()
            bfloat16 = 2 * size**3 / _least_seconds(lambda: rounded @ rounded)
        values = logits.numel() / _least_seconds(lambda: torch.softmax(logits, 1, out=logits))
        call_seconds = _least_seconds(lambda: [few * few for _ in range(1000)]) / 1000
        with ThreadPoolExecutor(cpu_count()) as threads:
            together = statistics.median(threads.map(_sustained_rate, [square] * cpu_count()))
        contention = min(_MOST_CONTENTION, max(1, _sustained_rate(square) / together))
    return replace(
        CORE, float32=float32, bfloat16=bfloat16, values=values, call_seconds=call_seconds, contention=contention
    )


def _sustained_rate(square: torch.Tensor) -> float:
    """The products of a matrix with itself that this thread computes in a second. Other threads run meanwhile."""
    torch.set_num_threads(1)  # a new thread would otherwise use every core
    product = torch.empty_like(square)  # allocating each anew would time the page faults too
    began, timings = time.perf_counter(), list[float]()
    while (start := time.perf_counter()) < began + _CONTENTION_SECONDS or not timings:
        torch.mm(square, square, out=product)
        timings.append(time.perf_counter() - start)
    return 1 / statistics.median(timings)


def _least_seconds(work: Callable[[], object]) -> float:
    """The best of several timings, which other programs on the machine disturb least."""
    timings = []
    for _ in range(20):
        began = time.perf_counter()
        work()
        timings.append(time.perf_counter() - began)
    return min(timings)
