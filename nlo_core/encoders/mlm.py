"""`mlm`: a small BERT (Devlin et al. 2019) that learns to fill in masked tokens. Its last layer is averaged."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.config import Settings
from nlo_core.corpus.tokenisers import END, START, load_tokeniser
from nlo_core.encoders.batches import in_batches, mean_over
from nlo_core.events import Point
from nlo_core.kernels.cross_entropy import linear_cross_entropy
from nlo_core.parts import Part, save_part
from nlo_core.storage import Location
from nlo_core.training.batching import Batch, Shards
from nlo_core.training.likelihood import Likelihood
from nlo_core.training.team import Draws, Team

MASK = START
"""No text maps to it, and this network has no other use for it."""


@dataclass(frozen=True)
class MlmShape:
    vocabulary: int
    width: int
    layers: int
    heads: int
    max_tokens: int
    """It has no positions for more, so a longer sentence is cut off."""


class MlmNetwork(nn.Module):
    """Layers are normalised at their input, which needs less warm-up than BERT's form."""

    def __init__(self, shape: MlmShape) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(shape.vocabulary, shape.width)
        nn.init.normal_(self.embedding.weight, std=0.05)
        self.positions = nn.Parameter(0.05 * torch.randn(shape.max_tokens, shape.width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                shape.width, shape.heads, 4 * shape.width, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(shape.layers)
        )
        self.head = nn.Sequential(nn.Linear(shape.width, shape.width), nn.GELU(), nn.LayerNorm(shape.width))
        self.output_bias = nn.Parameter(torch.zeros(shape.vocabulary))

    def read(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        """[B, T, width]."""
        padding = torch.arange(tokens.shape[1], device=tokens.device) >= lengths.unsqueeze(1)
        states = F.layer_norm(self.embedding(tokens) + self.positions[: tokens.shape[1]], [self.shape.width])
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=padding)
        return F.layer_norm(states, [self.shape.width])

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        return mean_over(self.read(tokens, lengths), lengths)


def hide(tokens: Tensor, lengths: Tensor, count: int, vocabulary: int, draws: Draws) -> tuple[Tensor, Tensor]:
    """`tokens` with `count` of each row's words hidden, and their places: 80% masked, 10% swapped, 10% as they were."""
    beyond = torch.arange(tokens.shape[1], device=tokens.device) >= lengths.unsqueeze(1) - 1
    places = (draws.uniform(tokens.shape[1]) + beyond).topk(count, largest=False).indices
    fate, random = draws.uniform(count), END + 1 + (draws.uniform(count) * (vocabulary - END - 1)).long()
    shown = torch.where(
        fate < 0.8, MASK, torch.where(fate < 0.9, random.clamp(max=vocabulary - 1), tokens.gather(1, places))
    )
    return tokens.scatter(1, places, shown), places


class MlmLesson(Likelihood):
    name = "mlm"

    def __init__(
        self, settings: Settings, vocabulary: int, longest: int, train: Shards, valid: Shards, team: Team
    ) -> None:
        own = settings.mlm
        self._network = MlmNetwork(MlmShape(vocabulary, own.hidden, own.layers, own.heads, longest))
        super().__init__(nn.ModuleDict({"mlm": self._network}), settings, train, valid, team)

    def loss(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        """Scaled up from the hidden tokens to all of them, so that the curve is per hidden token."""
        network, limit = self._network, self._network.shape.max_tokens
        everyones = batch.lengths.clamp(max=limit)
        count = max(
            1, min(round(self._settings.mlm.mask_share * float(everyones.float().mean())), int(everyones.min()) - 1)
        )
        tokens, lengths = team.share(batch.tokens)[:, :limit], team.share(batch.lengths).clamp(max=limit)
        if not len(tokens):  # attention fails on no rows, and this worker still owes every gradient
            return 0 * torch.stack([weights.sum() for weights in network.parameters()]).sum()
        shown, places = hide(tokens, lengths, count, network.shape.vocabulary, draws)
        states = network.read(shown, lengths).take_along_dim(places.unsqueeze(2), 1).flatten(0, 1)
        wanted = tokens.gather(1, places).flatten()
        loss = linear_cross_entropy(network.head(states), network.embedding.weight, network.output_bias, wanted)
        return loss * (float(batch.lengths.float().mean()) / count)

    def measure(self, batch: Batch, team: Team, draws: Draws) -> Point:
        return {"valid_loss": self.loss(batch, team, draws).item()}

    def save(self, folder: Location) -> None:
        self.restore_best()
        save_part(folder, self.name, asdict(self._network.shape), self._network)


class MlmEncoder:
    kind = "mlm"

    def __init__(self, part: Part, device: torch.device) -> None:
        self._network, self._device = part.restore(MlmNetwork(MlmShape(**part.config))).to(device), device
        self._tokeniser = load_tokeniser(part.folder / "tokeniser")

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        ids = [tokens[: self._network.shape.max_tokens] for tokens in self._tokeniser.encode(sentences)]
        return in_batches(self._network, ids, self._device)
