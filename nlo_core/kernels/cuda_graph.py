"""A training step as a CUDA graph: one launch replays hundreds of small kernels."""

import gc
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Outputs = dict[str, Tensor]

_EAGER_CALLS = 3  # the optimisers and cuBLAS allocate their state in these


class CudaGraphStep:
    """Calls `step` on a named tuple of tensors and `None`s, whose shapes never change.

    `step` must draw no random numbers, wait for no result, and read nothing else that changes, apart from tensors
    that are updated in place.
    """

    def __init__(self, step: Callable[[Any], Outputs]) -> None:
        self._step, self._calls = step, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self, inputs: Any) -> Outputs:
        self._calls += 1
        if self._calls <= _EAGER_CALLS:
            return self._eagerly(inputs)
        if self._calls == _EAGER_CALLS + 1:
            self._inputs = inputs._make(None if tensor is None else tensor.clone() for tensor in inputs)
            gc.collect()  # an earlier graph that was freed during the recording would spoil it
            # Another thread is pinning batches meanwhile, which the default mode forbids.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._outputs = self._step(self._inputs)
        for held, new in zip(self._inputs, inputs, strict=True):
            if held is not None:
                held.copy_(new)
        self._graph.replay()
        return {name: value.clone() for name, value in self._outputs.items()}

    def _eagerly(self, inputs: Any) -> Outputs:
        """Run the function without a graph, on the stream that will be recorded, as PyTorch requires."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            outputs = self._step(inputs)
        torch.cuda.current_stream().wait_stream(self._stream)
        return outputs
