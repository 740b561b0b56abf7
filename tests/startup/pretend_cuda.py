"""A pretend CUDA device, so that a CPU can find the mistakes that would stop a GPU.

Tensors stay on the CPU. The storage of one that was sent to `cuda` is marked, it reports that device, and mixing it
with an unmarked one raises as PyTorch does. A process has the device if CUDA_VISIBLE_DEVICES names one, as Ray arranges
for a worker with a GPU. Kernels, NCCL, memory and the inside of a backward pass are not checked.
"""

import atexit
import os
import sys
import threading
from contextlib import nullcontext
from types import SimpleNamespace

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode

CPU, CUDA = torch.device("cpu"), torch.device("cuda", 0)
_MAY_MIX = {"copy_", "_has_compatible_shallow_copy_type", "__set__", "view_as", "expand_as", "backward", "grad"}
_RECURRENT = {"lstm", "gru", "rnn_tanh", "rnn_relu"}
_INDEXING = {"__getitem__", "__setitem__", "index_put_"}
_in_thread = threading.local()


def _tensors(value):
    if isinstance(value, torch.Tensor):
        return [value]
    return [each for part in value for each in _tensors(part)] if isinstance(value, list | tuple) else []


def _storage(tensor):
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _on_gpu(tensor):
    return hasattr(_storage(tensor), "on_gpu")


def _marked(result):
    for tensor in _tensors(result):
        _storage(tensor).on_gpu = True
    return result


def _is_cuda(device):
    return isinstance(device, int) or str(device).startswith("cuda")


def _moved(tensor, name, args, kwargs):
    """`to`, `cuda`, `cpu` and `type_as`. A move between devices always copies."""
    target = {"cuda": True, "cpu": False}.get(name, _on_gpu(tensor))
    dtype = None
    for value in (*args, kwargs.get("device"), kwargs.get("dtype")):
        if isinstance(value, torch.Tensor):
            target, dtype = _on_gpu(value), value.dtype
        elif isinstance(value, torch.dtype):
            dtype = value
        elif isinstance(value, str | torch.device):
            target = _is_cuda(value)
    result = tensor.to(dtype or tensor.dtype, copy=kwargs.get("copy", False) or target != _on_gpu(tensor))
    return _marked(result) if target else result


def _in_training(args, kwargs):
    """The `train` argument of `torch.lstm` and its like."""
    return kwargs["train"] if "train" in kwargs else args[6]


def _reduce(tensor, protocol, reduce=torch.Tensor.__reduce_ex__):
    if _on_gpu(tensor):
        raise RuntimeError("A CUDA tensor was pickled, and a process with no GPU could not load it.")
    return reduce(tensor, protocol)


def _refuse_backward(gradient):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


class _Mode(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("to", "cuda", "cpu", "type_as") and "meta" not in map(str, (args[0].device, *kwargs.values())):
            return _moved(args[0], name, args[1:], kwargs)
        if name == "pin_memory":
            if _on_gpu(args[0]):
                raise RuntimeError("cannot pin a CUDA tensor; only dense CPU tensors can be pinned")
            return args[0].clone()
        tensors = _tensors([*args, *kwargs.values()])
        on_gpu = any(map(_on_gpu, tensors))
        if on_gpu:
            self._check(name, args, tensors)
        if (device := kwargs.get("device")) is not None and name not in ("device", "_parse_to"):
            was_on_gpu, on_gpu = on_gpu, _is_cuda(device)
            kwargs["device"] = CPU if on_gpu else device
            if name in ("as_tensor", "asarray") and on_gpu != was_on_gpu:
                func = torch.tensor  # which copies
        if (generator := kwargs.get("generator")) is not None and _is_cuda(generator.device) != on_gpu:
            raise RuntimeError(f"Expected a generator on the tensor's device, but found '{generator.device.type}'")
        result = func(*args, **kwargs)
        if name in _RECURRENT and on_gpu and result[0].requires_grad and not _in_training(args, kwargs):
            result[0].register_hook(_refuse_backward)
        return _marked(result) if on_gpu and name not in ("copy_", "view_as", "expand_as") else result

    def _attribute(self, getter, tensor):
        name, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
        if name in ("device", "is_cuda", "is_cpu", "grad") and _on_gpu(tensor):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name] if name != "grad" else _marked(value)
        return value

    def _check(self, name, args, tensors):
        """Raise as PyTorch would, for a call that has at least one tensor on the GPU."""
        if name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
        if name in _INDEXING:  # a GPU's tensor takes indices from the CPU, and a slice of either takes any values
            index = _tensors(args[1])
            values = [each for each in _tensors(args[2:]) if each.ndim] if index else []
            mixed = any(map(_on_gpu, index)) > _on_gpu(args[0]) or any(_on_gpu(v) != _on_gpu(args[0]) for v in values)
        else:
            mixed = name not in _MAY_MIX and any(each.ndim and not _on_gpu(each) for each in tensors)
        if mixed:
            raise RuntimeError(f"Expected all tensors to be on the same device, but found cuda:0 and cpu, in {name}")


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)

    def __init__(self, device="cpu"):
        self._device = CUDA if _is_cuda(device) else CPU

    @property
    def device(self):
        return self._device


class _Graph:
    """Recording runs the step, so the first replay does nothing. Later ones call the step of the `CudaGraphStep`."""

    replays = 0

    def replay(self):
        owner = sys._getframe(1).f_locals["self"]
        if self.replays:
            owner._outputs = owner._step(owner._inputs)
        self.replays += 1


def _is_available():
    """It also turns the checks on in this thread, which covers the threads that Python did not start."""
    if (visible := bool(os.environ.get("CUDA_VISIBLE_DEVICES"))) and not hasattr(_in_thread, "mode"):
        _in_thread.mode = _Mode().__enter__()
    return visible


def _leave_mode():
    """A thread that ended with the mode on would free it without Python's lock, and abort the process."""
    if mode := vars(_in_thread).pop("mode", None):
        mode.__exit__(None, None, None)


def install():
    stream = SimpleNamespace(wait_stream=lambda other: None)
    answers = {
        "device_count": 1,
        "current_device": 0,
        "get_arch_list": ["sm_75"],
        "get_device_capability": (7, 5),  # a card without bfloat16, which a CPU would be slow at
        "is_current_stream_capturing": False,
        "Stream": stream,
        "current_stream": stream,
        **dict.fromkeys(["set_device", "synchronize", "empty_cache", "set_sync_debug_mode"]),
        "set_per_process_memory_fraction": None,
        **dict.fromkeys(["device", "stream", "graph"], nullcontext()),
    }
    for name, answer in answers.items():
        call = {"__new__": lambda cls, *args, answer=answer, **kwargs: answer}
        setattr(torch.cuda, name, type(name, (), call))  # a class, since libraries use some of these as types
    torch.cuda.is_available, torch.cuda.CUDAGraph, torch.Generator = _is_available, _Graph, _Generator
    torch.Tensor.__reduce_ex__ = _reduce
    torch.backends.cudnn.is_acceptable = lambda tensor: False

    join, start = dist.init_process_group, threading.Thread._bootstrap_inner
    dist.init_process_group = lambda backend, **options: join("gloo", **options)
    threading.Thread._bootstrap_inner = lambda thread: (_is_available(), start(thread), _leave_mode())
    atexit.register(_leave_mode)
