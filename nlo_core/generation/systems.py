"""The systems that a model holds, opened from its parts: outlines, and any baselines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from nlo_core.baselines import BASELINES
from nlo_core.corpus.tokenisers import load_tokeniser
from nlo_core.decoders import DECODERS
from nlo_core.encoders.kind import Encoder
from nlo_core.encoders.loading import load_encoder
from nlo_core.errors import NloError
from nlo_core.generation.interpolation import ascent
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.writer import Writer
from nlo_core.networks.conditions import UNCONDITIONAL, UNSTEERED, Condition, Controls, Steering
from nlo_core.networks.decoder import Decoder
from nlo_core.networks.gaussian import Gaussian
from nlo_core.networks.prior import Prior, line
from nlo_core.networks.transform import Transform
from nlo_core.priors import PRIORS
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import ModelFolder
from nlo_core.storage.parts import Part

Parts = Callable[[str], Location]
"""From a part's name to its folder, in a model or among a run's stages."""


def load_decoder(parts: Parts, device: torch.device) -> Decoder:
    part = Part.open(parts("decoder"))
    return part.choose(DECODERS).load(part, load_tokeniser(parts("tokeniser"))).to(device)


def load_prior(folder: Location, device: torch.device) -> Prior:
    part = Part.open(folder)
    return Gaussian.load(part, device) if part.kind == Gaussian.kind else part.choose(PRIORS).load(part, device)


@dataclass(frozen=True)
class NoisyPrior:
    """A prior's vectors with noise added, as the decoder met real ones in training.

    A vector that was steered gets none, since noise would blur what was asked for.
    """

    prior: Prior
    radius: float

    @property
    def controls(self) -> Controls:
        return self.prior.controls

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        vectors = self.prior.sample(count, generator, condition)
        return self.add_noise(vectors, generator) if all(part is None for part in condition) else vectors

    def path(self, points: int, generator: torch.Generator, condition: Condition) -> Tensor:
        return self.prior.path(points, generator, condition)

    def add_noise(self, vectors: Tensor, generator: torch.Generator) -> Tensor:
        if not self.radius:
            return vectors
        return vectors + self.radius * torch.randn(vectors.shape, generator=generator).to(vectors)


class Outlines:
    """A prior and the decoder. Its vectors are in the decoder's units."""

    def __init__(self, parts: Parts, prior: str, noise: float, device: torch.device) -> None:
        self._parts, self._device = parts, device
        self.transform = Transform.load(parts("transform"))
        self._decoder = load_decoder(parts, device)
        self.writer = Writer(self._decoder)
        self.prior = NoisyPrior(load_prior(parts(f"prior/{prior}"), device), noise)

    @classmethod
    def of(cls, model: ModelFolder, device: torch.device, prior: str | None = None) -> Self:
        if prior is not None and prior not in model.priors:
            raise NloError(
                f"This model has no prior {prior!r}; it has {', '.join(model.priors)}. Add one by repeating "
                "its `nlo train` command with --prior."
            )
        return cls(model.part, prior or model.manifest.default_prior, model.manifest.noise, device)

    @cached_property
    def encoder(self) -> Encoder:
        """Loaded on first use: a pretrained one is slow to load and needs an extra package."""
        return load_encoder(self._parts("encoder"), self._device)

    @cached_property
    def gaussian(self) -> Gaussian:
        """How real outlines are spread."""
        return Gaussian.load(Part.open(self._parts("prior/gaussian")), self._device)

    def draw(self, count: int, seed: int, steering: Steering = UNSTEERED) -> Tensor:
        generator = torch.Generator().manual_seed(derive_seed(seed, "outlines"))
        return self.prior.sample(count, generator, self._condition(steering).rows(0, count))

    def vectors(self, sentences: Sequence[str]) -> Tensor:
        vectors: Tensor = self.transform(torch.from_numpy(self.encoder.encode(sentences)))
        return vectors

    def sample(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> list[str]:
        return self.writer.sample(self.prior, count, strategy, seed, self._condition(steering))

    def noise_path(self, points: int, seed: int, steering: Steering) -> Tensor:
        generator = torch.Generator().manual_seed(derive_seed(seed, "outlines"))
        return self.prior.path(points, generator, self._condition(steering))

    def paths(self, starts: Sequence[str], ends: Sequence[str], method: str, points: int) -> Tensor:
        """[pairs, points, width], by `linear` or `gradient`."""
        first, last = self.vectors(starts).to(self._device), self.vectors(ends).to(self._device)
        if method == "linear":
            return line(torch.stack([first, last]), points)
        if not all(map(self.can_write, ends)):
            raise NloError("The second sentence is longer than any that this model learned from. Shorten it.")
        return ascent(self._decoder, first, last, self._decoder.tokeniser.encode(ends), points)

    def can_write(self, sentence: str) -> bool:
        return len(self._decoder.tokeniser.encode([sentence])[0]) <= self._decoder.max_tokens

    def _condition(self, steering: Steering) -> Condition:
        self.prior.controls.check(steering, "outlines")
        return self.prior.controls.condition(steering, self.vectors)


class Baseline:
    def __init__(self, name: str, parts: Parts, device: torch.device) -> None:
        part = Part.open(parts(f"system/{name}"))
        self.decoder, self._source, self._encode = part.choose(BASELINES).load(
            part, load_tokeniser(parts("tokeniser")), device
        )
        self._name, self._writer = name, Writer(self.decoder)

    def sample(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> list[str]:
        controls = self._source.controls if self._source else Controls()
        controls.check(steering, self._name)
        condition = controls.condition(steering, self._encode) if self._encode else UNCONDITIONAL
        return self._writer.sample(self._source, count, strategy, seed, condition)
