"""Refusing a network that this machine could not hold, before any work is done."""

from pathlib import Path

import psutil

from nlo_core.errors import NloError
from nlo_core.pipeline.plan import Plan
from nlo_core.settings.fields import Section

_BYTES_A_WEIGHT = 20  # in float32: itself, its gradient, Adam's two moments, and the best or the averaged copy
_SIZES = ("hidden", "embedding", "bottleneck", "width", "noise_size", "layers", "blocks", "batch_size")


def check_memory(plan: Plan) -> None:
    """It counts only the square matrices and the embeddings, so what it refuses could certainly not be trained."""
    memory = _memory()
    for stage in plan.networks():
        assert stage.component is not None
        own = plan.settings.of(stage.component.settings)
        if not stage.finished() and (needed := _least_bytes(own)) > memory:
            sizes = " or ".join(f"{own.section}.{key} ({size:,})" for key in _SIZES if (size := getattr(own, key, 0)))
            raise NloError(
                f"Training the {stage.name} needs at least {needed / 1e9:,.0f} GB, and this machine has "
                f"{memory / 1e9:,.0f} GB of memory. Lower {sizes}."
            )


def _least_bytes(own: Section) -> int:
    hidden, *others, layers, blocks, batch_size = (getattr(own, key, None) or 0 for key in _SIZES)
    is_gan = hasattr(own, "critic_steps")  # two networks, whose first and last layers are not square
    squares = 2 * (layers - 2) if is_gan else 2 * blocks or max(1, layers - 1)
    weights = squares * hidden**2 + max(hidden, 1) * sum(others)
    return _BYTES_A_WEIGHT * weights + (4 * batch_size * hidden if not hasattr(own, "epochs") else 0)


def _memory() -> int:
    """A container's limit, if that is lower than the machine's memory."""
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.is_file() else ""
    return min(psutil.virtual_memory().total, int(text) if text.isdecimal() else 2**62)
