"""The rounds of one search. Each proposes texts, and learns from the vectors that they turn out to have."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nlo_core.search.edits import Editor, largest, remainder
from nlo_core.search.geometry import unit
from nlo_core.search.ngrams import Joined
from nlo_core.search.objective import Objective
from nlo_core.search.space import SearchSpace
from nlo_core.search.surrogate import Surrogate
from nlo_core.search.vocabulary import Tokens

_FAR_AND_NEAR, _SHARPNESSES = (0.7, 0.9), (380.0, 250.0)
"""The objective's sharpness when the best similarity so far is far from 1, and when it is near. At first the vector
counts most, so that all of a long text's words are gathered. Then the prior counts more, and puts them in order."""
_PROMISE_OF_COMMONNESS = 0.22
"""The weight of a token's log-probability in its promise."""
_ROUND = 40
"""How many texts one round encodes."""
_FITTED = 200
"""The surrogate is fitted to so many of the texts encoded so far."""
_MOST_BREADTH = 6
"""Each round that starts from the same text looks further down its list of edits, up to so many times as far."""
_DEPTH = 3
"""How many edits in a row one round makes on the surrogate's word alone."""
_REVISIT = 3.0
"""Added to a text's cost, in nats, for each round that has started from it."""
_SUGGESTED, _SUGGESTED_BY_TARGET = 120, 60
"""A round may insert so many of the tokens that the residual suggests, and so many that the target suggests."""
_WORDS, _PRESENT_COSINE, _WORD_NOISE = 60, 0.15, 0.01
"""How many whole words a round may insert, what a token that the text has counts as, and the noise on their cosines."""
_LEAST_DRAW = 1e-9
"""An exponential draw in float32 can be zero, which has no logarithm."""
_PATIENCE, _KEPT_AT_RESTART = 280, 0.85
"""The search restarts after so many texts with none cheaper, from this share of the best text's rarer words."""
_PATIENCE_A_SQUARED_TOKEN = 3
"""A longer text has more edits to try and more to lose by a restart, so patience grows with its length squared."""
_FIRST_TOKENS = 12
"""The first round arranges so many tokens at random."""
_POOR = 0.6
"""A match is poor below this similarity after whitening, however short its text."""
_LONGEST = 128
"""The most tokens in a text."""


class Rounds:
    def __init__(self, space: SearchSpace, stored: np.ndarray, attainable: float, seed: int) -> None:
        """`attainable` is the similarity of the right text, which noise in the stored vector makes less than 1."""
        self._space, self._attainable = space, attainable
        self._objective = Objective(space.whitening.of_stored(stored), _SHARPNESSES[0])
        self._random = np.random.default_rng(seed)
        self._proposed: dict[str, Tokens] = {}
        """The tokens of each text that has been proposed and not yet recorded."""
        self._tokens: list[Tokens] = []
        self._tried: set[Tokens] = {()}
        self._vectors = np.zeros((0, len(stored)), np.float32)
        self._fluencies = np.zeros(0)
        self._costs = np.zeros(0)
        self._visits = np.zeros(0)
        self._attempt = 0
        """The position of the first text since the last restart. Rounds start only from texts after it."""
        self._by_target = self._promise(space.products(self._objective.target))

    @property
    def best(self) -> int:
        """The position of the cheapest text among all that were recorded."""
        return int(self._costs.argmin())

    @property
    def is_poor(self) -> bool:
        """Whether the cheapest text is no closer, after whitening, than as many tokens could come to any vector."""
        choices = len(self._tokens[self.best]) * np.log(self._space.vocabulary.usable.sum())
        by_chance = np.sqrt(1 - np.exp(-choices / len(self._objective.target)))
        similarity = self._vectors[self.best] @ self._objective.target
        return bool(similarity < max(_POOR, by_chance) * self._attainable)

    def record(self, texts: Sequence[str], vectors: np.ndarray) -> None:
        tokens = [self._proposed.pop(text, ()) or self._space.vocabulary.tokens(text) for text in texts]
        whitened = self._space.whitening(vectors)
        self._tokens += tokens
        self._tried.update(tokens)
        self._vectors = np.vstack([self._vectors, whitened])
        self._fluencies = np.append(self._fluencies, self._space.prior.fluencies(self._joined(tokens)))
        cosines = self._vectors @ self._objective.target
        sharpness = float(np.interp(cosines.max() / self._attainable, _FAR_AND_NEAR, _SHARPNESSES))
        sharpness = min(sharpness, float(whitened.shape[1]))
        self._objective = replace(self._objective, sharpness=sharpness)
        self._costs = self._objective.costs(cosines, self._fluencies)
        self._visits = np.append(self._visits, np.zeros(len(texts)))

    def propose(self, most: int) -> list[str]:
        """At most `most` texts to encode, none of which was proposed before."""
        if not self._tokens:
            return self._untried(self._first(), most)
        patience = max(_PATIENCE, _PATIENCE_A_SQUARED_TOKEN * len(self._tokens[self.best]) ** 2)
        stalled = len(self._tokens) - self._attempt - self._costs[self._attempt :].argmin() > patience
        if stalled and (texts := self._untried(self._restarted(), most)):
            self._attempt = len(self._tokens)
            return texts
        return self._untried(self._edited(), most)

    def _untried(self, proposals: Iterable[Tokens], most: int) -> list[str]:
        texts: list[str] = []
        for tokens in proposals:
            if len(texts) == min(most, _ROUND):
                break
            # The encoder may cut the text into other tokens than those that it was written with.
            text = self._space.vocabulary.text(tokens)
            seen = self._space.vocabulary.tokens(text)
            if seen not in self._tried and len(seen) <= _LONGEST:
                texts.append(text)
                self._proposed[text] = seen
            self._tried.update((tokens, seen))
        return texts

    def _first(self) -> Iterator[Tokens]:
        """Random arrangements of the tokens that the target suggests most."""
        tokens = largest(self._by_target, min(_FIRST_TOKENS, self._space.vocabulary.usable.sum()))
        for _ in range(_ROUND // 2):
            yield tuple(self._random.permutation(tokens)[: self._random.integers(1, 6)].tolist())

    def _restarted(self) -> Iterator[Tokens]:
        """The best text's rarer words in new orders. Which common words join them is what a search gets stuck on."""
        pieces, words = self._space.vocabulary.pieces, list[list[int]]()
        for token in self._tokens[self.best]:
            if not words or pieces[token].startswith(" "):
                words.append([])
            words[-1].append(token)
        rare = [word for word in words if len(word) > 1 or word[0] not in self._space.common]
        for _ in range(_ROUND // 2):
            kept = [word for word in rare if self._random.random() < _KEPT_AT_RESTART]
            yield tuple(token for place in self._random.permutation(len(kept)) for token in kept[place])

    def _edited(self) -> Iterable[Tokens]:
        space, objective = self._space, self._objective
        start = self._attempt + int((self._costs + _REVISIT * self._visits)[self._attempt :].argmin())
        self._visits[start] += 1
        tokens, vector = self._tokens[start], self._vectors[start]
        closeness = self._vectors @ (vector + objective.target)
        closeness[-_ROUND:] += 10
        closeness[start] += 10
        fitted = largest(closeness, _FITTED)
        texts = self._joined([self._tokens[row] for row in fitted])
        surrogate = Surrogate(space.effects, space.sizes, texts, self._vectors[fitted])

        residual = unit(objective.residual(vector))
        promise = self._promise(products := space.products(residual))
        suggested = [largest(promise, _SUGGESTED), largest(self._by_target, _SUGGESTED_BY_TARGET)]
        used = [token for row in largest(-self._costs, _ROUND) for token in self._tokens[row]]
        suggested += space.neighbours(tokens)
        shortlist = np.unique(np.concatenate([*suggested, space.common, np.array(used, np.int64)]))
        shortlist = shortlist[space.vocabulary.usable[shortlist]]
        editor = Editor(
            surrogate,
            space.prior,
            objective,
            shortlist,
            promise[shortlist],
            self._words(products, tokens),
            self._random,
        )

        ranks: dict[Tokens, float] = {}
        breadth = min(int(self._visits[start]), _MOST_BREADTH)
        for depth in range(_DEPTH):
            edits = [
                each
                for each in dict.fromkeys(editor.propose(tokens, vector, 1 if depth else breadth))
                if each not in self._tried
            ]
            edits = [each for each in edits if each not in ranks]
            if not edits:
                break
            joined = self._joined(edits)
            predicted = unit(surrogate.predict(joined))
            costs = self._expected_costs(joined, vector, predicted)
            order = costs.argsort()
            ranks |= {edits[row]: rank * (1 + depth * breadth) for rank, row in enumerate(order)}
            tokens, vector = edits[order[0]], predicted[order[0]]
        return sorted(ranks, key=ranks.__getitem__)

    def _expected_costs(self, texts: Joined, vector: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """The costs of edits of a text whose vector is `vector`, from the vectors that they are `predicted` to have."""
        target = self._objective.target
        gap = target - vector
        squared = float(gap @ gap) + 1e-9
        left = remainder((predicted - vector) @ gap / squared, (2 - 2 * predicted @ target) / squared, squared**0.5)
        return self._objective.costs(1 - left * squared / 2, self._space.prior.fluencies(texts))

    def _words(self, products: np.ndarray, tokens: Tokens) -> list[Tokens]:
        """The words that the residual suggests. One counts more if the text has some of its tokens already."""
        space = self._space
        if not space.prior.words:
            return []
        products = products.copy()
        products[list(tokens)] = products[list(tokens)].clip(0) + _PRESENT_COSINE * space.sizes[list(tokens)]
        cosines = space.spellings @ products / space.word_sizes
        # This is Gumbel noise. For a hundred thousand words, NumPy's own takes several times as long.
        noise = -np.log(self._random.standard_exponential(len(cosines), np.float32).clip(_LEAST_DRAW))
        return [space.prior.words[row] for row in largest(cosines + _WORD_NOISE * noise, _WORDS)]

    def _promise(self, products: np.ndarray) -> np.ndarray:
        """(tokens,): how much a unit vector suggests each token, in nats, from its products with the effects."""
        space = self._space
        cosines = (products / space.sizes)[:-1].clip(0, 0.9)
        rarity = _PROMISE_OF_COMMONNESS * np.log(space.prior.unigrams[:-1])
        return np.where(
            space.vocabulary.usable, -self._objective.sharpness / 2 * np.log1p(-(cosines**2)) + rarity, -np.inf
        )

    def _joined(self, sequences: Sequence[Tokens]) -> Joined:
        return Joined(sequences, self._space.prior.boundary)
