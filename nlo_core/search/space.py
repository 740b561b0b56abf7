"""The tables from which every search for one encoder's vectors draws its tokens and words."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch

from nlo_core.search.edits import largest
from nlo_core.search.geometry import Whitening, norms
from nlo_core.search.language import LanguagePrior
from nlo_core.search.ngrams import Joined
from nlo_core.search.surrogate import sum_rows
from nlo_core.search.vocabulary import Tokens, Vocabulary

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_COMMON, _NEIGHBOURS = 80, 10
"""A round may insert so many of the commonest tokens, and so many that are like each token of the text."""
_NEIGHBOUR_COMMONNESS = 0.025
"""What one nat of a token's log-probability is worth as cosine, when neighbours are ranked."""


@dataclass(frozen=True)
class SearchSpace:
    """What the searches for all vectors of one encoder and one defence share."""

    vocabulary: Vocabulary
    prior: LanguagePrior
    whitening: Whitening
    effects: np.ndarray
    """(tokens + 1, width): how each token moves a whitened vector. The last row, for the boundary, is zero."""
    sizes: np.ndarray
    """(tokens + 1,): the length of each effect. A typical one is 1."""
    common: np.ndarray
    """The commonest tokens."""
    spellings: "csr_array"
    """(words, tokens + 1): how often each token occurs in each of the prior's words of several tokens."""
    word_sizes: np.ndarray
    """(words,): the length of the sum of each one's effects."""
    _neighbours: dict[int, np.ndarray] = field(default_factory=dict)

    def products(self, vectors: np.ndarray) -> np.ndarray:
        """The dot products of every effect with `vectors`, which is (width,) or (width, count).

        Reading all the effects is the search's largest cost beside the encoder, and PyTorch does it on every core.
        """
        effects = torch.from_numpy(self.effects)
        return (effects @ torch.from_numpy(vectors).to(effects.dtype)).numpy()

    def neighbours(self, tokens: Tokens) -> list[np.ndarray]:
        """For each token, those whose effects are most like its own, such as its other forms and its synonyms."""
        if new := sorted(set(tokens) - self._neighbours.keys()):
            commonness = _NEIGHBOUR_COMMONNESS * np.log(self.prior.unigrams[:-1])
            for token, products in zip(new, self.products(self.effects[new].T).T, strict=True):
                cosines = (products / (self.sizes * self.sizes[token]))[:-1]
                self._neighbours[token] = largest(cosines + commonness, _NEIGHBOURS)
        return [self._neighbours[token] for token in tokens]

    @classmethod
    def of(
        cls, vocabulary: Vocabulary, prior: LanguagePrior, whitening: Whitening, effects: np.ndarray
    ) -> "SearchSpace":
        from scipy.sparse import csr_array  # which sampling should not wait for

        whitened = np.vstack([effects, np.zeros_like(effects[:1])]).astype(np.float32) @ whitening.matrix
        sizes = norms(whitened)
        typical = np.median(sizes[sizes > 0]) if sizes.any() else np.float32(1)
        common = largest(prior.unigrams[:-1] * vocabulary.usable, min(_COMMON, vocabulary.usable.sum()))
        whitened, words = whitened / typical, Joined(prior.words, prior.boundary)
        spellings = csr_array(
            (np.ones(len(words.tokens), np.float32), (words.rows, words.tokens)), (len(prior.words), len(whitened))
        )
        word_sizes = norms(sum_rows(whitened, words.tokens, words.starts)).clip(1e-6)
        sizes = np.where(sizes > 0, sizes / typical, 1)
        return cls(vocabulary, prior, whitening, whitened, sizes, common, spellings, word_sizes)
