"""Prefetching for a GPU: a thread reads batches ahead, into pinned memory, from which a copy does not block."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from nlo_core.training.batching import Batch

Item = TypeVar("Item")

_AHEAD = 64  # enough steps to cover the reading of a window


def prefetched(batches: Iterator[Batch], device: torch.device) -> Iterator[Batch]:
    """The same endless batches. A CPU has no core to spare for reading ahead."""
    if device.type != "cuda":
        return batches
    index = torch.cuda.current_device() if device.index is None else device.index

    def fetch() -> Batch:
        with torch.cuda.device(index):  # or this thread would open a context on the first GPU
            return _pinned(next(batches))

    return read_ahead(fetch)


def read_ahead(fetch: Callable[[], Item]) -> Iterator[Item]:
    reader = ThreadPoolExecutor(1)
    try:
        waiting = deque(reader.submit(fetch) for _ in range(_AHEAD))
        while True:
            yield waiting.popleft().result()
            waiting.append(reader.submit(fetch))
    finally:
        reader.shutdown(cancel_futures=True)


def _pinned(batch: Batch) -> Batch:
    tokens, lengths, vectors, labels = (tensor.pin_memory() for tensor in batch[:4])
    return Batch(tokens, lengths, vectors, labels, batch.given and _pinned(batch.given))
