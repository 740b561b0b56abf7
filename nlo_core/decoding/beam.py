"""Batched beam search for the most probable sentence, with no length normalisation."""

import torch
from torch import Tensor

from nlo_core.corpus.tokenisers import END, START
from nlo_core.decoding.sampling import Step, without_ends
from nlo_core.kernels.blocks import largest


def beam_search(step: Step, state: Tensor, context: Tensor, width: int, max_tokens: int) -> list[list[int]]:
    """The best sentence found for each row of `state`, without END.

    A hypothesis finishes when END is among the `width` best continuations. Scores only fall, so a row is
    done once no open hypothesis scores above its best finished one. A row with nothing finished after
    `max_tokens` tokens gives its best open hypothesis.
    """
    device = state.device
    best = torch.full((len(state), max_tokens), END, device=device)
    best_scores = state.new_full((len(state),), -torch.inf)
    rows = torch.arange(len(state), device=device)  # the rows still searched
    scores = state.new_zeros(len(rows), 1)  # [rows, beams], best first
    prefixes = torch.full((len(rows), 1, 1), START, device=device)  # [rows, beams, START and tokens]

    for position in range(max_tokens):
        beams = scores.shape[1]
        logits, state = step(prefixes[:, :, -1].flatten(), state, context[rows].repeat_interleave(beams, 0))
        likeliest, candidates = largest(torch.log_softmax(logits, 1, out=logits), width)
        scores, flat = largest((likeliest + scores.reshape(-1, 1)).view(len(rows), -1), width)
        parents, tokens = flat // candidates.shape[1], candidates.view(len(rows), -1).gather(1, flat)
        index = torch.arange(len(rows), device=device).unsqueeze(1)
        prefixes = torch.cat([prefixes[index, parents], tokens.unsqueeze(2)], dim=2)
        state = state.view(len(rows), beams, -1)[index, parents]

        ended_scores, ended = scores.masked_fill(tokens != END, -torch.inf).max(1)
        better = ended_scores > best_scores[rows]
        best[rows[better], : position + 1] = prefixes[better, ended[better], 1:]
        best_scores[rows[better]] = ended_scores[better]

        scores = scores.masked_fill(tokens == END, -torch.inf)
        going = scores.amax(1) > best_scores[rows]
        rows, scores, prefixes, state = (rows[going], scores[going], prefixes[going], state[going].flatten(0, 1))
        if not len(rows):
            return without_ends(best)

    unfinished = best_scores[rows].isinf()
    best[rows[unfinished]] = prefixes[unfinished, 0, 1:]
    return without_ends(best)
