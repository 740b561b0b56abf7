"""The two kinds of block that a small Transformer is made of, and their causal attention."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.networks.decoder import dropped
from nlo_core.training.workers import Draws

LEAN_EXPANSION = 3
"""How many times as wide as the block a lean block's MLP is."""


def attend(projected: Tensor, heads: int, bias: Tensor, cache: Tensor | None) -> Tensor:
    """Attention over `projected` [B, T, 3 * width], which holds the queries, keys and values. Returns [B, T, width].

    `bias` [heads or 1, T, keys] is added to the scores. With a `cache` [keys, B, 2, heads, size] of keys and values,
    T is 1, and the cache's last position is filled with this one's.
    """
    projected = projected.unflatten(2, (3, heads, projected.shape[2] // (3 * heads)))
    if cache is not None:
        cache[-1] = projected[:, 0, 1:]
        keys, values = cache.permute(2, 1, 3, 0, 4)
        attended = F.scaled_dot_product_attention(projected[:, :, 0].transpose(1, 2), keys, values, bias[None])
    else:  # for a whole sentence's gradient, a CPU's fused kernel is slower than this
        queries, keys, values = projected.permute(2, 0, 3, 1, 4).unbind(0)
        scores = torch.add(bias.to(queries.dtype), queries @ keys.mT, alpha=queries.shape[3] ** -0.5)
        attended = scores.softmax(3, dtype=scores.dtype) @ values
    return attended.transpose(1, 2).flatten(2)


def attention_bias(slopes: Tensor, queries: int, keys: int) -> Tensor:
    """[heads, queries, keys]: each head's slope times minus the distance (Press et al. 2022), and no view ahead.

    The queries are at the last positions.
    """
    positions = torch.arange(keys, device=slopes.device)
    ahead = positions - positions[keys - queries :, None]
    return (slopes[:, None, None] * ahead).masked_fill(ahead > 0, -torch.inf)


class GptBlock(nn.Module):
    """GPT-2's block, which is normalised at the input of its attention and of its MLP."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self._heads, self._dropout = heads, dropout
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.feed = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        for name in ("merge", "feed.3"):  # at their usual size, these would drown the embeddings
            nn.init.normal_(self.get_parameter(f"{name}.weight"), std=0.01)
            nn.init.zeros_(self.get_parameter(f"{name}.bias"))

    def forward(self, states: Tensor, bias: Tensor, cache: Tensor | None = None, draws: Draws | None = None) -> Tensor:
        """Apply the block to `states` [B, T, width]. `attend` says what `bias` and `cache` are."""
        attended = attend(self.project(states), self._heads, bias, cache)
        states = states + dropped(self.merge(attended), self._dropout, draws)
        return states + dropped(self.feed(states), self._dropout, draws)


class LeanBlock(nn.Module):
    """A block that is only its four matrices, with a squared ReLU (So et al. 2021). It starts as the identity."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self._heads, self._dropout = heads, dropout
        self.project = nn.Linear(width, 3 * width, bias=False)
        self.merge = nn.Linear(width, width, bias=False)
        self.widen = nn.Linear(width, LEAN_EXPANSION * width, bias=False)
        self.narrow = nn.Linear(LEAN_EXPANSION * width, width, bias=False)
        nn.init.zeros_(self.merge.weight)
        nn.init.zeros_(self.narrow.weight)

    def forward(self, states: Tensor, bias: Tensor, cache: Tensor | None = None, draws: Draws | None = None) -> Tensor:
        """Apply the block to `states` [B, T, width]. `attend` says what `bias` and `cache` are."""
        attended = attend(self.project(normalised(states)), self._heads, bias, cache)
        states = states + dropped(self.merge(attended), self._dropout, draws)
        hidden = _SquaredRelu.apply(self.widen(normalised(states)))
        return states + dropped(self.narrow(hidden), self._dropout, draws)


def normalised(states: Tensor) -> Tensor:
    """Layer normalisation with no weights of its own."""
    return F.layer_norm(states, states.shape[-1:])


class _SquaredRelu(torch.autograd.Function):
    """`relu(x) ** 2`, in half the passes over memory that autograd would make."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor) -> Tensor:
        ctx.save_for_backward(positive := inputs.relu())
        return positive * positive

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        gradient: Tensor = (gradients[0] * ctx.saved_tensors[0]).mul_(2)
        return gradient
