"""The control for a prior that wins by remembering: a training vector with noise, at the prior's own rate of copies.

RPPL can be bought with copies of training sentences. A prior has learnt something only if it beats this control.
"""

import torch
from torch import Tensor

from nlo_core.corpus.shards import sample_column, sample_texts, vector_matrix
from nlo_core.corpus.text import identity
from nlo_core.decoders.denoising import shrinkage
from nlo_core.evaluation.context import EvaluationContext, shuffled
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.systems import fitted_noise
from nlo_core.settings.seeds import derive_seed

REMEMBERING = "noisy_vectors"
_KNOWN_SENTENCES = 200_000
_TRIAL_SAMPLES, _TRIALS = 1000, 5
_LARGEST_RADIUS = 3.0
"""In the decoder's units, where a vector's own deviation is about 1."""


def remembering_control(count: int, context: EvaluationContext) -> list[str]:
    """Greedy samples, with the radius of the noise found by bisection to copy as often as the prior's greedy ones."""
    run, outlines = context.run, context.outlines
    stored = vector_matrix(sample_column(run.vectors, "train", "vector", count, context.seed))
    generator = torch.Generator().manual_seed(derive_seed(context.seed, REMEMBERING))
    vectors = outlines.transform(torch.from_numpy(stored))[torch.randperm(len(stored), generator=generator)]
    noise, trial = torch.randn(vectors.shape, generator=generator), slice(_TRIAL_SAMPLES)
    sources = sample_column(run.corpus, "train", "text", count, context.seed).to_pylist()
    known = set(map(identity, [*sources, *sample_texts(run.corpus, "train", _KNOWN_SENTENCES)]))

    def copies(samples: list[str]) -> float:
        return sum(identity(sample) in known for sample in samples) / len(samples)

    def decoded(radius: float, rows: slice) -> list[str]:
        # A decoder that was trained at many radii is told which one this is by the vector's length.
        scale: Tensor | float = 1 if fitted_noise(run) is None else shrinkage(radius)
        return outlines.sampler.write((vectors[rows] + radius * noise[rows]) * scale, Strategy(), generator)

    # The goal is the prior's own rate, before any copies are drawn again.
    goal = copies(outlines.unfiltered(min(count, 2 * _TRIAL_SAMPLES), Strategy(), context.seed))
    low, high = 0.0, _LARGEST_RADIUS
    for _ in range(_TRIALS):
        middle = (low + high) / 2
        low, high = (middle, high) if copies(decoded(middle, trial)) > goal else (low, middle)
    return shuffled(decoded((low + high) / 2, slice(None)))
