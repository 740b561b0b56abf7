"""The systems that a model holds, opened from its parts: outlines, and any baselines."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from nlo_core import interpolation
from nlo_core.corpus.tokenisers import load_tokeniser
from nlo_core.decoding.network import Decoder
from nlo_core.decoding.strategy import Strategy
from nlo_core.decoding.writer import Writer
from nlo_core.errors import NloError
from nlo_core.model_folder import ModelFolder
from nlo_core.parts import Part
from nlo_core.priors import Blurred, load_prior
from nlo_core.priors.gaussian import Gaussian
from nlo_core.seeds import derive_seed
from nlo_core.steering import UNSTEERED, Condition, Steering
from nlo_core.storage import Location
from nlo_core.transform import Transform

if TYPE_CHECKING:  # sampling outlines waits for neither
    from nlo_core.baselines.protocol import System
    from nlo_core.encoders import Encoder

Parts = Callable[[str], Location]
"""From a part's name to its folder, in a model or among a run's stages."""


class Outlines:
    """A prior and the decoder. Its vectors are in the decoder's units."""

    def __init__(self, parts: Parts, prior: str, noise: float, device: torch.device) -> None:
        self._parts, self._device = parts, device
        self.transform = Transform.load(parts("transform"))
        self._decoder = Decoder.load(parts("decoder")).to(device)
        self._tokeniser = load_tokeniser(parts("tokeniser"))
        self.writer = Writer(self._decoder, self._tokeniser, device)
        self.prior = Blurred(load_prior(parts(f"prior/{prior}"), device), noise)

    @classmethod
    def of(cls, model: ModelFolder, device: torch.device, prior: str | None = None) -> Self:
        if prior is not None and prior not in model.priors:
            raise NloError(
                f"This model has no prior {prior!r}; it has {', '.join(model.priors)}. Add wgan, gmm or flow by "
                "repeating its `nlo train` command with --prior."
            )
        return cls(model.part, prior or model.manifest.default_prior, model.manifest.noise, device)

    @cached_property
    def encoder(self) -> "Encoder":
        # A pretrained encoder is slow to load and needs an extra package, and sampling does without it.
        from nlo_core.encoders import load_encoder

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
            return interpolation.line(first, last, points)
        if not all(map(self.can_write, ends)):
            raise NloError("The second sentence is longer than any that this model learned from. Shorten it.")
        return interpolation.ascent(self._decoder, first, last, self._tokeniser.encode(ends), points)

    def can_write(self, sentence: str) -> bool:
        return len(self._tokeniser.encode([sentence])[0]) <= self._decoder.max_tokens

    def _condition(self, steering: Steering) -> Condition:
        self.prior.controls.check(steering, "outlines")
        return self.prior.controls.condition(steering, self.vectors)


def open_baseline(name: str, parts: Parts, device: torch.device) -> "System":
    from nlo_core.baselines import BASELINES

    part = Part.open(parts(f"system/{name}"))
    return part.choose(BASELINES).open(part, load_tokeniser(parts("tokeniser")), device)
