"""How the next token is chosen."""

from dataclasses import dataclass
from typing import Self

from nlo_core.errors import NloError
from nlo_core.settings.run import MAX_TEMPERATURE

DEFAULT_TEMPERATURE = 0.7
"""The temperature of sampling, unless the user gives one. At 1, a subword model of this size invents words."""
MAX_BEAM = 1000


@dataclass(frozen=True)
class Strategy:
    """Beam search if `beam` is set; otherwise sampling, which is greedy at temperature 0."""

    temperature: float = 0
    top_k: int | None = None
    top_p: float | None = None
    beam: int | None = None
    opening: int = 0
    """How many tokens are sampled at a temperature of 1 before beam search takes over."""
    length_reward: float = 0
    """The nats that beam search adds to a sentence's score for each token. Without them it prefers short ones."""

    @classmethod
    def of(
        cls,
        temperature: float | None,
        top_k: int | None,
        top_p: float | None,
        beam: int | None,
        *,
        default_temperature: float,
    ) -> Self:
        """The strategy that a user's options ask for."""
        if temperature is not None and not 0 <= temperature <= MAX_TEMPERATURE:
            raise NloError(f"The temperature must be 0 (greedy) or more, up to {MAX_TEMPERATURE:g}; got {temperature}.")
        if top_k is not None and top_k < 1:
            raise NloError(f"top-k must be 1 or more; got {top_k}.")
        if top_p is not None and not 0 < top_p <= 1:
            raise NloError(f"top-p must be above 0 and at most 1; got {top_p}.")
        if beam is not None:
            if (temperature, top_k, top_p) != (None, None, None):
                raise NloError("Beam search does not sample: leave out temperature, top-k, top-p and greedy.")
            if not 1 <= beam <= MAX_BEAM:
                raise NloError(f"The beam's width must be from 1 to {MAX_BEAM}; got {beam}.")
            return cls(beam=beam)
        if temperature is None:
            temperature = default_temperature if top_k is None and top_p is None else DEFAULT_TEMPERATURE
        return cls(temperature, top_k, top_p)

    @property
    def label(self) -> str:
        """The strategy's name in a report's `decoding` column."""
        if self.beam is not None:
            options = {"beam": self.beam, "opening": self.opening, "reward": self.length_reward}
            return " ".join(f"{name}={value:g}" for name, value in options.items() if value)
        return f"T={float(self.temperature)}" if self.temperature else "greedy"
