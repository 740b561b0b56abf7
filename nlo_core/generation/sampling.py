"""Drawing sentences token by token."""

import torch
from torch import Tensor

from nlo_core.corpus.tokenisers import END, START
from nlo_core.generation.strategy import Strategy
from nlo_core.kernels.blocks import invert_cdf, largest
from nlo_core.networks.decoder import Decoder


def draw(logits: Tensor, strategy: Strategy, uniform: Tensor) -> Tensor:
    """Draw one token for each row of `logits` [B, V], by inverting the CDF at `uniform` [B]. Overwrites `logits`."""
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


def sample_tokens(decoder: Decoder, vectors: Tensor, strategy: Strategy, uniform: Tensor) -> list[list[int]]:
    """A sentence for each of `vectors`, without END. `uniform` [B, most tokens] has the random numbers."""
    tokens = torch.full(uniform.shape, END, device=uniform.device)
    rows = torch.arange(len(uniform), device=uniform.device)
    state, previous = decoder.start(vectors), torch.full_like(rows, START)
    for position in range(uniform.shape[1]):
        logits, state = decoder.step(previous, state)
        previous = draw(logits, strategy, uniform[rows, position])
        tokens[rows, position] = previous
        going = (previous != END).nonzero().squeeze(1)
        if not len(going):
            break
        if len(going) < len(rows):
            rows, previous, state = rows[going], previous[going], decoder.select(state, going)
    return without_ends(tokens)


def without_ends(tokens: Tensor) -> list[list[int]]:
    """Rows that are padded with END, as lists."""
    return [row[:length] for row, length in zip(tokens.tolist(), (tokens != END).sum(1).tolist(), strict=True)]
