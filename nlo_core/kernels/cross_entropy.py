"""An output layer and its cross-entropy in one, a few rows at a time.

The gradients are taken while a chunk's logits are still in cache, so tokens x vocabulary is never held.
"""

from typing import Any

import torch
from torch import Tensor

_CPU_LOGITS, _GPU_LOGITS = 2**20, 2**27
_MIN_ROWS = 256


def linear_cross_entropy(features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """`cross_entropy(linear(features, weight, bias), targets, reduction="sum")`."""
    loss: Tensor = _LinearCrossEntropy.apply(features, weight, bias, targets, torch.is_grad_enabled())
    return loss


class _LinearCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, learning: bool) -> Tensor:
        size = max(_MIN_ROWS, (_GPU_LOGITS if features.is_cuda else _CPU_LOGITS) // len(weight))
        buffer = features.new_empty(min(size, len(features)), len(weight))
        likelihoods = features.new_empty(len(features), 1)
        if learning:
            ctx.gradients = torch.empty_like(features), torch.zeros_like(weight), torch.zeros_like(bias)
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            chunk, wanted = features[rows], targets[rows, None]
            scores = torch.addmm(bias, chunk, weight.T, out=buffer[: len(chunk)])
            torch.softmax(scores, 1, out=scores)
            torch.gather(scores, 1, wanted, out=likelihoods[rows])
            if learning:
                d_features, d_weight, d_bias = ctx.gradients
                scores.scatter_(1, wanted, likelihoods[rows] - 1)  # now the logits' gradient
                torch.mm(scores, weight, out=d_features[rows])
                d_weight.addmm_(scores.T, chunk)
                d_bias += scores.sum(0)
        # A likelihood that underflows caps that token's reported loss, at 87 in float32. Its gradient is exact.
        return -likelihoods.clamp_(min=torch.finfo(features.dtype).tiny).log_().sum()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * grads[0] for gradient in ctx.gradients), None, None
