"""How much memory a run's work needs: to tell Ray, and to refuse a network that this machine could not hold."""

from collections.abc import Iterable
from pathlib import Path

import psutil

from nlo_core.errors import NloError
from nlo_core.pipeline.plan import Plan
from nlo_core.pipeline.prepare import SHARD_ROWS
from nlo_core.pipeline.stage import Stage
from nlo_core.settings.fields import Section

_BYTES_A_WEIGHT = 20  # in float32: itself, its gradient, Adam's two moments, and the best or the averaged copy
_SIZES = ("hidden", "embedding", "bottleneck", "width", "noise_size", "layers", "blocks", "batch_size")

_PROCESS_BYTES = 700_000_000  # Python, torch and one batch
_BYTES_A_SCORED_SENTENCE = 5000  # its words, its hashes and its share of the n-gram tables


def encoding_bytes(plan: Plan) -> int:
    """A shard's vectors are held in several forms, at up to 12 bytes a value in all."""
    width: int = plan.encoder.summary()["width"]
    return _model_bytes([plan.encoder]) + 12 * SHARD_ROWS * width * (1 + plan.survey.paired)


def scoring_bytes(plan: Plan, samples: int) -> int:
    reference = plan.corpus.summary()["sentences"]["reference"] if plan.corpus.intact() else plan.survey.sentences
    reference = min(reference, plan.settings.evaluation.max_reference)
    return _model_bytes(plan.parts().values()) + _BYTES_A_SCORED_SENTENCE * int(samples + reference)


def _model_bytes(stages: Iterable[Stage]) -> int:
    """Weights are held twice while they are loaded."""
    return _PROCESS_BYTES + 2 * sum(sum(stage.part.sizes().values()) for stage in stages)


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
