"""How much memory a run's work needs: to tell Ray, and to refuse a network that this machine could not hold."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import psutil

from nlo_core.errors import NloError
from nlo_core.pipeline.spec import RunSpec
from nlo_core.pipeline.stage import Stage
from nlo_core.settings.fields import Section

_BYTES_A_WEIGHT = 20  # in float32: itself, its gradient, Adam's two moments, and the best or the averaged copy
_SIZES = ("hidden", "embedding", "bottleneck", "width", "noise_size", "layers", "blocks", "batch_size")

_PROCESS_BYTES = 700_000_000  # Python, torch and one batch
_BYTES_A_SCORED_SENTENCE = 5000  # its words, its hashes and its share of the n-gram tables


def scoring_bytes(spec: RunSpec, stages: Mapping[str, Stage], samples: int) -> int:
    """What a process needs in order to draw this many samples from the run's model, and score them."""
    corpus = stages["corpus"]
    reference = corpus.summary()["sentences"]["reference"] if corpus.intact() else spec.survey.sentences
    reference = min(reference, spec.settings.evaluation.max_reference)
    parts = (stage for stage in stages.values() if stage.kind.part)
    return model_bytes(parts) + _BYTES_A_SCORED_SENTENCE * int(samples + reference)


def model_bytes(stages: Iterable[Stage]) -> int:
    """What a process needs in order to load these stages' parts. Weights are held twice while they are loaded."""
    return _PROCESS_BYTES + 2 * sum(sum(stage.part.sizes().values()) for stage in stages)


def check_memory(networks: Iterable[Stage]) -> None:
    """Refuse a network that this machine could certainly not train. Only square matrices and embeddings are counted."""
    memory = _memory()
    for stage in networks:
        assert stage.kind.component is not None
        own = stage.settings.of(stage.kind.component.settings)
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
