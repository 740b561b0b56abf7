"""GenSen's architecture: a GRU over a sentence in each direction, whose final states are its vector."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from nlo_core.kernels.gru import run_gru
from nlo_core.networks.batches import in_batches


@dataclass(frozen=True)
class GruEncoderShape:
    vocabulary: int
    embedding: int
    hidden: int
    bidirectional: bool
    bottleneck: int | None
    """`None` is GenSen's form: the final states, joined. Otherwise they are projected and layer-normalised."""

    @property
    def joined(self) -> int:
        return self.hidden * (2 if self.bidirectional else 1)

    @property
    def width(self) -> int:
        return self.bottleneck or self.joined


class GruEncoderNetwork(nn.Module):
    """One GRU for each direction. The leftward one reads each sentence mirrored, so padding comes last for both."""

    def __init__(self, shape: GruEncoderShape) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(shape.vocabulary, shape.embedding)
        self.rightward = nn.GRU(shape.embedding, shape.hidden)
        self.leftward = nn.GRU(shape.embedding, shape.hidden) if shape.bidirectional else None
        self.bottleneck: nn.Module = nn.Identity()
        if shape.bottleneck:
            norm = nn.LayerNorm(shape.bottleneck, elementwise_affine=False)
            self.bottleneck = nn.Sequential(nn.Linear(shape.joined, shape.bottleneck), norm)

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """[B, width] from padded `tokens` [B, T]."""
        last = (lengths - 1, torch.arange(len(tokens), device=tokens.device))
        finals = [run_gru(self.rightward, self.embedding.weight, tokens.T)[last]]
        if self.leftward is not None:
            mirrored = lengths.unsqueeze(1) - 1 - torch.arange(tokens.shape[1], device=tokens.device)
            backwards = tokens.gather(1, mirrored.clamp(min=0))
            finals.append(run_gru(self.leftward, self.embedding.weight, backwards.T)[last])
        vectors: Tensor = self.bottleneck(torch.cat(finals, dim=1))
        return vectors

    def encode(self, ids: Sequence[list[int]]) -> np.ndarray:
        return in_batches(self, ids, self.embedding.weight.device)
