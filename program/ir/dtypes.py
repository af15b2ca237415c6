"""How tensors are stored, and which dtype an operation on two of them has."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import StrEnum
from functools import cache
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
    signed: bool = True
    infinities: bool = True  # without them, the top exponent has numbers, and one NaN


def _small(name: str, bits: int, signed: bool = True) -> Format:
    def low_bits(values: Array) -> Array:
        lowest = -signed << (bits - 1)
        return np.asarray((np.asarray(values).astype(np.int64) - lowest) % 2**bits + lowest)

    whole = bits == 8
    return Format(name, "int", bits, 0, (), whole, whole, low_bits, signed)


def _float8(name: str, fraction_bits: int, in_torch: bool = True, **more: bool) -> Format:
    return Format(name, "float", 8, fraction_bits, (), in_torch, False, None, **more)


def _upper_half(values: Array) -> Array:
    """The upper half of each float32, rounded to nearest with ties to even."""
    singles = np.asarray(values, np.float32)
    bits = singles.view(np.uint32)
    rounded = np.asarray((bits + ((bits >> 16) & 1) + 0x7FFF) & 0xFFFF0000, np.uint32)
    return np.where(np.isnan(singles), singles, rounded.view(np.float32))


class DType(StrEnum):
    """`INT` and `REAL` are exact numbers that are not stored yet: like Python's numbers in NumPy,
    they take the dtype of what they are combined with. Only the host has `F64`."""

    BOOL = "bool", Format("bool", "bool", 8, aliases=("bool_", "boolean"), signed=False)
    INT = "int", Format("int64", "int", 64)
    I4 = "i4", _small("int4", 4)
    U4 = "u4", _small("uint4", 4, signed=False)
    I8 = "i8", _small("int8", 8)
    U8 = "u8", _small("uint8", 8, signed=False)
    I32 = "i32", Format("int32", "int", 32)
    I64 = "i64", Format("int64", "int", 64)
    REAL = "real", Format("float32", "float", 32, 23)
    F8E4M3 = "f8e4m3", _float8("float8_e4m3", 3, in_torch=False)  # Trainium's, up to 240
    F8E4M3FN = "f8e4m3fn", _float8("float8_e4m3fn", 3, infinities=False)  # ONNX's, up to 448
    F8E5M2 = "f8e5m2", _float8("float8_e5m2", 2)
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
        self.numpy_name, self.bits = self.record.numpy_name, self.record.bits
        self.bytes = -(-self.bits // 8)  # in a NumPy array; a kernel has four-bit values packed
        self.is_float = self.record.kind == "float"
        self.is_narrow_float = self.is_float and self.bits < 32
        self.is_packed = self.bits < 8
        self.has_arithmetic = not (self.is_packed or (self.is_float and self.bits == 8))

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
        if self.record.infinities:
            return (2 - self.epsilon) * (2 / self.smallest)
        return (2 - 2 * self.epsilon) * (4 / self.smallest)

    @property
    def smallest(self) -> float:
        """The smallest normal value of a float dtype."""
        exponent_bits = self.bits - 1 - self.record.fraction_bits
        return math.ldexp(1, 2 - 2 ** (exponent_bits - 1))

    @property
    def epsilon(self) -> float:
        """The gap between 1 and the next value of a float dtype."""
        return 2.0**-self.record.fraction_bits

    @property
    def integers(self) -> range:
        """Those that it holds, without a gap."""
        if self.is_float:
            most = int(min(2 ** (self.record.fraction_bits + 1), self.largest))
            return range(-most, most + 1)
        count = 2 if self is DType.BOOL else 2**self.bits
        return range(-count // 2, count // 2) if self.record.signed else range(count)

    @cache
    def holds(self, other: DType) -> bool:
        """Whether storing a value of dtype `other` in this one is no narrowing. An integer may
        round to float32, as in any other step."""
        if self is other or other is DType.BOOL:
            return True
        if not self.is_stored:
            return self.is_float and not other.is_float
        if other.is_float:
            if not (self.is_float and other.is_stored):
                return self.is_float and self.has_arithmetic
            finer = self.epsilon <= other.epsilon and self.smallest <= other.smallest
            keeps_infinity = self.record.infinities or not other.record.infinities
            return finer and keeps_infinity and self.largest >= other.largest
        if self.is_float and not self.is_narrow_float:
            return True
        if not other.is_stored:
            return self.record.kind == "int"
        return other.integers[0] in self.integers and other.integers[-1] in self.integers

    def round(self, values: Array) -> Array:
        """The values as this dtype stores them, in the NumPy dtype that they came in."""
        rounding = self.record.rounding
        with np.errstate(all="ignore"):
            stored = rounding(values) if rounding else values.astype(self.numpy, copy=False)
            return stored.astype(values.dtype, copy=False)


# Those of arguments, and of a target's buffers.
STORAGE_DTYPES: list[DType] = [d for d in DType if d.is_stored and d is not DType.F64]
STORAGE_FLOATS: list[DType] = [d for d in STORAGE_DTYPES if d.is_float and d.has_arithmetic]
BY_NUMPY_NAME: dict[str, DType] = {d.numpy_name: d for d in STORAGE_DTYPES}
# Those that NumPy has only through `ml_dtypes`.
EXTENSIONS: dict[str, DType] = {d.numpy_name: d for d in DType if not d.record.in_numpy}


@cache
def promote(*dtypes: DType) -> DType:
    """Floats decide if there are any. Where none of them holds the rest, they meet in the first
    dtype that does, which for floats is at least float32."""
    deciding = [dtype for dtype in dtypes if dtype.is_float] or dtypes
    deciding = [d for d in deciding if d is not DType.REAL] or deciding
    wider = (DType.F32,) if deciding[0].is_float else (DType.I8, DType.I32)
    candidates: list[DType] = [*deciding, *wider]
    return next(d for d in candidates if all(map(d.holds, deciding)))


def packed(array: Array) -> Array:
    """Four-bit values as a kernel has them: two to a byte, row-major, the first in the low half."""
    values = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    pairs = values[::2] & 15
    pairs[: values.size // 2] |= values[1::2] << 4
    return np.asarray(pairs)


def unpacked(pairs: Array, dtype: DType, shape: tuple[int, ...]) -> Array:
    values = np.stack([pairs & 15, pairs >> 4], axis=-1).reshape(-1)
    return values[: math.prod(shape)].view(dtype.numpy).reshape(shape)


def compact(array: Array) -> Array:
    """The array with length 1 along each axis that it is broadcast over."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
