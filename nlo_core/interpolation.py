"""Paths between two vectors: a straight line, and the paper's gradient ascent on log P(x2 | h)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from nlo_core.corpus.tokenisers import END
from nlo_core.decoding.network import Decoder

_STRIDES, _MAX_STEPS = 20, 120
_LOGITS_AT_ONCE = 2**22


def line(start: Tensor, end: Tensor, points: int) -> Tensor:
    """[B, points, width], with both ends."""
    shares = torch.linspace(0, 1, points, device=start.device).view(1, -1, 1)
    return torch.lerp(start.unsqueeze(1), end.unsqueeze(1), shares)


def ascent(decoder: Decoder, start: Tensor, end: Tensor, targets: Sequence[list[int]], points: int) -> Tensor:
    """[B, points, width], evenly spaced along each climb from `start` to a vector that decodes to its target.

    The gradient's size varies by orders of magnitude, so only its direction is used. A step is a twentieth of the
    way to `end`, the target's own vector, which suits any encoder's scale. A climb stops when greedy decoding gives
    the target; one that never does is cut at its most probable point.
    """
    strides = (end - start).norm(dim=1, keepdim=True) / _STRIDES
    order = torch.tensor([len(target) for target in targets]).argsort(stable=True)
    size = max(1, _LOGITS_AT_ONCE // (decoder.shape.vocabulary * max(map(len, targets))))
    paths = start.new_empty(len(start), points, start.shape[1])
    for rows in order.split(size):
        tokens = pad_sequence([torch.tensor(targets[row]) for row in rows], batch_first=True, padding_value=-1)
        trail, last = _climb(decoder, start[rows], tokens.to(start.device), strides[rows])
        at = last.unsqueeze(1) * torch.linspace(0, 1, points, device=start.device)
        own = torch.arange(len(rows), device=start.device).unsqueeze(1)
        paths[rows] = torch.lerp(trail[at.floor().long(), own], trail[at.ceil().long(), own], at.frac().unsqueeze(2))
    return paths


def _climb(decoder: Decoder, start: Tensor, tokens: Tensor, strides: Tensor) -> tuple[Tensor, Tensor]:
    """Every step's vectors [steps, B, width], and the step at which each row ends. `tokens` are padded with -1."""
    trail = start.repeat(_MAX_STEPS + 1, 1, 1)
    rows = torch.arange(len(start), device=start.device)
    last, lowest = torch.zeros_like(rows), torch.full_like(start[:, 0], torch.inf)
    for step in range(_MAX_STEPS):
        vectors, wanted = trail[step, rows].requires_grad_(), tokens[rows]
        with torch.enable_grad():
            features = decoder.read(vectors, wanted.masked_fill(wanted < 0, END))
            logits = F.linear(features, decoder.output_weight, decoder.output_bias)
            losses = F.cross_entropy(logits.flatten(0, 1), wanted.T.flatten(), ignore_index=-1, reduction="none")
            (slope,) = torch.autograd.grad(losses.sum(), vectors)
        loss = losses.detach().view(-1, len(rows)).sum(0)
        arrived = ((wanted == logits.argmax(2).T) | (wanted < 0)).all(1)
        better = arrived | (loss < lowest[rows])
        last[rows[better]], lowest[rows[better]] = step, loss[better]
        trail[step + 1, rows] = vectors.detach() - strides[rows] * F.normalize(slope)
        if not len(rows := rows[~arrived]):
            break
    return trail, last
