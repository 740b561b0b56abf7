"""Scores every single edit of a text at once, roughly, and returns the most promising ones.

Scores are in nats. The rough score counts only tokens and adjacent pairs, so it is a sum over the few links that an
edit makes and breaks. That lets tens of thousands of edits be ranked in a few milliseconds.
"""

from functools import cache
from itertools import combinations

import numpy as np

from nlo_core.search.language import LanguagePrior
from nlo_core.search.ngrams import Joined
from nlo_core.search.objective import Objective
from nlo_core.search.surrogate import Surrogate, sum_rows
from nlo_core.search.vocabulary import Tokens

_LONGEST_SPAN = 3
"""The most tokens that one edit replaces or deletes."""
_PLACES_A_FILLER = 2
"""One call tells whether a token belongs in the text. Its best place can be found afterwards."""
_PAIRED_TOKENS = 40
_PAIRS = 40
"""Of all pairs of the most promising tokens, the best few are offered as one edit, as a name's pieces need."""
_REPLACEMENTS, _DELETIONS, _MOVES, _SWAPS, _TURNS = 70, 8, 40, 8, 8
"""How many edits of each kind are returned."""
_MOST_MOVES = 8000
"""The number of block moves is cubic in the length. Beyond 35 tokens, a sample of this many is scored."""
_TEMPERATURE = 1.0
"""The scale of the Gumbel noise on each score, so that a second look at a text brings other edits."""
_NEAR_AND_FAR, _LEAST_SCALES, _MOST_SCALE = (0.35, 0.75), (0.35, 0.9), 1.3
"""An edit's true change is taken to lie between these multiples of its predicted one. The least depends on the distance
to the target: near it, what is lacking is often another form of a word, whose change is smaller than predicted."""
_LEAST_REMAINDER = 0.15
"""No edit is trusted to leave less than this share of the squared distance."""


def largest(scores: np.ndarray, count: int) -> np.ndarray:
    """The positions of the `count` largest scores, in no order."""
    return np.argpartition(-scores, count)[:count] if count < len(scores) else np.arange(len(scores))


def remainder(progress: np.ndarray, predicted: np.ndarray, distance: float) -> np.ndarray:
    """The share of the squared distance that an edit may leave, if the size of its predicted change is uncertain.

    `progress` is the change's component towards the target, and `predicted` is the squared distance that it would
    leave as it is. Both are in units of the present `distance`.
    """
    energy = (predicted - 1 + 2 * progress).clip(1e-9)
    scale = (progress / energy).clip(np.interp(distance, _NEAR_AND_FAR, _LEAST_SCALES), _MOST_SCALE)
    return 1 - 2 * scale * progress + scale**2 * energy


class Editor:
    """Proposes edits for one round. It may insert the tokens of `shortlist`, `words`, and common phrases."""

    def __init__(
        self,
        surrogate: Surrogate,
        prior: LanguagePrior,
        objective: Objective,
        shortlist: np.ndarray,
        promise: np.ndarray,
        words: list[Tokens],
        random: np.random.Generator,
    ) -> None:
        """`promise` scores each token of `shortlist`, in nats, by how much the residual suggests it."""
        self._surrogate = surrogate
        self._prior = prior
        self._objective = objective
        self._random = random
        self._breadth = 1
        best = largest(promise, _PAIRED_TOKENS)
        left, right = shortlist[best, None], shortlist[None, best]
        lift = np.log(prior.bigrams(left, right) / prior.unigrams[right])
        scores = lift + promise[best, None] + promise[None, best] - 1e4 * np.eye(len(best))
        firsts, seconds = np.divmod(largest(scores.ravel(), _PAIRS), len(best))
        pairs = zip(shortlist[best[firsts]].tolist(), shortlist[best[seconds]].tolist(), strict=True)
        self._fillers: list[Tokens] = [*((token,) for token in shortlist.tolist()), *pairs, *words, *prior.phrases]

        joined = Joined(self._fillers, prior.boundary)
        self._firsts = joined.tokens[joined.starts + 1]
        self._lasts = joined.tokens[joined.starts + joined.lengths - 2]
        distinct, rows = np.unique(joined.tokens, return_inverse=True)
        vectors = surrogate.token_vectors(distinct)
        vectors[-1] = 0  # the boundary, which has the highest number
        self._vectors = sum_rows(vectors, rows, joined.starts)
        self._energies = np.einsum("ij,ij->i", self._vectors, self._vectors)
        inside = (joined.places > 1) & (joined.tokens != prior.boundary)
        self._inner = np.add.reduceat(self._prior.fluency(joined.before(1), joined.tokens) * inside, joined.starts)

    def propose(self, tokens: Tokens, vector: np.ndarray, breadth: int) -> list[Tokens]:
        """Texts that are one edit from `tokens`. `vector` is that text's, measured or predicted, of length 1.

        `breadth` multiplies their number, for a text whose most promising edits have been tried already.
        """
        self._breadth = breadth
        residual = self._objective.residual(vector)
        squared = float(residual @ residual) + 1e-9
        along = self._surrogate.along(residual * (self._objective.sharpness / squared))
        padded = np.array([self._prior.boundary, *tokens, self._prior.boundary])
        links = self._links(along, padded[:, None], padded[None, :])
        edits = self._replacements(padded, vector, residual / squared**0.5, squared**0.5, links, along)
        return edits + self._moves(tokens, links) + self._swaps(tokens, links) + self._turns(tokens, links)

    def _links(self, along: np.ndarray, previous: np.ndarray, following: np.ndarray) -> np.ndarray:
        """What it is worth for one token to follow another, by the prior and by the texts encoded so far."""
        return self._prior.fluency(previous, following) + self._surrogate.link_gains(along, previous, following)

    def _draw(self, scores: np.ndarray, count: int) -> np.ndarray:
        return largest(scores + _TEMPERATURE * self._random.gumbel(size=len(scores)), count * self._breadth)

    def _replacements(
        self,
        padded: np.ndarray,
        vector: np.ndarray,
        direction: np.ndarray,
        distance: float,
        links: np.ndarray,
        along: np.ndarray,
    ) -> list[Tokens]:
        """Replaces `tokens[start:end]` by a filler or by nothing. An insertion replaces an empty span."""
        tokens = tuple(padded[1:-1].tolist())
        starts, ends = _spans(len(tokens))
        broken = np.append(0, np.cumsum(np.diagonal(links, 1)))
        broken = broken[ends + 1] - broken[starts]
        # Vectors are in units of the distance. A change along `vector` is lost when the length is restored to 1.
        prefixes = np.cumsum(self._surrogate.token_vectors(padded[:-1]), 0) / distance
        prefixes -= np.outer(prefixes @ vector, vector)
        lacking = direction + prefixes[ends] - prefixes[starts]
        after_deletion = np.einsum("ij,ij->i", lacking, lacking)
        products = self._vectors @ np.vstack([prefixes, direction, vector]).T / distance
        overlaps = products[:, -2:-1] + products[:, ends] - products[:, starts]
        energies = self._energies / distance**2 - products[:, -1] ** 2
        removed = (prefixes[ends] - prefixes[starts]) @ direction
        predicted = after_deletion - 2 * overlaps + energies[:, None]
        remainders = remainder(products[:, -2:-1] - removed, predicted, distance)
        after_deletion = remainder(-removed, after_deletion, distance)

        half = self._objective.sharpness / 2
        entering = self._links(along, padded[None, :-1], self._firsts[:, None]) + self._inner[:, None]
        leaving = self._links(along, self._lasts[:, None], padded[None, 1:])
        scores = entering[:, starts] + leaving[:, ends] - broken - half * np.log(remainders.clip(_LEAST_REMAINDER))
        # Putting back the token that begins or ends the span is a shorter edit, or none.
        repeated = (self._firsts[:, None] == padded[starts + 1]) | (self._lasts[:, None] == padded[ends])
        scores[repeated & (ends > starts)] = -np.inf
        scores += _TEMPERATURE * self._random.gumbel(size=len(starts)) / 2
        fillers, spans, best = np.arange(len(scores)), [], []
        for _ in range(_PLACES_A_FILLER + self._breadth // 2):
            spans.append(scores.argmax(1))
            best.append(scores[fillers, spans[-1]])
            scores[fillers, spans[-1]] = -np.inf
        drawn = self._draw(np.concatenate(best), _REPLACEMENTS)
        chosen = np.concatenate(spans)[drawn]
        edits = [
            tokens[:start] + self._fillers[filler] + tokens[end:]
            for filler, start, end in zip(drawn % len(fillers), starts[chosen], ends[chosen], strict=True)
        ]
        deletions = links[starts, ends + 1] - broken - half * np.log(after_deletion.clip(_LEAST_REMAINDER))
        chosen = self._draw(np.where(ends > starts, deletions, -np.inf), _DELETIONS)
        return edits + [tokens[: starts[span]] + tokens[ends[span] :] for span in chosen]

    def _moves(self, tokens: Tokens, links: np.ndarray) -> list[Tokens]:
        """Exchanges the adjacent blocks `tokens[i:j]` and `tokens[j:k]`, which is how any block is moved."""
        if (len(tokens) + 1) ** 3 <= 6 * _MOST_MOVES:
            i, j, k = _combinations(len(tokens) + 1, 3)
        else:
            cuts = np.sort(self._random.integers(len(tokens) + 1, size=(3, _MOST_MOVES)), 0)
            i, j, k = cuts[:, (np.diff(cuts, axis=0) > 0).all(0)]
        joins = links[:-1, 1:] - np.diagonal(links, 1)[:, None]
        chosen = self._draw(joins[i, j] + joins[k, i] + joins[j, k], _MOVES)
        cuts = np.stack([i[chosen], j[chosen], k[chosen]], 1)
        return [tokens[:i] + tokens[j:k] + tokens[i:j] + tokens[k:] for i, j, k in cuts.tolist()]

    def _turns(self, tokens: Tokens, links: np.ndarray) -> list[Tokens]:
        """Exchanges the blocks `tokens[i:j]` and `tokens[j + 1 : k]` around the token between them, such as a comma."""
        if (len(tokens) + 1) ** 3 > 6 * _MOST_MOVES:
            return []
        i, j, k = _combinations(len(tokens) + 1, 3)
        i, j, k = i[k > j + 1], j[k > j + 1], k[k > j + 1]
        # Row and column `n + 1` of `links` are the token at `n`, and the first and the last are the boundary.
        made = links[i, j + 2] + links[k, j + 1] + links[j + 1, i + 1] + links[j, k + 1]
        broken = links[i, i + 1] + links[j, j + 1] + links[j + 1, j + 2] + links[k, k + 1]
        chosen = self._draw(made - broken, _TURNS)
        cuts = np.stack([i[chosen], j[chosen], k[chosen]], 1).tolist()
        return [(*tokens[:i], *tokens[j + 1 : k], tokens[j], *tokens[i:j], *tokens[k:]) for i, j, k in cuts]

    def _swaps(self, tokens: Tokens, links: np.ndarray) -> list[Tokens]:
        """Exchanges two tokens that are not adjacent."""
        i, j = _combinations(len(tokens), 2)
        i, j = i[j > i + 1], j[j > i + 1]
        fits = links[:-2, 1:-1] + links[1:-1, 2:].T  # (place, token)
        gains = fits - np.diagonal(fits)[:, None]
        chosen = self._draw(gains[i, j] + gains[j, i], _SWAPS)
        places = zip(i[chosen].tolist(), j[chosen].tolist(), strict=True)
        return [(*tokens[:i], tokens[j], *tokens[i + 1 : j], tokens[i], *tokens[j + 1 :]) for i, j in places]


@cache
def _spans(length: int) -> np.ndarray:
    """(2, spans): the start and the end of each span that an edit may replace."""
    sizes = range(_LONGEST_SPAN + 1)
    return np.array([(start, start + size) for size in sizes for start in range(length - size + 1)]).T


@cache
def _combinations(count: int, size: int) -> np.ndarray:
    """(size, combinations): every ascending choice of `size` numbers below `count`."""
    return np.array(list(combinations(range(count), size)), np.int64).reshape(-1, size).T
