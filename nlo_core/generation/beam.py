"""Batched beam search for the most probable sentence, with no length normalisation but an optional reward."""

import torch
from torch import Tensor

from nlo_core.corpus.tokenisers import END, START
from nlo_core.generation.sampling import draw, without_ends
from nlo_core.generation.strategy import Strategy
from nlo_core.kernels.blocks import largest
from nlo_core.networks.decoder import Decoder

_LOOKAHEAD = 10
"""With a length reward, a hypothesis stays open while the reward for so many more tokens would make it the best."""


def beam_search(
    decoder: Decoder, vectors: Tensor, width: int, opening: Tensor | None = None, length_reward: float = 0
) -> list[list[int]]:
    """The best sentence found for each of `vectors`, without END.

    A hypothesis finishes when END is among the `width` best continuations. Scores only fall, so a row is
    done once no open hypothesis scores above its best finished one. A row with nothing finished after
    `max_tokens` tokens gives its best open hypothesis.

    `opening` [B, tokens] has the random numbers with which each sentence's first tokens are sampled instead.
    `length_reward` is added to the score for each token. A score can then rise, so a row goes on a little longer, and
    may still stop before its best.
    """
    state, device, max_tokens = decoder.start(vectors), vectors.device, decoder.max_tokens
    best = torch.full((len(vectors), max_tokens), END, device=device)
    best_scores = vectors.new_full((len(vectors),), -torch.inf)
    rows = torch.arange(len(vectors), device=device)  # the rows still searched
    scores = vectors.new_zeros(len(rows), 1)  # [rows, beams], best first
    prefixes = torch.full((len(rows), 1, 1), START, device=device)  # [rows, beams, START and tokens]

    for position in range(max_tokens):
        beams = scores.shape[1]
        logits, state = decoder.step(prefixes[:, :, -1].flatten(), state)
        if opening is not None and position < opening.shape[1]:
            likeliest, candidates = scores, draw(logits, Strategy(1), opening[rows, position]).unsqueeze(1)
        else:
            likeliest, candidates = largest(torch.log_softmax(logits, 1, out=logits), width)
        scores, flat = largest((likeliest + (scores.reshape(-1, 1) + length_reward)).view(len(rows), -1), width)
        parents, tokens = flat // candidates.shape[1], candidates.view(len(rows), -1).gather(1, flat)
        index = torch.arange(len(rows), device=device).unsqueeze(1)
        prefixes = torch.cat([prefixes[index, parents], tokens.unsqueeze(2)], dim=2)

        ended_scores, ended = scores.masked_fill(tokens != END, -torch.inf).max(1)
        better = ended_scores > best_scores[rows]
        best[rows[better], : position + 1] = prefixes[better, ended[better], 1:]
        best_scores[rows[better]] = ended_scores[better]

        scores = scores.masked_fill(tokens == END, -torch.inf)
        going = scores.amax(1) + _LOOKAHEAD * length_reward > best_scores[rows]
        rows, scores, prefixes = rows[going], scores[going], prefixes[going]
        if not len(rows):
            return without_ends(best)
        state = decoder.select(state, (index * beams + parents)[going].flatten())

    unfinished = best_scores[rows].isinf()
    best[rows[unfinished]] = prefixes[unfinished, 0, 1:]
    return without_ends(best)
