"""The search's prior over texts: a trigram model in the encoder's vocabulary, which backs off to a class bigram."""

import copy
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Self

import numpy as np

from nlo_core.corpus.personal.name_lists import name_lists
from nlo_core.search.distillation import DistilledModel, folded
from nlo_core.search.ngrams import Counts, Joined, ngram_keys
from nlo_core.search.vocabulary import Tokens, Vocabulary

_DOMAIN_WEIGHT = 30.0
"""A sentence of the user's domain counts as so many that the language model wrote."""
_UNIGRAM_SMOOTHING = 100_000.0
_BIGRAM_SMOOTHING = 80.0
_TRIGRAM_SMOOTHING = 100.0
"""Each order's counts get so many pseudo-counts from the order below (a Dirichlet prior)."""
_WRITTEN_SMOOTHING = 1.5
"""And so many more for each count from generated text, which the class bigram has already learned from."""
_UNIFORM_SHARE = 0.05
"""Of the unigram distribution, so that a token which the language model lacks can still be found."""
_UNRELATED_SHARE = 0.03
"""How often a token is taken to be independent of the one before. It bounds the cost of another language's order."""
_END_PROBABILITY = 0.01
"""That a text ends after any token, as one without a full stop does."""
_RARITY_DISCOUNT = 0.3
"""The share of each token's own rarity that is forgiven. Without it names are dropped, and with more, junk piles up."""
_LENGTH_REWARD = 2.5
"""So many nats of each token's cost are forgiven too. A few key words come close to a long text's vector, and without
this the search would never pay for the common words between them."""
_REWARD_POWER = 3
"""Under noise, the reward is scaled by the right text's similarity to this power, or cheap words would fit noise."""
_WORD_WEIGHT = 0.3
"""Each listed word counts as so many occurrences of the pairs of tokens inside it."""
_MOST_PIECES = 5
_PHRASES = 60
"""How many common runs of two or three tokens are offered as single edits."""
_LEAST_PHRASE_WEIGHT = 3


class LanguagePrior:
    """With neither a distilled model nor sentences, all tokens and all orders are equally likely."""

    def __init__(self, vocabulary: Vocabulary, model: DistilledModel | None, domain: Sequence[str] = ()) -> None:
        self.boundary = len(vocabulary)
        """The token that stands for the start and for the end of a text."""
        self._reward = _LENGTH_REWARD
        written = vocabulary.tokens_of_each(model.sentences) if model else []
        sequences = written + vocabulary.tokens_of_each(domain)
        sequence_weights = np.array([1.0] * len(written) + [_DOMAIN_WEIGHT] * len(domain))
        self.sentences = [tokens for tokens in dict.fromkeys(written) if tokens]
        """What the language model wrote."""
        self.phrases = _common_phrases(sequences, sequence_weights)

        joined = Joined(sequences, self.boundary)
        weights = sequence_weights[joined.rows] * (joined.places > 0)
        first, second, third = joined.before(2), joined.before(1), joined.tokens
        self._trigrams = Counts(ngram_keys(0, first, second, third), weights)
        smoothing = _WRITTEN_SMOOTHING * weights * (joined.rows < len(written))
        self._trigram_contexts = Counts(ngram_keys(0, first, second), weights)
        self._trigram_smoothing = Counts(ngram_keys(0, first, second), smoothing)
        self._bigram_smoothing = (_BIGRAM_SMOOTHING + np.bincount(third, smoothing, self.boundary + 1)).astype("f4")
        self.words = _words_of_several_tokens(vocabulary, model)
        """Whole words that one edit may insert."""
        spelt = Joined(self.words, self.boundary)
        inside = (spelt.places > 1) & (spelt.tokens != self.boundary)
        earlier, later = spelt.before(1)[inside], spelt.tokens[inside]
        keys = np.append(ngram_keys(0, second, third), ngram_keys(0, earlier, later))
        self._bigrams = Counts(keys, np.append(weights, np.full(len(later), _WORD_WEIGHT)))
        self._counts = np.bincount(third, weights, self.boundary + 1).astype(np.float32)
        self._totals = self._counts + _WORD_WEIGHT * np.bincount(earlier, minlength=self.boundary + 1).astype("f4")

        base, self._first_class, self._last_class, lift = _project(model, vocabulary)
        unigrams = self._counts + _UNIGRAM_SMOOTHING * base
        unigrams[self.boundary] = _END_PROBABILITY * unigrams.sum()
        self.unigrams = (unigrams / unigrams.sum()).astype(np.float32)
        """(tokens + 1,): each token's probability out of context."""
        self._lift = (lift / (lift @ np.bincount(self._first_class, self.unigrams, len(lift)))[:, None]).astype("f4")

    def under_noise(self, attainable: float) -> Self:
        """This prior, for stored vectors with which even the right text has only the similarity `attainable`."""
        prior = copy.copy(self)
        prior._reward = _LENGTH_REWARD * attainable**_REWARD_POWER
        return prior

    def bigrams(self, previous: np.ndarray, following: np.ndarray) -> np.ndarray:
        """P(following | previous), for arrays of tokens that broadcast together."""
        backoff = self._lift[self._last_class[previous], self._first_class[following]] * self.unigrams[following]
        counts = self._bigrams[ngram_keys(0, previous, following)]
        smoothing = self._bigram_smoothing[previous]
        return (counts + smoothing * backoff) / (self._totals[previous] + smoothing)

    def fluency(self, previous: np.ndarray, following: np.ndarray) -> np.ndarray:
        """What a token adds to the fluency of a text, in nats, by the bigram model."""
        return self._discounted(self.bigrams(previous, following), following)

    def _discounted(self, probabilities: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """No token gains a text anything, or those that often go together would pile up."""
        return (np.log(probabilities) - _RARITY_DISCOUNT * np.log(self.unigrams[tokens]) + self._reward).clip(max=0)

    def fluencies(self, joined: Joined) -> np.ndarray:
        """Each sequence's log-probability by the trigram model, with a part of each token's cost forgiven."""
        first, second, third = joined.before(2), joined.before(1), joined.tokens
        contexts = ngram_keys(0, first, second)
        smoothing = _TRIGRAM_SMOOTHING + self._trigram_smoothing[contexts]
        counts = self._trigrams[ngram_keys(0, first, second, third)] + smoothing * self.bigrams(second, third)
        trigrams = counts / (self._trigram_contexts[contexts] + smoothing)
        return np.add.reduceat(self._discounted(trigrams, third) * (joined.places > 0), joined.starts)

    def by_class(self, tokens: list[int]) -> list[int]:
        """The tokens in an order that puts those of one class together."""
        return sorted(tokens, key=self._first_class.__getitem__)


def _words_of_several_tokens(vocabulary: Vocabulary, model: DistilledModel | None) -> list[Tokens]:
    """The language model's words, and people's names, that the encoder cuts into several tokens."""
    if model is None:
        return []
    lists = name_lists()
    words = [piece[1:] for piece in model.pieces if piece[:1] == " " and piece[1:].isalpha()]
    spelt = vocabulary.tokens_of_each([*words, *sorted(name.title() for name in lists.given | lists.surnames)])
    return [tokens for tokens in dict.fromkeys(spelt) if 1 < len(tokens) <= _MOST_PIECES]


def _common_phrases(sequences: list[Tokens], weights: np.ndarray) -> list[Tokens]:
    counts: dict[Tokens, float] = defaultdict(float)
    for tokens, weight in zip(sequences, weights.tolist(), strict=True):
        for length in (2, 3):
            for start in range(len(tokens) - length + 1):
                counts[tokens[start : start + length]] += weight
    common = sorted(counts, key=lambda phrase: -counts[phrase] * len(phrase))[:_PHRASES]
    return [phrase for phrase in common if counts[phrase] >= _LEAST_PHRASE_WEIGHT]


def _project(
    model: DistilledModel | None, vocabulary: Vocabulary
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Carries the class bigram over to another vocabulary, by matching the text of pieces.

    Returns each token's probability, the class of its beginning and that of its end, all (tokens + 1,), and the lift,
    (classes + 1, classes + 1): how much likelier than usual the column's class is after the row's. The extra class
    holds the boundary and whatever the model lacks.
    """
    uniform = np.append(vocabulary.usable + 1e-6, 0) / vocabulary.usable.sum()
    other = 0 if model is None else len(model.transitions)
    first, last = np.full((2, len(uniform)), other)
    if model is None:
        return uniform, first, last, np.ones((1, 1))
    forms = [folded(piece) for piece in model.pieces]
    class_of = dict(zip(forms, model.classes.tolist(), strict=True))
    by_piece = dict(zip(model.pieces, model.probabilities.tolist(), strict=True))
    by_form: dict[str, float] = defaultdict(float)
    for form, probability in zip(forms, model.probabilities.tolist(), strict=True):
        by_form[form] += probability
    variants = Counter(map(folded, vocabulary.pieces))
    probabilities = np.zeros(len(uniform))
    for token in np.flatnonzero(vocabulary.usable):
        piece = vocabulary.pieces[token]
        form = folded(piece)
        probabilities[token] = by_piece.get(piece, 0) if variants[form] > 1 else by_form.get(form, 0)
        first[token] = next((class_of[form[:end]] for end in range(len(form), 1, -1) if form[:end] in class_of), other)
        last[token] = next((class_of[form[cut:]] for cut in range(len(form) - 1) if form[cut:] in class_of), other)
        if form in class_of:
            first[token] = last[token] = class_of[form]
    lift = np.ones((other + 1, other + 1))
    lift[:other, :other] = model.transitions / np.bincount(model.classes, model.probabilities).clip(1e-12)
    # A text begins as a sentence does after a full stop.
    last[-1] = class_of.get(".", other)
    base = (1 - _UNIFORM_SHARE) * probabilities + _UNIFORM_SHARE * uniform
    return base / base.sum(), first, last, (1 - _UNRELATED_SHARE) * lift + _UNRELATED_SHARE
