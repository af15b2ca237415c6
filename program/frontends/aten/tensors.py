"""Torch's tensors as NumPy's arrays, in the same memory."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch

from tilewright.program.frontends.aten.symbols import shape_of, size_of
from tilewright.program.ir.dtypes import STORAGE_DTYPES, Array
from tilewright.program.ir.sizes import usual
from tilewright.program.limits import DEFAULT_LIMITS

DTYPES = {getattr(torch, d.numpy_name): d for d in STORAGE_DTYPES if d.record.in_torch}
_NUMPY = {theirs: ours.numpy for theirs, ours in DTYPES.items()}
_empty_strided = torch._C._dynamo.guards._empty_strided_cpu  # Inductor's: it skips the dispatcher


def objection(tensor: torch.Tensor) -> str | None:
    """Why a graph of ours cannot hold this tensor."""
    elsewhere = tensor.device.type not in ("cpu", "cuda")
    if elsewhere or tensor.layout is not torch.strided or tensor.is_nested:
        return "only dense tensors in the CPU's memory or a GPU's are supported"
    if tensor.dtype not in DTYPES:
        return f"{tensor.dtype} is not supported"
    if tensor.dim() > DEFAULT_LIMITS.rank:
        return f"a tensor has over {DEFAULT_LIMITS.rank} axes"
    return None if all(shape_of(tensor)) else "a tensor has no elements"


class Layout(NamedTuple):
    """A tensor is row-major once its axes are put in `order`, if it has no gaps or repeats."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    order: tuple[int, ...] | None  # None for the order that they have
    dense: bool
    dtype: torch.dtype

    @staticmethod
    def of(tensor: torch.Tensor) -> Layout:
        shape, strides = shape_of(tensor), tuple(map(size_of, tensor.stride()))
        order = tuple(sorted(range(len(shape)), key=lambda axis: -usual(strides[axis])))
        expected, dense = 1, True
        for axis in reversed(order):
            dense &= shape[axis] == 1 or strides[axis] == expected
            expected *= shape[axis]
        long = [axis for axis in order if shape[axis] != 1]
        in_order = long == sorted(long) or not dense
        return Layout(shape, strides, None if in_order else order, dense, tensor.dtype)

    def stored(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor.permute(self.order) if self.order else tensor

    def array(self, tensor: torch.Tensor) -> Array:
        """It is a copy only if the tensor is not dense, or is on a GPU. It is valid until torch
        moves the storage, as `resize_` and `share_memory_` do."""
        stored = self.stored(tensor).cpu().resolve_neg().contiguous()
        return np.asarray(_Memory(stored.detach())).view(_NUMPY[tensor.dtype])

    def start(self, tensor: torch.Tensor) -> int:
        """The tensor's address if a kernel can read it where it is, and otherwise 0."""
        shape, strides, _, dense, dtype = self
        fits = tensor.dtype is dtype and tensor.shape == shape and tensor.stride() == strides
        start: int = tensor.data_ptr()
        plain = tensor.is_cpu and not tensor.is_neg() and not start % dtype.itemsize
        return start if dense and fits and plain else 0

    def copy(self, tensor: torch.Tensor) -> torch.Tensor:
        """Its elements as a kernel expects them, whatever its own strides and dtype."""
        if tensor.shape != self.shape:
            raise ValueError(f"a tensor has shape {list(tensor.shape)}, not {list(self.shape)}")
        if self.dense:
            return self.empty().copy_(tensor)
        return torch.empty(self.shape, dtype=self.dtype, device="cpu").copy_(tensor)

    def empty(self) -> torch.Tensor:
        """With the strides that torch would give it, on which later views rely. Torch allocates
        it, since it cannot resize memory that is NumPy's."""
        return _empty_strided(self.shape, self.strides, self.dtype)


class _Memory:
    """Shows NumPy a contiguous tensor. `Tensor.numpy` would forbid resizing it ever after."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._owner = tensor
        self.__array_interface__ = {
            "version": 3,
            "shape": tuple(tensor.shape),
            "typestr": f"=u{tensor.element_size()}",
            "data": (tensor.data_ptr(), False),
        }
