"""What a name in an ONNX graph stands for while it is read: an array, a graph node or a list."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import onnx

from tilewright.program.builders import movement
from tilewright.program.builders.movement import Run, as_run
from tilewright.program.interpreter.terms import grid
from tilewright.program.ir.dtypes import STORAGE_DTYPES, Array, DType, compact
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Shape
from tilewright.program.ir.ranges import dims_in
from tilewright.program.ir.sizes import Size

NumpyType: TypeAlias = np.dtype[Any]
# Folding may make an array of this many elements, or of as many as its operands hold.
FREELY_FOLDED = 2**16
_CARRIERS = {dtype.numpy: dtype for dtype in STORAGE_DTYPES}
_CARRIERS |= {np.dtype(narrow): DType.I32 for narrow in (np.int16, np.uint16)}


class Declined(Exception):
    """One way of reading a node does not apply. The message says what is lacking."""


@dataclass(frozen=True, eq=False)
class Known:
    """A value that no input affects. A `learned` one is a weight whatever it happens to hold.

    If it `has_sizes`, its array holds Python integers and run-time sizes, and stands for int64."""

    array: Array
    learned: bool = False

    def __post_init__(self) -> None:
        array = np.asarray(self.array)
        if array.dtype == object and all(type(n) is int for n in compact(array).flat):
            array = array.astype(np.int64)
        object.__setattr__(self, "array", array)

    @property
    def has_sizes(self) -> bool:
        return self.array.dtype == object and any(type(n) is Size for n in compact(self.array).flat)

    @property
    def shape(self) -> Shape:
        return self.array.shape

    @property
    def dtype(self) -> NumpyType:
        return np.dtype(np.int64) if self.has_sizes else self.array.dtype


@dataclass(frozen=True)
class Tensor:
    """A node, with the dtype that ONNX gives it."""

    node: Node
    dtype: NumpyType

    @property
    def shape(self) -> Shape:
        return self.node.shape


Dense: TypeAlias = Known | Tensor
Value: TypeAlias = Known | Tensor | tuple[Dense, ...]


def numpy_type(code: int) -> NumpyType:
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise Declined(f"dtype number {code} is not known") from None


def carrier(dtype: NumpyType) -> DType:
    """The graph's dtype that holds every value of an ONNX one."""
    if dtype not in _CARRIERS:
        raise Declined(f"dtype {'string' if dtype.kind in 'OSU' else dtype.name} is not supported")
    return _CARRIERS[dtype]


def is_float(dtype: NumpyType) -> bool:
    return "float" in dtype.name


def affordable(size: int, operands: Sequence[Known]) -> bool:
    if type(size) is Size:
        return False
    return size <= FREELY_FOLDED or size <= sum(compact(o.array).size for o in operands)


def affine(array: Array) -> tuple[int, list[int]] | None:
    """The start, and the step along each axis, of integers that are an affine map of positions."""
    small = compact(array).astype(np.int64)
    start = int(small.flat[0])
    steps = [
        int(small.take(1, axis).flat[0]) - start if n > 1 else 0
        for axis, n in enumerate(small.shape)
    ]
    if max(map(abs, [start, *steps])) > 2**40:
        return None
    expected = start + sum(at * step for at, step in zip(grid(small.shape), steps, strict=True))
    return (start, steps) if np.array_equal(small, expected) else None


def permuted(value: Dense, order: Sequence[int]) -> Dense:
    if isinstance(value, Known):
        return Known(value.array.transpose(order), value.learned)
    return Tensor(movement.permute(value.node, order), value.dtype)


def sliced(value: Dense, axis: int, positions: Run | range) -> Dense:
    """A known value must first be made a tensor if the positions follow a run-time size."""
    if not (run := as_run(positions)).length:
        return empty(movement.with_extent(value.shape, axis, 0), value.dtype)
    if isinstance(value, Tensor):
        return Tensor(movement.select(value.node, axis, run), value.dtype)
    stop = None if run.last + run.step < 0 else run.last + run.step
    return Known(
        value.array[(*[slice(None)] * axis, slice(run.start, stop, run.step))], value.learned
    )


def expanded(value: Dense, shape: Shape) -> Dense:
    """The same goes for this shape."""
    if not math.prod(shape):
        return empty(shape, value.dtype)
    if isinstance(value, Known):
        return Known(np.broadcast_to(value.array, shape), value.learned)
    return Tensor(movement.broadcast(value.node, shape), value.dtype)


def empty(shape: Shape, dtype: NumpyType) -> Known:
    if dims_in(shape):
        raise Declined("a tensor with no elements cannot have a run-time size")
    return Known(np.empty(shape, dtype))
