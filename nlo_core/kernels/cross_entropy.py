"""An output layer and its cross-entropy in one, a few rows at a time.

The gradients are taken while a chunk's logits are still in cache, so tokens x vocabulary is never held.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from nlo_core.kernels.products import operand_type

_CPU_LOGITS, _GPU_LOGITS = 2**21, 2**27
_MIN_ROWS = 256
_GPU_MULTIPLE = 64
"""A GPU's fast kernels need a vocabulary whose size is a multiple of 8, or better of this."""
_NEVER = -1e4
"""The logit of a token that only fills the vocabulary up."""


def without_padding(lengths: Tensor, *padded: Tensor) -> list[Tensor]:
    """The real positions of each [T, B, ...], as rows. With `lengths` [B] on the host, no GPU is waited for."""
    real = (torch.arange(len(padded[0]), device=lengths.device).unsqueeze(1) < lengths).flatten()
    if real.all():
        return [each.flatten(0, 1) for each in padded]
    rows = real.nonzero().squeeze(1).to(padded[0].device, non_blocking=True)
    return [each.flatten(0, 1).index_select(0, rows) for each in padded]


def linear_cross_entropy(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    targets: Tensor,
    frozen: Tensor | None = None,
    cpu_bfloat16: bool = False,
) -> Tensor:
    """`cross_entropy(linear(features, weight, bias), targets, reduction="sum")`, in the type of `bias`.

    `frozen` holds more columns of `weight`, for which no gradient is computed.
    """
    kind, learning = operand_type(weight, cpu_bfloat16), torch.is_grad_enabled()
    loss: Tensor = _LinearCrossEntropy.apply(features.to(kind), weight.to(kind), bias, targets, frozen, learning)
    return loss


def soft_capped(scores: Tensor, cap: float | None) -> Tensor:
    """`cap * tanh(scores / cap)`, which is how Gemma 2 bounds its logits. With no cap, the scores as they are."""
    return scores if cap is None else cap * torch.tanh(scores / cap)


def sampled_cross_entropy(
    features: Tensor, weights: Sequence[Tensor], bias: Tensor, targets: Tensor, scales: Tensor, cap: float | None = None
) -> Tensor:
    """The same loss, with the softmax's denominator estimated from a sample of the vocabulary (Jean et al. 2015).

    `weights` are the output layer's columns, in blocks. `scales` [V] is 0 for a token that is not in the sample, and
    otherwise 1 over its chance of being there. A row's own target always counts, once. `cap` soft-caps the products.
    """

    def rows(tokens: Tensor) -> Tensor:
        return torch.cat([block[tokens] for block in weights], 1)

    sample = scales.nonzero().squeeze(1)
    others = soft_capped(features @ rows(sample).T, cap) + (bias[sample] + scales[sample].log())
    own = soft_capped((features * rows(targets)).sum(1), cap) + bias[targets]
    return (torch.logaddexp(own, others.masked_fill(sample == targets[:, None], -1e9).logsumexp(1)) - own).sum()


class _LinearCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, frozen: Tensor | None, learning: bool
    ) -> Tensor:
        size = max(_MIN_ROWS, (_GPU_LOGITS if features.is_cuda else _CPU_LOGITS) // len(weight))
        likelihoods = bias.new_empty(len(features), 1)
        # The bias joins the weights as a column, which saves two passes over the logits. Tensor cores want eight.
        added = 8 if features.is_cuda else 1
        blocks = F.pad(bias[:, None], (added - 1, 0)), weight, *(() if frozen is None else (frozen,))
        joined = torch.cat([block.to(weight.dtype) for block in blocks], 1)
        if features.is_cuda:
            joined = F.pad(joined, (0, 0, 0, -len(weight) % _GPU_MULTIPLE))
            joined[len(weight) :, 0].fill_(_NEVER)
        inputs = F.pad(features, (added, 0), value=1)
        buffer = features.new_empty(min(size, len(features)), len(joined))
        if learning:
            d_features, d_joined = torch.empty_like(features), weight.new_zeros(added + weight.shape[1], len(joined))
            ctx.gradients = d_features, d_joined[added:, : len(weight)].T, d_joined[added - 1, : len(weight)]
        for start in range(0, len(features), size):
            rows = slice(start, start + size)
            chunk, wanted = inputs[rows], targets[rows, None]
            scores = torch.mm(chunk, joined.T, out=buffer[: len(chunk)])
            torch.softmax(scores, 1, out=scores)  # which sums in float32, even if it stores bfloat16
            likelihoods[rows] = scores.gather(1, wanted)
            if learning:
                scores.scatter_(1, wanted, (likelihoods[rows] - 1).to(scores.dtype))  # now the logits' gradient
                torch.mm(scores, joined[:, added:], out=d_features[rows])
                d_joined.addmm_(chunk[:, : len(d_joined)].T, scores)
        # A likelihood that underflows caps that token's reported loss, at 87 in float32. Its gradient is exact.
        return -likelihoods.clamp_(min=torch.finfo(bias.dtype).tiny).log_().sum()

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * grads[0] for gradient in ctx.gradients), None, None, None
