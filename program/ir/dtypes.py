"""How tensors are stored, and which dtype an operation on two of them has."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import StrEnum
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Format(NamedTuple):
    """All that is known of a dtype. ONNX's dtypes are matched by `numpy_name` too."""

    numpy_name: str
    kind: Literal["bool", "int", "float"]
    bits: int
    fraction_bits: int = 0
    aliases: tuple[str, ...] = ()  # other names that an annotation may use
    in_torch: bool = True  # whether the torch backend takes it, under `numpy_name`
    in_numpy: bool = True  # or else it is `ml_dtypes` that gives NumPy the name
    rounding: Callable[[Array], Array] | None = None  # in place of NumPy's conversion


def _upper_half(values: Array) -> Array:
    """The upper half of each float32, rounded to nearest with ties to even."""
    singles = np.asarray(values, np.float32)
    bits = singles.view(np.uint32)
    rounded = np.asarray((bits + ((bits >> 16) & 1) + 0x7FFF) & 0xFFFF0000, np.uint32)
    return np.where(np.isnan(singles), singles, rounded.view(np.float32))


class DType(StrEnum):
    """In order of promotion. `INT` and `REAL` are exact numbers that are not stored yet:
    like Python's numbers in NumPy, they take the dtype of what they are combined with. Only the
    host has `F64`."""

    BOOL = "bool", Format("bool", "bool", 8, aliases=("bool_", "boolean"))
    INT = "int", Format("int64", "int", 64)
    I8 = "i8", Format("int8", "int", 8, in_torch=False)
    I32 = "i32", Format("int32", "int", 32)
    I64 = "i64", Format("int64", "int", 64)
    REAL = "real", Format("float32", "float", 32, 23)
    F16 = "f16", Format("float16", "float", 16, 10, aliases=("fp16", "half"))
    BF16 = "bf16", Format("bfloat16", "float", 16, 7, in_numpy=False, rounding=_upper_half)
    F32 = "f32", Format("float32", "float", 32, 23, aliases=("fp32", "single"))
    F64 = "f64", Format("float64", "float", 64, 52)

    def __new__(cls, value: str, *_: Format) -> DType:
        member = str.__new__(cls, value)
        member._value_ = value
        return member

    def __init__(self, value: str, *record: Format) -> None:
        (self.record,) = record
        self.numpy_name, self.bytes = self.record.numpy_name, self.record.bits // 8
        self.is_float = self.record.kind == "float"
        self.is_narrow_float = self.is_float and self.record.bits < 32

    @property
    def numpy(self) -> np.dtype[Any]:
        if not self.record.in_numpy:
            import ml_dtypes  # noqa: F401  (too slow to load always)

        return np.dtype(self.numpy_name)

    @property
    def is_stored(self) -> bool:
        return self not in (DType.INT, DType.REAL)

    @property
    def largest(self) -> float:
        """The largest finite value of a float dtype."""
        return (2 - self.epsilon) * (2 / self.smallest)

    @property
    def smallest(self) -> float:
        """The smallest normal value of a float dtype."""
        exponent_bits = self.record.bits - 1 - self.record.fraction_bits
        return math.ldexp(1, 2 - 2 ** (exponent_bits - 1))

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next value of a float dtype."""
        return 2.0**-self.record.fraction_bits

    def holds(self, other: DType) -> bool:
        """Whether storing a value of dtype `other` in this one is no narrowing."""
        if self.is_narrow_float and not other.is_float and other.bytes >= self.bytes:
            return False
        return promote(self, other) is self

    def round(self, values: Array) -> Array:
        """The values as this dtype stores them, in the NumPy dtype that they came in."""
        rounding = self.record.rounding
        with np.errstate(all="ignore"):
            stored = rounding(values) if rounding else values.astype(self.numpy, copy=False)
            return stored.astype(values.dtype, copy=False)


_RANK = {dtype: rank for rank, dtype in enumerate(DType)}

# Those of arguments, and of a target's buffers.
STORAGE_DTYPES: list[DType] = [d for d in DType if d.is_stored and d is not DType.F64]
STORAGE_FLOATS: list[DType] = [d for d in STORAGE_DTYPES if d.is_float]
BY_NUMPY_NAME: dict[str, DType] = {d.numpy_name: d for d in STORAGE_DTYPES}
# Those that NumPy has only through `ml_dtypes`.
EXTENSIONS: dict[str, DType] = {d.numpy_name: d for d in DType if not d.record.in_numpy}


def promote(*dtypes: DType) -> DType:
    """Two different narrow floats meet in float32."""
    widest = max(dtypes, key=_RANK.__getitem__)
    mixed = widest.is_narrow_float and any(d.is_narrow_float and d is not widest for d in dtypes)
    return DType.F32 if mixed else widest


def compact(array: Array) -> Array:
    """The array with length 1 along each axis that it is broadcast over."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
