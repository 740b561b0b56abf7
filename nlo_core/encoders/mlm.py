"""`mlm`: a small BERT (Devlin et al. 2019) that learns to fill in masked tokens. Its last layer is averaged."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.corpus.tokenisers import END, START, load_tokeniser
from nlo_core.encoders.kind import Encoder, EncoderKind
from nlo_core.events import Point
from nlo_core.kernels.cross_entropy import linear_cross_entropy
from nlo_core.networks.batches import in_batches, mean_over
from nlo_core.networks.decoder import zero_loss
from nlo_core.settings.fields import Count, Optimisation, Positive
from nlo_core.settings.run import Settings
from nlo_core.storage.location import Location
from nlo_core.storage.parts import Part, save_part
from nlo_core.training.batching import Batch
from nlo_core.training.cost import Cost, Layers, Sizes, attention_blocks, embedding, softmax
from nlo_core.training.data import TrainingData
from nlo_core.training.likelihood import Likelihood
from nlo_core.training.loop import Objective
from nlo_core.training.workers import Draws, WorkerGroup

MASK = START
"""The id that hides a token. No text maps to it, and this network has no other use for it."""


class MlmSettings(Optimisation):
    section = "mlm"

    hidden: Count = 128
    layers: Count = 2
    heads: Count = 4
    mask_share: Annotated[float, Field(gt=0, lt=1)] = 0.3
    epochs: Positive = 6
    min_steps: Count = 400
    max_steps: Count | None = 2000
    learning_rate: Positive = 0.003

    @model_validator(mode="after")
    def _heads_share_the_width(self) -> Self:
        if self.hidden % self.heads:
            raise ValueError("hidden must be a multiple of heads")
        return self


@dataclass(frozen=True)
class MlmShape:
    vocabulary: int
    width: int
    layers: int
    heads: int
    max_tokens: int
    """The most tokens in a sentence. It has no positions for more, so a longer sentence is cut off."""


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
        """The last layer's state for each token: [B, T, width]."""
        padding = torch.arange(tokens.shape[1], device=tokens.device) >= lengths.unsqueeze(1)
        states = F.layer_norm(self.embedding(tokens) + self.positions[: tokens.shape[1]], [self.shape.width])
        for layer in self.layers:
            states = layer(states, src_key_padding_mask=padding)
        return F.layer_norm(states, [self.shape.width])

    def forward(self, tokens: Tensor, lengths: Tensor) -> Tensor:
        return mean_over(self.read(tokens, lengths), lengths)


def mask_tokens(tokens: Tensor, lengths: Tensor, count: int, vocabulary: int, draws: Draws) -> tuple[Tensor, Tensor]:
    """`tokens` with `count` of each row's words hidden, and their places: 80% masked, 10% swapped, 10% as they were."""
    beyond = torch.arange(tokens.shape[1], device=tokens.device) >= lengths.unsqueeze(1) - 1
    places = (draws.uniform(tokens.shape[1]) + beyond).topk(count, largest=False).indices
    choice, random = draws.uniform(count), END + 1 + (draws.uniform(count) * (vocabulary - END - 1)).long()
    shown = torch.where(
        choice < 0.8, MASK, torch.where(choice < 0.9, random.clamp(max=vocabulary - 1), tokens.gather(1, places))
    )
    return tokens.scatter(1, places, shown), places


class MlmObjective(Likelihood):
    def __init__(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> None:
        own = settings.of(MlmSettings)
        self._network = MlmNetwork(MlmShape(data.tokeniser.size, own.hidden, own.layers, own.heads, data.longest))
        self._tokeniser, self._mask_share = data.tokeniser, own.mask_share
        super().__init__({"mlm": self._network}, own, settings.seed, data.tokens("pooled"), workers)

    def loss(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Tensor:
        """The loss on the hidden tokens, scaled up to all of them, so that the curve is per hidden token."""
        network, limit = self._network, self._network.shape.max_tokens
        all_lengths = batch.lengths.clamp(max=limit)
        count = max(1, min(round(self._mask_share * float(all_lengths.float().mean())), int(all_lengths.min()) - 1))
        tokens, lengths = workers.scatter(batch.tokens)[:, :limit], workers.scatter(batch.lengths).clamp(max=limit)
        if not len(tokens):
            return zero_loss(network)
        shown, places = mask_tokens(tokens, lengths, count, network.shape.vocabulary, draws)
        states = network.read(shown, lengths).take_along_dim(places.unsqueeze(2), 1).flatten(0, 1)
        wanted = tokens.gather(1, places).flatten()
        loss = linear_cross_entropy(network.head(states), network.embedding.weight, network.output_bias, wanted)
        return loss * (float(batch.lengths.float().mean()) / count)

    def measure(self, batch: Batch, workers: WorkerGroup, draws: Draws) -> Point:
        return {"valid_loss": self.loss(batch, workers, draws).item()}

    def write(self, folder: Location) -> None:
        self._tokeniser.save(folder / "tokeniser")
        save_part(folder, self.name, asdict(self._network.shape), self._network)


class MlmEncoder:
    def __init__(self, part: Part, device: torch.device) -> None:
        self._network, self._device = part.restore(MlmNetwork(MlmShape(**part.config))).to(device), device
        self._tokeniser = load_tokeniser(part.folder / "tokeniser")

    def encode(self, sentences: Sequence[str]) -> np.ndarray:
        ids = [tokens[: self._network.shape.max_tokens] for tokens in self._tokeniser.encode(sentences)]
        return in_batches(self._network, ids, self._device)


class Mlm(EncoderKind):
    title, settings = "masked language model", MlmSettings

    def cost(self, settings: Settings, sizes: Sizes) -> Cost:
        own = settings.of(MlmSettings)
        network = embedding(sizes, own.hidden) + attention_blocks(own.hidden, own.layers)
        dropout = Layers(values=3 * network.values)  # the stock layers draw a mask for every number
        cost = Cost.of(own, sizes, network, dropout + softmax(sizes, own.hidden, tied=True) * own.mask_share)
        return replace(cost, width=own.hidden)

    def objective(self, settings: Settings, data: TrainingData, workers: WorkerGroup) -> Objective:
        return MlmObjective(settings, data, workers)

    def load(self, part: Part, device: torch.device) -> Encoder:
        return MlmEncoder(part, device)
