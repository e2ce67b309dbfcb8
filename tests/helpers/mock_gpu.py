"""A mock of a GPU that computes on the CPU, and counts each time that the host would wait for a real one."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cuda")

_READS = {"item", "tolist", "__bool__", "__int__", "__float__", "__index__"}
_SIZED_BY_DATA = {"nonzero", "argwhere", "masked_select", "unique", "bincount"}


def _on_gpu(value):
    return getattr(value, "mock_place", None) == "gpu"


def _is_gpu(value):
    return _on_gpu(value) or (isinstance(value, torch.device) and value.type == "cuda")


def _mark(result, place):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            tensor.mock_place = place
    return result


class MockGpu(TorchFunctionMode):
    """Inside this context, `model` and whatever is computed from it or sent to "cuda" claims to be on a GPU.

    `waits` counts by cause: reads, results whose size depends on data, and copies from memory that is not pinned. As on
    a GPU, mixing host and device tensors is an error. A dispatch mode would not do: on a CPU it sees neither `numpy`
    and `tolist` nor a copy that has nothing to move.
    """

    def __init__(self, model):
        super().__init__()
        self.waits = Counter()
        self._weights = _mark(list(model.parameters()), "gpu")

    def __exit__(self, *error):
        _mark(self._weights, "host")
        return super().__exit__(*error)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), func.__name__
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if name == "__get__" and _on_gpu(args[0]):
            claims = {"device": GPU, "is_cpu": False, "is_cuda": True}
            if func.__self__.__name__ in claims:
                return claims[func.__self__.__name__]
        if name == "pin_memory":
            return _mark(args[0].clone(), "pinned")
        if name == "cpu" and _on_gpu(args[0]):
            self.waits["read"] += 1
            return args[0].clone()
        if name == "to" and any(map(_is_gpu, args[1:])):
            is_queued = getattr(args[0], "mock_place", None) == "pinned" and kwargs.get("non_blocking")
            self.waits["copy"] += not (_on_gpu(args[0]) or is_queued)
            rest = [torch.device("cpu") if isinstance(one, torch.device) else one for one in args[1:]]
            return _mark(func(args[0] if _on_gpu(args[0]) else args[0].clone(), *rest), "gpu")
        if _is_gpu(kwargs.get("device")):
            self.waits["copy"] += name in ("tensor", "as_tensor")
            return _mark(func(*args, **kwargs | {"device": "cpu"}), "gpu")
        if not any(map(_on_gpu, tensors)):
            return func(*args, **kwargs)

        if name in ("__getitem__", "__setitem__"):
            assert _on_gpu(args[0]), "a host tensor is indexed by a device tensor"
            self._count_indexing(*args[1:])
        else:
            assert name not in ("numpy", "__array__"), "a device tensor is no array"
            assert all(_on_gpu(tensor) or not tensor.ndim for tensor in tensors), f"{name} mixes devices"
        self.waits["read"] += name in _READS
        self.waits["size"] += name in _SIZED_BY_DATA or (name == "where" and len(args) == 1)
        self.waits["size"] += name == "repeat_interleave" and "output_size" not in kwargs and _on_gpu(args[:2][-1])
        return _mark(func(*args, **kwargs), "gpu")

    def _count_indexing(self, index, *value):
        parts = index if isinstance(index, tuple) else [index]
        arrays = [part for part in parts if isinstance(part, Tensor | np.ndarray | list)]
        self.waits["copy"] += sum(not _on_gpu(part) for part in arrays)
        self.waits["size"] += sum(_on_gpu(part) and part.dtype == torch.bool for part in arrays)
        self.waits["copy"] += bool(value) and not _on_gpu(value[0]) and bool(arrays or isinstance(value[0], Tensor))
