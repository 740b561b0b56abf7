"""Embeddings of the last two tokens, the last three and so on, looked up by a hash.

They hold the set phrases of a corpus, which a small network would otherwise spend its layers on, and they cost almost
no arithmetic.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.tokenisers import START

_MULTIPLIER, _PRIME = 1_000_003, 2**31 - 1


class NgramEmbeddings(nn.Module):
    """A table of `rows` vectors for each length of n-gram from 2 to `order`. All start at zero."""

    def __init__(self, order: int, rows: int, width: int) -> None:
        super().__init__()
        self.order, self._rows = order, rows
        self.table = nn.Embedding.from_pretrained(torch.zeros((order - 1) * rows, width), freeze=False, sparse=True)

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, T, width]: the sum over the n-grams that end at each of `tokens` [B, T]. Before the first come STARTs."""
        padded = F.pad(tokens, (self.order - 1, 0), value=START)
        hashes, rows = tokens, []
        for back in range(1, self.order):
            hashes = (hashes * _MULTIPLIER + padded[:, self.order - 1 - back : -back]) % _PRIME
            rows.append(hashes * _MULTIPLIER % _PRIME % self._rows + (back - 1) * self._rows)
        summed: Tensor = self.table(torch.stack(rows)).sum(0)
        return summed
