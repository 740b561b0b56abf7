"""Safetensors files that may be larger than the memory that is free."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from safetensors.torch import load_file
from torch import Tensor

from nlo_core.storage.location import Location

_TYPES = {
    torch.float64: "F64",
    torch.int64: "I64",
    torch.float32: "F32",
    torch.int32: "I32",
    torch.float16: "F16",
    torch.bfloat16: "BF16",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}


def write_tensors(file: Location, tensors: Mapping[str, Tensor]) -> None:
    """Write contiguous tensors of the CPU, one after another.

    The library writes either to a path, which no object store has, or to bytes, which holds everything twice more.
    """
    names = sorted(tensors, key=lambda name: -tensors[name].element_size())  # so that each starts at an aligned place
    entries, end = {}, 0
    for name in names:
        tensor, start = tensors[name], end
        end += tensor.nbytes
        entries[name] = {"dtype": _TYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": [start, end]}
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % 8)
    with file.writing() as stream:
        stream.write(len(header).to_bytes(8, "little") + header)
        for name in names:
            if tensors[name].numel():
                stream.write(tensors[name].reshape(-1).view(torch.uint8).numpy().data)


@contextmanager
def mapped_tensors(file: Location) -> Iterator[dict[str, Tensor]]:
    """The file's tensors, which are read from a disk as they are used. Copy any that must outlast the block."""
    with file.as_local_file() as path:
        yield load_file(path)
