"""A classifier two-sample test (Lopez-Paz and Oquab 2017): how well a new network tells generated vectors from real.

RPPL hardly sees the prior when the decoder is weak or the noise is high. This measure needs no decoder.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.training.workers import seeded_weights

TRAINING_ROWS, HELD_OUT_ROWS = 30_000, 5000
"""The most real vectors that it learns from, and that it is tested on. The latter give an error of half a point."""
_HIDDEN = 256, 128
_BATCH, _EPOCHS, _MOST_STEPS = 256, 8, 800
_LEARNING_RATE, _WEIGHT_DECAY = 0.004, 0.1


def classifier_accuracy(training: Tensor, held_out: Tensor, generated: Tensor) -> float:
    """The accuracy on `held_out` and as many generated vectors. At 0.5 the two cannot be told apart.

    The classifier learns from the real vectors in `training`, and as many others of `generated`, which must therefore
    have as many rows as the two together. All are (rows, width).
    """
    for_training, for_testing = generated.split([len(training), len(held_out)])
    vectors = torch.cat([training, for_training])
    is_real = (torch.arange(len(vectors)) < len(training)).float()
    steps = min(_MOST_STEPS, math.ceil(_EPOCHS * len(vectors) / _BATCH))
    with seeded_weights(0, "two-sample classifier"), torch.enable_grad():
        first, second = _HIDDEN
        network = nn.Sequential(
            nn.Linear(vectors.shape[1], first), nn.GELU(), nn.Linear(first, second), nn.GELU(), nn.Linear(second, 1)
        )
        optimiser = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        for step in range(steps):
            rows = torch.randint(len(vectors), (_BATCH,))
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
            optimiser.zero_grad()
            F.binary_cross_entropy_with_logits(network(vectors[rows])[:, 0], is_real[rows]).backward()
            optimiser.step()
    with torch.no_grad():
        return float(torch.cat([network(held_out) > 0, network(for_testing) <= 0]).float().mean())
