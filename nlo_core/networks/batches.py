"""Running a network over any number of sentences."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from nlo_core.corpus.tokenisers import END

_BATCH_TOKENS = 8192


@torch.inference_mode()
def in_batches(
    network: Callable[[Tensor, Tensor], Tensor], ids: Sequence[list[int]], device: torch.device
) -> np.ndarray:
    """`network(tokens, lengths)` on padded batches of like length, with its rows put back in order."""
    longest_first = sorted(range(len(ids)), key=lambda row: -len(ids[row]))
    outputs, start = [], 0
    while start < len(ids):
        longest = len(ids[longest_first[start]])
        rows = longest_first[start : start + max(1, _BATCH_TOKENS // longest)]
        tokens = torch.tensor([ids[row] + [END] * (longest - len(ids[row])) for row in rows])
        lengths = torch.tensor([len(ids[row]) for row in rows])
        outputs.append(network(tokens.to(device), lengths.to(device)).cpu().numpy())
        start += len(rows)
    return np.concatenate(outputs)[np.argsort(longest_first)]


def mean_over(states: Tensor, lengths: Tensor) -> Tensor:
    """[B, W] from the first `lengths` [B] of each row of `states` [B, T, W]."""
    real = torch.arange(states.shape[1], device=states.device) < lengths.unsqueeze(1)
    return states.masked_fill(~real.unsqueeze(2), 0).sum(1) / lengths.unsqueeze(1)
