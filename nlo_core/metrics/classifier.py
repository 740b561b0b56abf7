"""A text classifier after fastText (Joulin et al. 2017): the mean embedding of words and bigrams, then a softmax."""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.text import protocol_words
from nlo_core.settings.seeds import random_stream
from nlo_core.training.workers import seeded_weights

_WIDTH, _BATCH, _EPOCHS, _MIN_STEPS, _RATE = 32, 64, 2, 300, 0.01


class Classifier:
    """Every class weighs the same in training, so a common one is not favoured."""

    def __init__(self, sentences: Sequence[str], labels: Sequence[str]) -> None:
        self.labels, self.sentences = sorted(set(labels)), len(sentences)
        numbers = {label: number for number, label in enumerate(self.labels)}
        self._ids: dict[str, int] = {}
        bags = [[self._ids.setdefault(gram, len(self._ids)) for gram in _grams(text)] for text in sentences]
        with seeded_weights(0, "classifier"):
            self._bag = nn.EmbeddingBag(len(self._ids), _WIDTH, sparse=True)
            self._output = nn.Linear(_WIDTH, len(self.labels))
        nn.init.zeros_(self._bag.weight)
        self._fit(bags, torch.tensor([numbers[label] for label in labels]))

    @torch.no_grad()
    def predict(self, sentences: Sequence[str]) -> list[str]:
        bags = [[self._ids[gram] for gram in _grams(text) if gram in self._ids] for text in sentences]
        return [self.labels[number] for number in self._logits(bags).argmax(1).tolist()]

    def _fit(self, bags: list[list[int]], targets: Tensor) -> None:
        optimisers = [torch.optim.SparseAdam([self._bag.weight]), torch.optim.Adam(self._output.parameters())]
        steps, weights = max(_MIN_STEPS, math.ceil(_EPOCHS * len(bags) / _BATCH)), 1 / targets.bincount()
        epochs = (random_stream(0, "classifier", epoch).permutation(len(bags)).tolist() for epoch in itertools.count())
        order = itertools.chain.from_iterable(epochs)
        for step in range(steps):
            rows = list(itertools.islice(order, _BATCH))
            F.cross_entropy(self._logits([bags[row] for row in rows]), targets[rows], weights).backward()
            for optimiser in optimisers:
                optimiser.param_groups[0]["lr"] = _RATE * (1 - step / steps)
                optimiser.step()
                optimiser.zero_grad()

    def _logits(self, bags: list[list[int]]) -> Tensor:
        starts = torch.tensor([0, *map(len, bags[:-1])]).cumsum(0)
        logits: Tensor = self._output(self._bag(torch.tensor(list(itertools.chain(*bags)), dtype=torch.long), starts))
        return logits


def _grams(sentence: str) -> list[str]:
    words = protocol_words(sentence)
    return words + [" ".join(pair) for pair in itertools.pairwise(["<s>", *words, "</s>"])]
