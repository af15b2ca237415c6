"""Memory for kernels: aligned arrays, and their addresses."""

from __future__ import annotations

import ctypes
import math
from typing import Any

import numpy as np

from tilewright.program.dtypes import Array

ALIGNMENT = 64


def aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An empty array. It comes from NumPy's allocator, which asks for huge pages."""
    raw = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw, -address(raw) % ALIGNMENT)


def _field(array: Array) -> int:
    """What `PyArray_DATA` reads: the first field after the header, as NumPy's ABI fixes."""
    return ctypes.c_size_t.from_address(id(array) + object.__basicsize__).value


def _attribute(array: Array) -> int:
    return int(array.ctypes.data)


_probe = np.empty(1)
# The attribute takes a microsecond, which counts for a small kernel with many arguments.
address = _field if _field(_probe) == _attribute(_probe) else _attribute
