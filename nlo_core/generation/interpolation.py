"""The paper's path between two sentences: gradient ascent on log P(x2 | h), from the first one's vector."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from nlo_core.corpus.tokenisers import END
from nlo_core.networks.decoder import Decoder

_STEPS_TO_END, _MAX_STEPS = 20, 120
_LOGITS_AT_ONCE = 2**22


def ascent(decoder: Decoder, start: Tensor, end: Tensor, targets: Sequence[list[int]], points: int) -> Tensor:
    """[B, points, width], evenly spaced along each ascent from `start` to a vector that decodes to its target.

    The gradient's size varies by orders of magnitude, so only its direction is used. A step is a twentieth of the
    way to `end`, the target's own vector, which suits any encoder's scale. An ascent stops when greedy decoding gives
    the target; one that never does is cut at its most probable point.
    """
    step_sizes = (end - start).norm(dim=1, keepdim=True) / _STEPS_TO_END
    order = torch.tensor([len(target) for target in targets]).argsort(stable=True)
    size = max(1, _LOGITS_AT_ONCE // (decoder.tokeniser.size * max(map(len, targets))))
    paths = start.new_empty(len(start), points, start.shape[1])
    for rows in order.split(size):
        tokens = pad_sequence([torch.tensor(targets[row]) for row in rows], batch_first=True, padding_value=-1)
        visited, last = _ascend(decoder, start[rows], tokens.to(start.device), step_sizes[rows])
        at = last.unsqueeze(1) * torch.linspace(0, 1, points, device=start.device)
        own = torch.arange(len(rows), device=start.device).unsqueeze(1)
        paths[rows] = torch.lerp(
            visited[at.floor().long(), own], visited[at.ceil().long(), own], at.frac().unsqueeze(2)
        )
    return paths


def _ascend(decoder: Decoder, start: Tensor, tokens: Tensor, step_sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Every step's vectors [steps, B, width], and the step at which each row ends. `tokens` are padded with -1."""
    visited = start.repeat(_MAX_STEPS + 1, 1, 1)
    rows = torch.arange(len(start), device=start.device)
    last, lowest = torch.zeros_like(rows), torch.full_like(start[:, 0], torch.inf)
    for step in range(_MAX_STEPS):
        vectors, wanted = visited[step, rows].requires_grad_(), tokens[rows]
        with torch.enable_grad():
            logits = decoder.logits(vectors, wanted.masked_fill(wanted < 0, END))
            losses = F.cross_entropy(logits.flatten(0, 1), wanted.T.flatten(), ignore_index=-1, reduction="none")
            (gradient,) = torch.autograd.grad(losses.sum(), vectors)
        loss = losses.detach().view(-1, len(rows)).sum(0)
        arrived = ((wanted == logits.argmax(2).T) | (wanted < 0)).all(1)
        better = arrived | (loss < lowest[rows])
        last[rows[better]], lowest[rows[better]] = step, loss[better]
        visited[step + 1, rows] = vectors.detach() - step_sizes[rows] * F.normalize(gradient)
        if not len(rows := rows[~arrived]):
            break
    return visited, last
