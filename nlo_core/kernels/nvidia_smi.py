"""Asking NVIDIA's driver about this machine's GPUs. It answers even where PyTorch cannot use them."""

import subprocess

_TIMEOUT_SECONDS = 10


def query_gpus(*fields: str) -> list[list[str]]:
    """A row of these fields of `nvidia-smi --query-gpu` for each GPU. There are no rows where there is no driver."""
    command = ["nvidia-smi", f"--query-gpu={','.join(fields)}", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, check=True, timeout=_TIMEOUT_SECONDS)
    except (OSError, subprocess.SubprocessError):
        return []
    rows = ([cell.strip() for cell in line.split(",")] for line in answer.stdout.splitlines())
    return [row for row in rows if len(row) == len(fields)]


def shareable_gpu_bytes() -> int:
    """The memory of this machine's smallest GPU, or 0 if any is partitioned or admits only one process."""
    cards = query_gpus("memory.total", "compute_mode", "mig.mode.current")
    sizes = (
        int(size) if size.isdecimal() and mode == "Default" and partitioned != "Enabled" else 0
        for size, mode, partitioned in cards
    )
    return min(sizes, default=0) * 2**20
