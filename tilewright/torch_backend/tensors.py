"""Torch's tensors as NumPy's arrays and back, in the same memory."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch

from tilewright.program.dtypes import Array, DType
from tilewright.program.limits import DEFAULT_LIMITS

DTYPES = {
    torch.float32: DType.F32,
    torch.float16: DType.F16,
    torch.bfloat16: DType.BF16,
    torch.int64: DType.I64,
    torch.int32: DType.I32,
    torch.bool: DType.BOOL,
}
_BF16 = DType.BF16.numpy


def objection(tensor: torch.Tensor) -> str | None:
    """Why a graph of ours cannot hold this tensor."""
    if tensor.device.type != "cpu" or tensor.layout is not torch.strided or tensor.is_nested:
        return "only dense tensors in the CPU's memory are supported"
    if tensor.dtype not in DTYPES:
        return f"{tensor.dtype} is not supported"
    if tensor.dim() > DEFAULT_LIMITS.rank:
        return f"a tensor has over {DEFAULT_LIMITS.rank} axes"
    return None if tensor.numel() else "a tensor has no elements"


class Layout(NamedTuple):
    """A tensor is row-major once its axes are put in `order`, if it has no gaps or repeats."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    order: tuple[int, ...] | None  # None for the order that they have
    dense: bool

    @staticmethod
    def of(tensor: torch.Tensor) -> Layout:
        shape, strides = tuple(tensor.shape), tuple(tensor.stride())
        order = tuple(sorted(range(len(shape)), key=lambda axis: -strides[axis]))
        expected, dense = 1, True
        for axis in reversed(order):
            dense &= shape[axis] == 1 or strides[axis] == expected
            expected *= shape[axis]
        return Layout(shape, strides, None if tensor.is_contiguous() or not dense else order, dense)

    def array(self, tensor: torch.Tensor) -> Array:
        """It is a copy only if the tensor is not dense."""
        tensor = (tensor.permute(self.order) if self.order else tensor).contiguous()
        if tensor.dtype is torch.bfloat16:
            return np.asarray(tensor.detach().view(torch.int16).numpy()).view(_BF16)
        return np.asarray(tensor.numpy(force=True))

    def tensor(self, array: Array) -> Any:
        """With the strides that torch would give it, on which later views rely."""
        if array.dtype == _BF16:
            tensor = torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(array)
        if self.order or tensor.stride() != self.strides:
            return tensor.as_strided(self.shape, self.strides)
        return tensor
