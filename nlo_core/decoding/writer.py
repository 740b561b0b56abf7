"""A decoder and its tokeniser, together turning vectors into lines of text."""

from typing import Protocol, Self

import torch
from torch import Tensor

from nlo_core.corpus.tokenisers import END, START, Tokeniser, load_tokeniser
from nlo_core.decoding.beam import beam_search
from nlo_core.decoding.network import Decoder
from nlo_core.decoding.sampling import sample_tokens
from nlo_core.decoding.strategy import Strategy
from nlo_core.priors import Prior
from nlo_core.seeds import derive_seed
from nlo_core.steering import UNCONDITIONAL, Condition
from nlo_core.storage import Location

# How many logits a step may hold: about a cache's worth on a CPU, enough to fill a GPU.
_CPU_LOGITS, _GPU_LOGITS = 2**21, 2**27
_OUTLINES_AT_ONCE = 16_384


class Network(Protocol):
    """`Decoder` says what these do."""

    @property
    def max_tokens(self) -> int: ...

    def begin(self, vectors: Tensor) -> tuple[Tensor, Tensor]: ...

    def step(self, previous: Tensor, state: Tensor, context: Tensor, /) -> tuple[Tensor, Tensor]: ...


class Writer:
    def __init__(self, decoder: Network, tokeniser: Tokeniser, device: torch.device) -> None:
        """`decoder` is on `device`."""
        self._decoder = decoder
        self._tokeniser = tokeniser
        self._device = device
        self._cannot_end_after = torch.zeros(tokeniser.size, dtype=torch.bool, device=device)
        self._cannot_end_after[[START, *tokeniser.blank_ids()]] = True

    @classmethod
    def load(cls, decoder: Location, tokeniser: Location, device: torch.device) -> Self:
        return cls(Decoder.load(decoder).to(device), load_tokeniser(tokeniser), device)

    @torch.inference_mode()
    def sample(
        self, prior: Prior, count: int, strategy: Strategy, seed: int, condition: Condition = UNCONDITIONAL
    ) -> list[str]:
        """A seed draws the same outlines for every strategy."""
        outlines, tokens = (torch.Generator().manual_seed(derive_seed(seed, name)) for name in ("outlines", "tokens"))
        lines: list[str] = []
        for start in range(0, count, _OUTLINES_AT_ONCE):
            size = min(_OUTLINES_AT_ONCE, count - start)
            lines += self.write(prior.sample(size, outlines, condition.rows(start, size)), strategy, tokens)
        return lines

    @torch.inference_mode()
    def write(self, vectors: Tensor, strategy: Strategy, generator: torch.Generator) -> list[str]:
        """One non-empty line for each of `vectors`, which are in the decoder's units."""
        budget = _CPU_LOGITS if self._device.type == "cpu" else _GPU_LOGITS
        size = max(1, max(128, budget // self._tokeniser.size) // (strategy.beam or 1))
        max_tokens = self._decoder.max_tokens
        lines: list[str] = []
        for start in range(0, len(vectors), size):
            state, gates = self._decoder.begin(vectors[start : start + size].to(self._device))
            if strategy.beam is not None:
                tokens = beam_search(self._step, state, gates, strategy.beam, max_tokens)
            else:
                uniform = torch.rand(len(state), max_tokens, generator=generator).to(self._device)
                tokens = sample_tokens(self._step, state, gates, strategy, uniform)
            lines += self._tokeniser.decode(tokens)
        return lines

    def _step(self, previous: Tensor, state: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
        logits, state = self._decoder.step(previous, state, gates)
        logits[:, START] = -torch.inf
        logits[:, END].masked_fill_(self._cannot_end_after[previous], -torch.inf)
        return logits, state
