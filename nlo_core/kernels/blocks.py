"""Searching a row of logits in two steps: among blocks of columns, then within the chosen blocks.

A sum or a maximum is vectorised, while `cumsum` and `topk` take one value at a time. So those see few values.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

_BLOCK = 64


def invert_cdf(weights: Tensor, uniform: Tensor) -> Tensor:
    """For each row of `weights` [B, V], the column at which their running sum reaches the share `1 - uniform` [B]."""
    totals = _reduce(weights, torch.sum).cumsum_(1)
    # The target is in (0, total], so a column of weight zero is never the first to reach it.
    target = (1 - uniform).unsqueeze(1) * totals[:, -1:]
    block = torch.searchsorted(totals, target)
    values, columns = _open(weights, block, 0)
    running = values.cumsum_(1)
    rest = torch.minimum(target - F.pad(totals, (1, 0)).gather(1, block), running[:, -1:])
    return columns.gather(1, torch.searchsorted(running, rest)).squeeze(1)


def largest(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(count)`, with `count` cut to the number of columns."""
    if count * _BLOCK * 4 > scores.shape[1]:
        return scores.topk(min(count, scores.shape[1]))
    values, columns = _open(scores, _reduce(scores, torch.amax).topk(count).indices, -torch.inf)
    top, places = values.topk(count)
    return top, columns.gather(1, places)


def _reduce(values: Tensor, reduction: Callable[..., Tensor]) -> Tensor:
    """Reduce each block of columns to one number: [B, blocks]. The last block may be short."""
    count, spare = divmod(values.shape[1], _BLOCK)
    whole = reduction(values[:, : count * _BLOCK].unflatten(1, (count, _BLOCK)), 2)
    return torch.cat([whole, reduction(values[:, -spare:], 1, True)], 1) if spare else whole


def _open(values: Tensor, blocks: Tensor, beyond: float) -> tuple[Tensor, Tensor]:
    """The values and the columns in each row's `blocks` [B, K], with `beyond` past the last column."""
    wanted = (blocks.unsqueeze(2) * _BLOCK + torch.arange(_BLOCK, device=values.device)).flatten(1)
    columns = wanted.clamp(max=values.shape[1] - 1)
    return values.gather(1, columns).masked_fill_(wanted > columns, beyond), columns
