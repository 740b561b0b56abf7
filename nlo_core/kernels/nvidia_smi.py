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
