"""How tensors are stored, and which dtype an operation on two of them has."""

from __future__ import annotations

from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class DType(StrEnum):
    """In order of promotion. `INT` and `REAL` are exact numbers that are not stored yet:
    like Python's numbers in NumPy, they take the dtype of what they are combined with. Only the
    host has `F64`."""

    BOOL = "bool"
    INT = "int"
    I8 = "i8"
    I32 = "i32"
    I64 = "i64"
    REAL = "real"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"

    @property
    def numpy(self) -> np.dtype[Any]:
        if self is DType.BF16:
            import ml_dtypes  # noqa: F401  (gives NumPy the name, and is too slow to load always)

        return np.dtype(self.numpy_name)

    @property
    def numpy_name(self) -> str:
        return _NUMPY[self]

    @cached_property
    def bytes(self) -> int:
        return 2 if self is DType.BF16 else self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self in (DType.REAL, DType.F16, DType.BF16, DType.F32, DType.F64)

    @property
    def is_stored(self) -> bool:
        return self not in (DType.INT, DType.REAL)

    @property
    def largest(self) -> float:
        """The largest finite value of a float dtype."""
        return (2 - self.epsilon) * 2.0 ** _FLOATS[self].top_exponent

    @property
    def smallest(self) -> float:
        """The smallest normal value of a float dtype."""
        return 2.0 ** (1 - _FLOATS[self].top_exponent)

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next value of a float dtype."""
        return 2.0 ** -_FLOATS[self].fraction_bits

    def holds(self, other: DType) -> bool:
        """Whether storing a value of dtype `other` in this one is no narrowing."""
        if self in (DType.F16, DType.BF16) and other in (DType.INT, DType.I32, DType.I64):
            return False
        return promote(self, other) is self

    def round(self, values: Array) -> Array:
        """The values as this dtype stores them, in the NumPy dtype that they came in."""
        with np.errstate(all="ignore"):
            stored = _bf16(values) if self is DType.BF16 else values.astype(self.numpy, copy=False)
            return stored.astype(values.dtype, copy=False)


def _bf16(values: Array) -> Array:
    """The upper half of each float32, rounded to nearest with ties to even."""
    singles = np.asarray(values, np.float32)
    bits = singles.view(np.uint32)
    rounded = np.asarray((bits + ((bits >> 16) & 1) + 0x7FFF) & 0xFFFF0000, np.uint32)
    return np.where(np.isnan(singles), singles, rounded.view(np.float32))


class _Format(NamedTuple):
    fraction_bits: int
    top_exponent: int


_FLOATS = {
    DType.REAL: _Format(23, 127),
    DType.F16: _Format(10, 15),
    DType.BF16: _Format(7, 127),
    DType.F32: _Format(23, 127),
    DType.F64: _Format(52, 1023),
}
_NUMPY = {
    DType.BOOL: "bool",
    DType.INT: "int64",
    DType.I8: "int8",
    DType.I32: "int32",
    DType.I64: "int64",
    DType.REAL: "float32",
    DType.F16: "float16",
    DType.BF16: "bfloat16",
    DType.F32: "float32",
    DType.F64: "float64",
}
_RANK = {dtype: rank for rank, dtype in enumerate(DType)}

# Those of arguments, and of a target's buffers.
STORAGE_DTYPES: list[DType] = [d for d in DType if d.is_stored and d is not DType.F64]


def promote(*dtypes: DType) -> DType:
    if DType.F16 in dtypes and DType.BF16 in dtypes:
        dtypes = (*dtypes, DType.F32)
    return max(dtypes, key=_RANK.__getitem__)


def compact(array: Array) -> Array:
    """The array with length 1 along each axis that it is broadcast over."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
