"""The systems that a model holds, opened from its parts: outlines, and any baselines."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Protocol, Self

import torch
from torch import Tensor

from nlo_core.baselines import BASELINES
from nlo_core.corpus.personal.output_filter import OutputFilter, Samples
from nlo_core.corpus.tokenisers import load_tokeniser
from nlo_core.decoders.denoising import shrinkage
from nlo_core.decoders.loading import load_decoder
from nlo_core.encoders.external import ExternalEncoder
from nlo_core.encoders.kind import Encoder
from nlo_core.encoders.loading import load_encoder
from nlo_core.errors import NloError
from nlo_core.generation.constraints import Constraints
from nlo_core.generation.copy_filter import PART as COPY_FILTER
from nlo_core.generation.copy_filter import CopyFilter
from nlo_core.generation.interpolation import ascent
from nlo_core.generation.stored_filter import stored_filter
from nlo_core.generation.strategy import Strategy
from nlo_core.generation.writer import Writer
from nlo_core.networks.conditions import UNCONDITIONAL, UNSTEERED, Condition, Controls, Steering
from nlo_core.networks.decoder import Decoder
from nlo_core.networks.gaussian import Gaussian
from nlo_core.networks.ppca import widen
from nlo_core.networks.prior import Prior, line
from nlo_core.networks.transform import Transform
from nlo_core.priors import PRIORS
from nlo_core.settings.seeds import derive_seed
from nlo_core.storage.location import Location
from nlo_core.storage.model_folder import ModelFolder
from nlo_core.storage.parts import Part


class Parts(Protocol):
    """Maps a part's name to its folder, in a model or among a run's stages."""

    def has(self, name: str) -> bool: ...

    def part(self, name: str) -> Location: ...


def open_decoder(parts: Parts, device: torch.device, name: str = "decoder") -> Decoder:
    return load_decoder(Part.open(parts.part(name)), load_tokeniser(parts.part("tokeniser"))).to(device)


def constraints_of(parts: Parts) -> Constraints:
    return Constraints.load(parts.part("constraints")) if parts.has("constraints") else Constraints()


def fitted_noise(parts: Parts) -> float | None:
    """Return the noise radius that was fitted for sampling, or `None` if the decoder was trained at one radius."""
    return float(Part.open(parts.part("noise")).config["noise"]) if parts.has("noise") else None


def load_prior(folder: Location, device: torch.device) -> Prior:
    part = Part.open(folder)
    return Gaussian.load(part, device) if part.kind == Gaussian.kind else part.choose(PRIORS).load(part, device)


def prior_of(parts: Parts, name: str, device: torch.device) -> Prior:
    """One of a model's priors, with any widening that keeps it from copying."""
    prior = load_prior(parts.part(f"prior/{name}"), device)
    if parts.has(f"widening/{name}"):
        widen(prior, **Part.open(parts.part(f"widening/{name}")).config)
    return prior


@dataclass(frozen=True)
class NoisyPrior:
    """A prior's vectors with noise added, as the decoder met real ones in training.

    A vector that was steered gets none, since noise would blur what was asked for.
    """

    prior: Prior
    radius: float
    scale: float = 1
    """Multiplies every vector. It tells a decoder that was trained at many radii which one this is."""

    @classmethod
    def of(cls, prior: Prior, radius: float, parts: Parts, told: float | None = None) -> Self:
        scale = 1 if fitted_noise(parts) is None else float(shrinkage(radius if told is None else told))
        return cls(prior, radius, scale)

    @property
    def controls(self) -> Controls:
        return self.prior.controls

    def sample(self, count: int, generator: torch.Generator, condition: Condition = UNCONDITIONAL) -> Tensor:
        vectors = self.prior.sample(count, generator, condition)
        return self.add_noise(vectors, generator) if all(part is None for part in condition) else vectors * self.scale

    def path(self, points: int, generator: torch.Generator, condition: Condition) -> Tensor:
        return self.prior.path(points, generator, condition) * self.scale

    def add_noise(self, vectors: Tensor, generator: torch.Generator) -> Tensor:
        if self.radius:
            vectors = vectors + self.radius * torch.randn(vectors.shape, generator=generator).to(vectors)
        return vectors * self.scale


class System:
    """Anything that writes new sentences. They pass the model's filters for personal values and for copies."""

    def __init__(self, parts: Parts, open_filter: Callable[[], OutputFilter]) -> None:
        self._parts, self._open_filter = parts, open_filter

    @cached_property
    def _copy_filter(self) -> CopyFilter | None:
        return CopyFilter.load(self._parts.part(COPY_FILTER)) if self._parts.has(COPY_FILTER) else None

    @cached_property
    def filter(self) -> OutputFilter:
        """Opened on first use, so that a model which may not write can still encode and decode."""
        return self._open_filter()

    def unfiltered(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> list[str]:
        """Sentences as the network writes them. They are for nlo's own use, and are never shown."""
        raise NotImplementedError

    def filtered(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> Samples:
        """Sentences that pass both filters, with what those refused."""
        first = self._without_personal_values(count, strategy, seed, steering)
        if not (count and (copies := self._copy_filter)):
            return first

        def redraw(rows: Sequence[int], seed: int) -> list[str]:
            return self._without_personal_values(len(rows), strategy, seed, steering.take(rows)).lines

        return Samples(copies.redrawn(first.lines, redraw, seed), first.refused, copies.copy_rate(first.lines))

    def _without_personal_values(self, count: int, strategy: Strategy, seed: int, steering: Steering) -> Samples:
        """A sentence may have the names of its own given sentence."""

        def redraw(rows: list[int], attempt: int) -> list[str]:
            return self.unfiltered(len(rows), strategy, derive_seed(seed, attempt), steering.take(rows))

        sources = list(steering.givens) * (count if len(steering.givens) == 1 else 1)
        return self.filter.redrawn(self.unfiltered(count, strategy, seed, steering), redraw, sources)

    def sample(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> list[str]:
        return self.filtered(count, strategy, seed, steering).lines


class Outlines(System):
    """A prior and the decoder. Its vectors are in the decoder's units."""

    def __init__(
        self,
        parts: Parts,
        prior: str,
        noise: float,
        device: torch.device,
        open_filter: Callable[[], OutputFilter],
        told_noise: float | None = None,
    ) -> None:
        super().__init__(parts, open_filter)
        self.device = device
        self.transform = Transform.load(parts.part("transform"))
        self._decoder, self._constraints = open_decoder(parts, device), constraints_of(parts)
        self.prior = NoisyPrior.of(prior_of(parts, prior, device), noise, parts, told_noise)

    @classmethod
    def of(
        cls, model: ModelFolder, device: torch.device, prior: str | None = None, keep_personal: bool = False
    ) -> Self:
        if prior is not None and prior not in model.priors:
            raise NloError(
                f"This model has no prior {prior!r}; it has {', '.join(model.priors)}. Add one by repeating "
                "its `nlo train` command with --prior."
            )
        manifest, open_filter = model.manifest, partial(stored_filter, model, keep_personal)
        return cls(model, prior or manifest.default_prior, manifest.noise, device, open_filter, manifest.told_noise)

    def with_noise(self, radius: float) -> Self:
        """This system with another amount of noise on its prior's vectors. The two share their networks."""
        other = copy.copy(self)
        other.prior, other.sampler = NoisyPrior.of(self.prior.prior, radius, self._parts), self.sampler
        other.filter = self.filter
        return other

    @cached_property
    def writer(self) -> Writer:
        """Writes for the vectors of real sentences, which may repeat a word or hold one that the corpus lacks."""
        return Writer(self._decoder)

    @cached_property
    def paraphraser(self) -> Writer:
        """Writes for vectors near a real sentence's. It may spell new words, but does not loop."""
        return Writer(self._constraints.on(self._decoder, real_words=False))

    @cached_property
    def sampler(self) -> Writer:
        """Writes for generated vectors, under all of the model's constraints."""
        return Writer(self._constraints.on(self._decoder, real_words=True))

    @cached_property
    def encoder(self) -> Encoder:
        """Loaded on first use: a pretrained one is slow to load and needs an extra package."""
        return load_encoder(self._parts.part("encoder"), self.device)

    @property
    def can_encode(self) -> bool:
        return not isinstance(self.encoder, ExternalEncoder)

    @cached_property
    def gaussian(self) -> Gaussian:
        """The Gaussian that was fitted to the training sentences' outlines."""
        return Gaussian.load(Part.open(self._parts.part("prior/gaussian")), self.device)

    def draw(self, count: int, seed: int, steering: Steering = UNSTEERED) -> Tensor:
        generator = torch.Generator().manual_seed(derive_seed(seed, "outlines"))
        return self.prior.sample(count, generator, self.condition(steering).rows(0, count)) / self.prior.scale

    def vectors(self, sentences: Sequence[str]) -> Tensor:
        vectors: Tensor = self.transform(torch.from_numpy(self.encoder.encode(sentences)))
        return vectors

    def unfiltered(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> list[str]:
        return self.sampler.sample(self.prior, count, strategy, seed, self.condition(steering))

    def noise_path(self, points: int, seed: int, steering: Steering) -> Tensor:
        generator = torch.Generator().manual_seed(derive_seed(seed, "outlines"))
        return self.prior.path(points, generator, self.condition(steering))

    def paths(self, starts: Sequence[str], ends: Sequence[str], method: str, points: int) -> Tensor:
        """Return a path between each pair of sentences, (pairs, points, width). `method` is `linear` or `gradient`."""
        first, last = self.vectors(starts).to(self.device), self.vectors(ends).to(self.device)
        if method == "linear":
            return line(torch.stack([first, last]), points)
        if not all(map(self.can_write, ends)):
            raise NloError("The second sentence is longer than any that this model learned from. Shorten it.")
        return ascent(self._decoder, first, last, self._decoder.tokeniser.encode(ends), points)

    def can_write(self, sentence: str) -> bool:
        return len(self._decoder.tokeniser.encode([sentence])[0]) <= self._decoder.max_tokens

    def condition(self, steering: Steering) -> Condition:
        self.prior.controls.check(steering, "outlines")
        return self.prior.controls.condition(steering, self.vectors)


class Baseline(System):
    """A system that outlines are compared with, such as a plain language model."""

    def __init__(self, name: str, parts: Parts, device: torch.device, open_filter: Callable[[], OutputFilter]) -> None:
        super().__init__(parts, open_filter)
        part = Part.open(parts.part(f"system/{name}"))
        self.decoder, self._source, self._encode = part.choose(BASELINES).load(
            part, load_tokeniser(parts.part("tokeniser")), device
        )
        self._name, self._writer = name, Writer(constraints_of(parts).on(self.decoder, real_words=True))

    def unfiltered(self, count: int, strategy: Strategy, seed: int, steering: Steering = UNSTEERED) -> list[str]:
        controls = self._source.controls if self._source else Controls()
        controls.check(steering, self._name)
        condition = controls.condition(steering, self._encode) if self._encode else UNCONDITIONAL
        return self._writer.sample(self._source, count, strategy, seed, condition)
