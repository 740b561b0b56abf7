"""Vectors that were saved as tensors. A `ValueError` says what is wrong, to follow the file's name."""

from typing import IO

import numpy as np

TENSORS = (".pt", ".pth", ".safetensors")


def read_tensors(stream: IO[bytes], suffix: str) -> dict[str, np.ndarray]:
    """The tensors of a PyTorch or safetensors file, by name. No code in the file is run."""
    import torch
    from safetensors.torch import load

    try:
        held = load(stream.read()) if suffix == ".safetensors" else torch.load(stream, "cpu", weights_only=True)
    except Exception as error:  # an unpickler raises whatever the bytes lead it to
        raise ValueError(
            "it is damaged, or holds more than tensors. Save them with `torch.save(torch.as_tensor(vectors), FILE)`"
        ) from error
    tensors = {}
    for name, value in held.items() if isinstance(held, dict) else [("vectors", held)]:
        if isinstance(value, list | tuple) and value and all(isinstance(row, torch.Tensor) for row in value):
            if len({row.shape[-1:] for row in value}) > 1 or not all(row.ndim in (1, 2) for row in value):
                raise ValueError("its list of tensors must hold rows or batches of one width")
            value = torch.vstack(list(value))
        if isinstance(value, torch.Tensor):
            tensors[str(name)] = (value.float() if value.is_floating_point() else value).to_dense().numpy(force=True)
    if not tensors:
        raise ValueError("it holds no tensor")
    return tensors
