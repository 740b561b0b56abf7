"""Drawing sentences token by token."""

from collections.abc import Callable

import torch
from torch import Tensor

from nlo_core.corpus.tokenisers import END, START
from nlo_core.decoding.strategy import Strategy
from nlo_core.kernels.blocks import invert_cdf, largest

Step = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""(previous tokens, state, context) -> (logits, new state). Each has one row for each open sentence."""


def draw(logits: Tensor, strategy: Strategy, uniform: Tensor) -> Tensor:
    """One token for each row of `logits` [B, V], by inverting the CDF at `uniform` [B]. Overwrites `logits`."""
    if strategy.temperature < 1e-6:
        return logits.argmax(1)
    order = None
    if strategy.top_k is not None or strategy.top_p is not None:
        logits, order = largest(logits, strategy.top_k or logits.shape[1])
    if strategy.temperature != 1:
        logits.div_(strategy.temperature)
    weights = torch.softmax(logits, 1, out=logits)
    if strategy.top_p is not None:  # the fewest likeliest tokens that reach top_p
        cumulative = weights.cumsum(1)
        weights[:, 1:].masked_fill_(cumulative[:, :-1] >= cumulative[:, -1:] * strategy.top_p, 0)
    chosen = invert_cdf(weights, uniform)
    return chosen if order is None else order.gather(1, chosen.unsqueeze(1)).squeeze(1)


def sample_tokens(step: Step, state: Tensor, context: Tensor, strategy: Strategy, uniform: Tensor) -> list[list[int]]:
    """A sentence for each row of `state`, without END, of at most `uniform.shape[1]` tokens."""
    tokens = torch.full(uniform.shape, END, device=state.device)
    rows = torch.arange(len(state), device=state.device)
    previous = torch.full_like(rows, START)
    for position in range(uniform.shape[1]):
        logits, state = step(previous, state, context)
        previous = draw(logits, strategy, uniform[rows, position])
        tokens[rows, position] = previous
        going = (previous != END).nonzero().squeeze(1)
        if not len(going):
            break
        if len(going) < len(rows):
            rows, previous, state, context = rows[going], previous[going], state[going], context[going]
    return without_ends(tokens)


def without_ends(tokens: Tensor) -> list[list[int]]:
    """Rows that are padded with END, as lists."""
    return [row[:length] for row, length in zip(tokens.tolist(), (tokens != END).sum(1).tolist(), strict=True)]
