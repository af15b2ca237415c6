"""How tensors are stored, and which dtype an operation on two of them has."""

from __future__ import annotations

from enum import StrEnum
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
_finfo: Any = ml_dtypes.finfo


class DType(StrEnum):
    """In order of promotion. `INT` and `REAL` are exact numbers that are not stored yet:
    like Python's numbers in NumPy, they take the dtype of what they are combined with."""

    BOOL = "bool"
    INT = "int"
    I8 = "i8"
    I32 = "i32"
    I64 = "i64"
    REAL = "real"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"

    @property
    def numpy(self) -> np.dtype[Any]:
        return _NUMPY[self]

    @property
    def bytes(self) -> int:
        return self.numpy.itemsize

    @property
    def is_float(self) -> bool:
        return self in (DType.REAL, DType.F16, DType.BF16, DType.F32)

    @property
    def is_stored(self) -> bool:
        return self not in (DType.INT, DType.REAL)

    @property
    def largest(self) -> float:
        """The largest finite value of a float dtype."""
        return float(_finfo(self.numpy).max)

    @property
    def smallest(self) -> float:
        """The smallest normal value of a float dtype."""
        return float(_finfo(self.numpy).tiny)

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next value of a float dtype."""
        return float(_finfo(self.numpy).eps)

    def holds(self, other: DType) -> bool:
        """Whether storing a value of dtype `other` in this one is no narrowing."""
        if self in (DType.F16, DType.BF16) and other in (DType.INT, DType.I32, DType.I64):
            return False
        return promote(self, other) is self

    def round(self, values: Array) -> Array:
        """The values as this dtype stores them, in the NumPy dtype that they came in."""
        with np.errstate(all="ignore"):
            return values.astype(self.numpy, copy=False).astype(values.dtype, copy=False)


_NUMPY: dict[DType, np.dtype[Any]] = {
    DType.BOOL: np.dtype(np.bool_),
    DType.INT: np.dtype(np.int64),
    DType.I8: np.dtype(np.int8),
    DType.I32: np.dtype(np.int32),
    DType.I64: np.dtype(np.int64),
    DType.REAL: np.dtype(np.float32),
    DType.F16: np.dtype(np.float16),
    DType.BF16: np.dtype(ml_dtypes.bfloat16),
    DType.F32: np.dtype(np.float32),
}
_RANK = {dtype: rank for rank, dtype in enumerate(DType)}


def promote(*dtypes: DType) -> DType:
    if DType.F16 in dtypes and DType.BF16 in dtypes:
        return DType.F32
    return max(dtypes, key=_RANK.__getitem__)
