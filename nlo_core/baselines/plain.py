"""What the plain language models share: how one is trained, sampled and asked for a likelihood."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from nlo_core.baselines.protocol import Course
from nlo_core.corpus.tokenisers import START, Tokeniser
from nlo_core.decoding.strategy import Strategy
from nlo_core.decoding.writer import Network, Writer
from nlo_core.events import Point
from nlo_core.kernels.cross_entropy import without_padding
from nlo_core.parts import save_part
from nlo_core.seeds import derive_seed
from nlo_core.steering import UNSTEERED, Controls, Steering
from nlo_core.storage import Location
from nlo_core.training.batching import Batch
from nlo_core.training.likelihood import Likelihood
from nlo_core.training.team import Draws, Team

_SCORED_AT_ONCE = 128
_UNIGRAM_ROWS = 16_384


class PlainNetwork(nn.Module):
    """Also a `Network`, whose `begin` is given a [B, 0] tensor in place of vectors."""

    shape: Any
    """A dataclass, from which the network can be built again."""

    @property
    def max_tokens(self) -> int:
        return int(self.shape.max_tokens)

    def loss(self, tokens: Tensor, lengths: Tensor, drops: tuple[Any, Draws] | None = None) -> Tensor:
        """The summed negative log-likelihood of `tokens` [B, T]. In training, `drops` has its settings."""
        raise NotImplementedError


def shifted(tokens: Tensor) -> Tensor:
    """[B, T]: the token before each."""
    return F.pad(tokens[:, :-1], (1, 0), value=START)


def dropped(values: Tensor, drops: tuple[Any, Draws] | None) -> Tensor:
    """`values` [B, T, width] under the setting `dropout`, with one mask for a sentence."""
    if drops is None or not drops[0].dropout:
        return values
    return values * drops[1].dropout(drops[0].dropout, 1, values.shape[2])


@torch.no_grad()
def start_as_unigram(bias: Tensor, course: Course) -> None:
    """Otherwise the first steps saturate the hidden units just to learn which tokens are common."""
    (rows,) = course.train.sample(_UNIGRAM_ROWS, 2 * course.train.rows)
    (tokens,) = without_padding(rows.lengths, rows.tokens.T)
    logs = (tokens.bincount(minlength=len(bias)) + 1).log()
    bias.copy_(logs - logs.mean())


class PlainLesson(Likelihood):
    def __init__(self, network: PlainNetwork, course: Course) -> None:
        self.network = network
        super().__init__(nn.ModuleDict({self.name: network}), course.settings, course.train, course.valid, course.team)

    def loss(self, batch: Batch, team: Team, draws: Draws) -> Tensor:
        return self.network.loss(team.share(batch.tokens), team.own(batch.lengths), (self._plan, draws))

    def measure(self, batch: Batch, team: Team, draws: Draws) -> Point:
        return {"valid_loss": self.network.loss(team.share(batch.tokens), team.own(batch.lengths)).item()}

    def save(self, folder: Location) -> None:
        self.restore_best()
        save_part(folder, self.name, asdict(self.network.shape), self.network)


class LanguageModel:
    def __init__(self, name: str, network: Network, tokeniser: Tokeniser, device: torch.device) -> None:
        """`network` is on `device`."""
        self._name, self._network, self._tokeniser, self._device = name, network, tokeniser, device
        self._writer = Writer(network, tokeniser, device)

    def sample(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> list[str]:
        Controls().check(steering, self._name)
        generator = torch.Generator().manual_seed(derive_seed(seed, "tokens"))
        return self._writer.write(torch.empty(count, 0), strategy, generator)

    @torch.inference_mode()
    def surprise(self, sentences: Sequence[str]) -> float:
        """Their summed negative log-likelihood, with their ends, by the same steps that sampling takes."""
        ids, total = sorted(self._tokeniser.encode(sentences), key=len, reverse=True), 0.0
        for start in range(0, len(ids), _SCORED_AT_ONCE):
            some = ids[start : start + _SCORED_AT_ONCE]
            state, context = self._network.begin(torch.empty(len(some), 0, device=self._device))
            previous = torch.full([len(some)], START, device=self._device)
            for position in range(len(some[0])):
                targets = torch.tensor([own[position] for own in some if position < len(own)], device=self._device)
                going = len(targets)  # the longest come first
                logits, state = self._network.step(previous[:going], state[:going], context[:going])
                previous, total = targets, total + F.cross_entropy(logits, targets, reduction="sum").item()
        return total
