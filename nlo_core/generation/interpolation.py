"""Paths between two sentences: the paper's gradient ascent on log P(x2 | h), and where along a path to decode."""

from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from nlo_core.corpus.text import protocol_words
from nlo_core.corpus.tokenisers import END
from nlo_core.networks.decoder import Decoder

PATH_POINTS = 65
"""Enough for straight lines between them to follow any path."""
_STEPS_TO_END, _MAX_STEPS, _HALVINGS = 20, 120, 5
_CPU_LOGITS, _GPU_LOGITS = 2**22, 2**27


def ascent(decoder: Decoder, start: Tensor, end: Tensor, targets: Sequence[list[int]], points: int) -> Tensor:
    """[B, points, width], evenly spaced along each ascent from `start` to a vector that decodes to its target.

    The gradient's size varies by orders of magnitude, so only its direction is used. A step is a twentieth of the
    way to `end`, the target's own vector, which suits any encoder's scale. An ascent stops when greedy decoding gives
    the target; one that never does is cut at its most probable point.
    """
    step_sizes = (end - start).norm(dim=1, keepdim=True) / _STEPS_TO_END
    order = torch.tensor([len(target) for target in targets]).argsort(stable=True)
    logits = _GPU_LOGITS if start.is_cuda else _CPU_LOGITS
    size = max(1, logits // (decoder.tokeniser.size * max(map(len, targets))))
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


def sentences_along(write: Callable[[Tensor], list[str]], path: Tensor, steps: int) -> list[str]:
    """`steps` sentences from the line through `path` [points, width], its ends among them.

    The text stays the same over most of a path, and changes within a short stretch. So the stretches whose ends
    differ most are halved again and again, and the sentences are then thinned out where they differ least.
    """

    def at(places: list[float]) -> dict[float, str]:
        where = torch.tensor(places, device=path.device) * (len(path) - 1)
        vectors = torch.lerp(path[where.floor().long()], path[where.ceil().long()], where.frac().unsqueeze(1))
        return dict(zip(places, write(vectors), strict=True))

    found = at([number / (steps - 1) for number in range(steps)])
    for _ in range(_HALVINGS):
        gaps = [(_changed(found[low], found[high]), (low + high) / 2) for low, high in pairwise(sorted(found))]
        found |= at([middle for gap, middle in sorted(gaps, reverse=True)[:steps] if gap > 1] or [0.0])
    texts = [found[place] for place in sorted(found)]
    between = [text for text in dict.fromkeys(texts) if text not in (texts[0], texts[-1])]
    distinct = [texts[0], *between, texts[-1]]
    if len(distinct) <= steps:
        return [distinct[round(number * (len(distinct) - 1) / (steps - 1))] for number in range(steps)]
    while len(distinct) > steps:  # drop the sentence whose two neighbours are most alike
        del distinct[min(range(1, len(distinct) - 1), key=lambda row: _changed(distinct[row - 1], distinct[row + 1]))]
    return distinct


@lru_cache(8192)
def _changed(first: str, second: str) -> int:
    """The number of words that are in one and not in the other, in order."""
    one, other = protocol_words(first), protocol_words(second)
    return len(one) + len(other) - 2 * sum(size for *_, size in SequenceMatcher(None, one, other).get_matching_blocks())
