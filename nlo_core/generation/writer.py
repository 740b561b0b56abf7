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
_GPU_CACHE_SHARE = 0.25
"""The share of a GPU's free memory for the attention cache, which is copied whenever it grows or loses a row."""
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
        decoder, device = self._decoder, self._decoder.device
        size = max(1, _rows_at_once(decoder) // (strategy.beam or 1))
        lines: list[str] = []
        for start in range(0, len(vectors), size):
            batch = vectors[start : start + size].to(device)
            if strategy.beam is not None:
                tokens = beam_search(decoder, batch, strategy.beam)
            else:
                uniform = torch.rand(len(batch), decoder.max_tokens, generator=generator).to(device)
                tokens = sample_tokens(decoder, batch, strategy, uniform)
            lines += decoder.tokeniser.decode(tokens)
        return lines


def _rows_at_once(decoder: Decoder) -> int:
    """How many open sentences there is room for, by the size of their logits and of their attention cache."""
    vocabulary, device = decoder.tokeniser.size, decoder.device
    if device.type == "cpu":
        rows, room = min(_MOST_CPU_ROWS, _CPU_LOGITS // vocabulary), _CPU_CACHE_BYTES
    else:
        # The driver counts what PyTorch's allocator keeps for later use as taken.
        kept = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        rows, room = _GPU_LOGITS // vocabulary, int(_GPU_CACHE_SHARE * (torch.cuda.mem_get_info(device)[0] + kept))
    return min(max(_LEAST_ROWS, rows), room // max(1, decoder.cache_bytes))
