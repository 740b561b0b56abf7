"""Drawing sentences token by token."""

from collections.abc import Callable

import torch
from torch import Tensor

from nlo_core.corpus.tokenisers import END, START
from nlo_core.decoding.strategy import Strategy

Step = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
"""(previous tokens, state, context) -> (logits, new state). Each has one row for each open sentence."""


def draw(logits: Tensor, strategy: Strategy, uniform: Tensor) -> Tensor:
    """One token for each row of `logits` [B, V], by inverting the CDF at `uniform` [B]. Overwrites `logits`."""
    if strategy.temperature < 1e-6:
        return logits.argmax(1)
    order = None
    if strategy.top_k is not None or strategy.top_p is not None:
        logits, order = logits.topk(min(strategy.top_k or logits.shape[1], logits.shape[1]))
    cumulative = logits.div_(strategy.temperature).softmax(1).cumsum_(1)
    mass = cumulative[:, -1:]
    if strategy.top_p is not None:  # the fewest likeliest tokens that reach top_p
        mass = cumulative.gather(1, torch.searchsorted(cumulative, mass * strategy.top_p))
    # The target is in (0, mass], so a token of probability zero is never the first to reach it.
    chosen = torch.searchsorted(cumulative, (1 - uniform).unsqueeze(1) * mass)
    return (chosen if order is None else order.gather(1, chosen)).squeeze(1)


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
