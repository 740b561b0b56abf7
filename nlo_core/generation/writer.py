"""From vectors to lines of text, in batches, with any decoder and any strategy."""

import torch
from torch import Tensor

from nlo_core.corpus.tokenisers import END, START
from nlo_core.generation.beam import beam_search
from nlo_core.generation.sampling import sample_tokens
from nlo_core.generation.strategy import Strategy
from nlo_core.networks.conditions import UNCONDITIONAL, Condition
from nlo_core.networks.decoder import Decoder, State, no_vectors
from nlo_core.networks.prior import VectorSource
from nlo_core.settings.seeds import derive_seed

# A batch's last steps serve only its few longest sentences, so batches are as large as these bounds on memory allow.
_CPU_LOGITS, _GPU_LOGITS = 2**23, 2**27
_LEAST_ROWS, _MOST_CPU_ROWS = 256, 2048
_CPU_CACHE_BYTES = 2**31
_OUTLINES_AT_ONCE = 16_384


class _NonEmpty(Decoder):
    """A decoder that never writes START, and ends no sentence at its start or after white space."""

    def __init__(self, decoder: Decoder) -> None:
        super().__init__(decoder.tokeniser, decoder.max_tokens)
        self._decoder = decoder
        self._cannot_end_after = torch.zeros(decoder.tokeniser.size, dtype=torch.bool, device=decoder.device)
        self._cannot_end_after[[START, *decoder.tokeniser.blank_ids()]] = True

    def start(self, vectors: Tensor) -> State:
        return self._decoder.start(vectors)

    def step(self, previous: Tensor, state: State) -> tuple[Tensor, State]:
        logits, state = self._decoder.step(previous, state)
        logits[:, START] = -torch.inf
        logits[:, END].masked_fill_(self._cannot_end_after[previous], -torch.inf)
        return logits, state

    def select(self, state: State, rows: Tensor) -> State:
        return self._decoder.select(state, rows)


class Writer:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder = _NonEmpty(decoder)

    @torch.inference_mode()
    def sample(
        self,
        source: VectorSource | None,
        count: int,
        strategy: Strategy,
        seed: int,
        condition: Condition = UNCONDITIONAL,
    ) -> list[str]:
        """A seed draws the same vectors for every strategy. A plain language model has no `source`."""
        outlines, tokens = (torch.Generator().manual_seed(derive_seed(seed, name)) for name in ("outlines", "tokens"))
        if source is None:
            return self.write(no_vectors(count), strategy, tokens)
        lines: list[str] = []
        for start in range(0, count, _OUTLINES_AT_ONCE):
            size = min(_OUTLINES_AT_ONCE, count - start)
            lines += self.write(source.sample(size, outlines, condition.rows(start, size)), strategy, tokens)
        return lines

    @torch.inference_mode()
    def write(self, vectors: Tensor, strategy: Strategy, generator: torch.Generator) -> list[str]:
        """Write one non-empty line for each of `vectors`, which are in the decoder's units."""
        decoder, lines = self._decoder, list[str]()
        size = max(1, _rows_at_once(decoder) // (strategy.beam or 1))
        for batch in vectors.split(size) if len(vectors) else ():
            draws = decoder.max_tokens if strategy.beam is None else strategy.opening
            uniform = torch.rand(len(batch), draws, generator=generator)
            lines += decoder.tokeniser.decode(self._tokens(batch, strategy, uniform))
        return lines

    def _tokens(self, vectors: Tensor, strategy: Strategy, uniform: Tensor) -> list[list[int]]:
        """A batch that a GPU has no room for is halved, which changes no sentence.

        An attention cache grows with the sentences, and to reserve room for the longest would make batches far smaller.
        """
        decoder, device = self._decoder, self._decoder.device
        try:
            if strategy.beam is not None:
                return beam_search(
                    decoder, vectors.to(device), strategy.beam, uniform.to(device), strategy.length_reward
                )
            return sample_tokens(decoder, vectors.to(device), strategy, uniform.to(device))
        except torch.OutOfMemoryError:
            if len(vectors) == 1:
                raise
        halves = zip(vectors.tensor_split(2), uniform.tensor_split(2), strict=True)
        return [tokens for half, numbers in halves for tokens in self._tokens(half, strategy, numbers)]


def _rows_at_once(decoder: Decoder) -> int:
    """How many open sentences there is room for, by the size of their logits and, on a CPU, their attention cache."""
    vocabulary = decoder.tokeniser.size
    if decoder.device.type != "cpu":
        return max(_LEAST_ROWS, _GPU_LOGITS // vocabulary)
    rows = max(_LEAST_ROWS, min(_MOST_CPU_ROWS, _CPU_LOGITS // vocabulary))
    return min(rows, _CPU_CACHE_BYTES // max(1, decoder.cache_bytes))
