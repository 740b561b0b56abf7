"""`gru`: GenSen's architecture, trained on the corpus as a denoising autoencoder and then frozen."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor, nn

from nlo_core.corpus.tokenisers import Tokeniser, load_tokeniser
from nlo_core.encoders.batches import in_batches
from nlo_core.encoders.words import WordVectors
from nlo_core.kernels.gru import run_gru
from nlo_core.parts import Part, save_part
from nlo_core.storage import Location


@dataclass(frozen=True)
class GruShape:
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


class GruNetwork(nn.Module):
    """One GRU for each direction. The leftward one reads each sentence mirrored, so padding comes last for both."""

    def __init__(self, shape: GruShape) -> None:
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


class GruEncoder:
    kind = "gru"

    def __init__(self, part: Part, device: torch.device) -> None:
        self._network = part.restore(GruNetwork(GruShape(**part.config))).to(device)
        self._tokeniser = load_tokeniser(part.folder / "tokeniser")

    @classmethod
    def save(cls, folder: Location, network: GruNetwork, tokeniser: Tokeniser) -> None:
        tokeniser.save(folder / "tokeniser")
        save_part(folder, cls.kind, asdict(network.shape), network)

    @property
    def words(self) -> WordVectors:
        return WordVectors.of_embeddings(self._tokeniser, self._network.embedding.weight.cpu().numpy())

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        return self._network.encode(self._tokeniser.encode(sentences))
