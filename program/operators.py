"""The closed set of operators. Each record says what one element of its result is, and holds
the shape rule and the fast NumPy evaluation that are tested against that."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple, Protocol

import numpy as np

from tilewright.program.dtypes import Array, DType, promote
from tilewright.program.errors import InputError
from tilewright.program.functions import FUNCTIONS, ROUNDINGS, SYMBOLS
from tilewright.program.index import ZERO, Index, flatten, total, unflatten
from tilewright.program.terms import (
    NOUGHT,
    Read,
    Symbol,
    Term,
    apply,
    case,
    fold,
    number,
    position,
    unused,
)

Shape = tuple[int, ...]
At = tuple[Index, ...]
REDUCTIONS = ("add", "maximum", "minimum")


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Operand(Protocol):
    """An operator's view of one operand while it spells out an element."""

    @property
    def type(self) -> TensorType: ...

    def __call__(self, index: At) -> Term: ...

    def extent(self, axis: int) -> Index:
        """The axis's length, which a proof may have made a symbol."""

    def binder(self, axis: int, taken: frozenset[str]) -> str:
        """A name, not one of `taken`, for a variable that runs along the axis."""


def _require(holds: bool, cause: str, remedy: str) -> None:
    if not holds:
        raise InputError("shape_mismatch", cause, remedy)


def _require_axes(axes: Sequence[int], operand: TensorType) -> None:
    rank = len(operand.shape)
    valid = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    _require(valid, f"{operand} has no axes {list(axes)}", f"Name each axis once, below {rank}.")


def _require_count(operands: Sequence[TensorType], count: int) -> None:
    cause = f"the operator takes {count} operands, not {len(operands)}"
    _require(len(operands) == count, cause, f"Give it {count}.")


def _free(index: Sequence[Index]) -> frozenset[str]:
    return frozenset().union(*(digit.free for digit in index))


def _replaced(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


class Operator(ABC):
    @abstractmethod
    def infer(self, *operands: TensorType) -> TensorType:
        """The result's type. Raises `InputError` if the operands do not fit."""

    @abstractmethod
    def element(self, index: At, *operands: Operand) -> Term: ...

    @abstractmethod
    def evaluate(self, *operands: Array) -> Array: ...

    def resized(self, shape: Shape) -> Operator:
        """The same operator for a result of another shape."""
        return self


@dataclass(frozen=True)
class Input(Operator):
    position: int
    type: TensorType

    def infer(self, *operands: TensorType) -> TensorType:
        _require_count(operands, 0)
        return self.type

    def element(self, index: At, *operands: Operand) -> Term:
        return Read(f"in{self.position}", index)

    def evaluate(self, *operands: Array) -> Array:
        raise TypeError("an input has the value that its caller gives it")

    def resized(self, shape: Shape) -> Operator:
        return Input(self.position, TensorType(self.type.dtype, shape))


@dataclass(frozen=True)
class Constant(Operator):
    """An exact scalar: a fraction, or the name of one of `SYMBOLS`."""

    value: Fraction | str
    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        _require_count(operands, 0)
        return TensorType(self.dtype, ())

    def element(self, index: At, *operands: Operand) -> Term:
        return Symbol(self.value) if isinstance(self.value, str) else number(self.value)

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(SYMBOLS[self.value] if isinstance(self.value, str) else float(self.value))


@dataclass(frozen=True)
class Iota(Operator):
    """0, 1, ..., extent - 1."""

    extent: int

    def infer(self, *operands: TensorType) -> TensorType:
        _require_count(operands, 0)
        return TensorType(DType.INT, (self.extent,))

    def element(self, index: At, *operands: Operand) -> Term:
        return position(index[0])

    def evaluate(self, *operands: Array) -> Array:
        return np.arange(self.extent, dtype=np.float64)

    def resized(self, shape: Shape) -> Operator:
        return Iota(shape[0])


@dataclass(frozen=True)
class Map(Operator):
    """One of `FUNCTIONS`, over operands of one shape."""

    function: str

    def infer(self, *operands: TensorType) -> TensorType:
        function = FUNCTIONS[self.function]
        _require_count(operands, function.arity)
        cause = f"cannot apply {self.function} to {' and '.join(map(str, operands))}"
        _require(len({o.shape for o in operands}) == 1, cause, "Broadcast them to one shape.")
        values = operands[1:] if self.function == "where" else operands
        return TensorType(function.dtype(*(o.dtype for o in values)), operands[0].shape)

    def element(self, index: At, *operands: Operand) -> Term:
        return FUNCTIONS[self.function](*(operand(index) for operand in operands))

    def evaluate(self, *operands: Array) -> Array:
        return FUNCTIONS[self.function].numpy(*operands)


@dataclass(frozen=True)
class Cast(Operator):
    dtype: DType

    def infer(self, *operands: TensorType) -> TensorType:
        _require_count(operands, 1)
        return TensorType(self.dtype, operands[0].shape)

    def element(self, index: At, *operands: Operand) -> Term:
        value = operands[0](index)
        if self.dtype.holds(operands[0].type.dtype):
            return value
        if self.dtype is DType.BOOL:
            return apply("not_equal", value, NOUGHT)
        return ROUNDINGS[self.dtype](value)

    def evaluate(self, *operands: Array) -> Array:
        return self.dtype.round(operands[0])


def _accumulated(function: str, dtype: DType) -> DType:
    _require(function in REDUCTIONS, f"cannot reduce with {function}", f"Use one of {REDUCTIONS}.")
    return DType.INT if function == "add" and dtype is DType.BOOL else dtype


@dataclass(frozen=True)
class Reduce(Operator):
    """One of `REDUCTIONS` along some axes, which the result does not have."""

    function: str
    axes: tuple[int, ...]

    def infer(self, *operands: TensorType) -> TensorType:
        _require_count(operands, 1)
        _require_axes(self.axes, operands[0])
        shape = tuple(n for axis, n in enumerate(operands[0].shape) if axis not in self.axes)
        return TensorType(_accumulated(self.function, operands[0].dtype), shape)

    def element(self, index: At, *operands: Operand) -> Term:
        operand, inner = operands[0], list(index)
        binders = {}
        for axis in sorted(self.axes):
            binders[axis] = operand.binder(axis, _free(inner))
            inner.insert(axis, Index.of(binders[axis]))
        term = operand(tuple(inner))
        for axis, binder in reversed(binders.items()):
            term = fold(self.function, binder, ZERO, operand.extent(axis), term)
        return term

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(getattr(np, self.function).reduce(operands[0], axis=self.axes))


@dataclass(frozen=True)
class Contract(Operator):
    """An einsum of two operands: the product, summed over the labels that `result` lacks."""

    left: tuple[int, ...]
    right: tuple[int, ...]
    result: tuple[int, ...]

    def extents(self, left: TensorType, right: TensorType) -> dict[int, int]:
        """The length of the axis that each label names."""
        problem = f"cannot multiply {left} by {right}"
        ranks = (len(self.left), len(self.right)) == (len(left.shape), len(right.shape))
        _require(ranks, f"{problem}: the labels do not match the ranks", "Label every axis.")
        found: dict[int, int] = {}
        for label, extent in zip(self.left + self.right, left.shape + right.shape, strict=True):
            same = found.setdefault(label, extent) == extent
            remedy = "Give the axes that are multiplied together the same length."
            _require(same, f"{problem}: {found[label]} != {extent}", remedy)
        return found

    def infer(self, *operands: TensorType) -> TensorType:
        _require_count(operands, 2)
        extents = self.extents(*operands)
        valid = len(set(self.result)) == len(self.result) and set(self.result) <= set(extents)
        _require(valid, "the result's labels are repeated or new", "Use each operand label once.")
        dtype = _accumulated("add", promote(*(operand.dtype for operand in operands)))
        return TensorType(dtype, tuple(extents[label] for label in self.result))

    def element(self, index: At, *operands: Operand) -> Term:
        at = dict(zip(self.result, index, strict=True))
        summed = []
        for operand, labels in zip(operands, (self.left, self.right), strict=True):
            for axis, label in enumerate(labels):
                if label not in at:
                    binder = operand.binder(axis, _free(list(at.values())))
                    at[label] = Index.of(binder)
                    summed.append((binder, operand.extent(axis)))
        left = operands[0](tuple(at[label] for label in self.left))
        term = left * operands[1](tuple(at[label] for label in self.right))
        for binder, extent in reversed(summed):
            term = fold("add", binder, ZERO, extent, term)
        return term

    def evaluate(self, *operands: Array) -> Array:
        left, right = operands
        labels = list(self.left), list(self.right), list(self.result)
        return np.asarray(np.einsum(left, labels[0], right, labels[1], labels[2], optimize=True))


@dataclass(frozen=True)
class Scan(Operator):
    """The running value of one of `REDUCTIONS` along an axis, each element's own included."""

    function: str
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        _require_count(operands, 1)
        _require_axes([self.axis], operands[0])
        return TensorType(_accumulated(self.function, operands[0].dtype), operands[0].shape)

    def element(self, index: At, *operands: Operand) -> Term:
        binder = operands[0].binder(self.axis, _free(index))
        body = operands[0](_replaced(index, self.axis, Index.of(binder)))
        return fold(self.function, binder, ZERO, index[self.axis] + 1, body)

    def evaluate(self, *operands: Array) -> Array:
        return np.asarray(getattr(np, self.function).accumulate(operands[0], axis=self.axis))


@dataclass(frozen=True)
class View(Operator):
    """Any affine rearrangement: a permutation, broadcast, slice, flip, diagonal or window.

    Element `i` is the operand's element `starts[d] + sum(steps[d][a] * i[a])` along each axis `d`.
    """

    shape: Shape
    starts: tuple[int, ...]
    steps: tuple[tuple[int, ...], ...]

    def infer(self, *operands: TensorType) -> TensorType:
        _require_count(operands, 1)
        operand = operands[0]
        fits = len(self.starts) == len(self.steps) == len(operand.shape)
        fits = fits and all(len(row) == len(self.shape) for row in self.steps)
        _require(
            fits, f"the view's ranks do not fit {operand}", "Give each axis a start and steps."
        )
        for start, row, extent in zip(self.starts, self.steps, operand.shape, strict=True):
            reach = [step * (n - 1) for step, n in zip(row, self.shape, strict=True)]
            low, high = (start + sum(pick(r, 0) for r in reach) for pick in (min, max))
            cause = f"the view reads positions {low} to {high} of an axis of {extent}"
            _require(0 <= low <= high < extent, cause, f"Keep it inside {operand}.")
        return TensorType(operand.dtype, self.shape)

    def source(self, index: At) -> At:
        return tuple(
            total(digit * step for digit, step in zip(index, row, strict=True)) + start
            for start, row in zip(self.starts, self.steps, strict=True)
        )

    def element(self, index: At, *operands: Operand) -> Term:
        return operands[0](self.source(index))

    def evaluate(self, *operands: Array) -> Array:
        array = operands[0]
        from_starts: Any = *(slice(start, None) for start in self.starts), ...
        corner = array[from_starts]
        strides = [
            sum(row[axis] * stride for row, stride in zip(self.steps, array.strides, strict=True))
            for axis in range(len(self.shape))
        ]
        return np.lib.stride_tricks.as_strided(corner, self.shape, strides, writeable=False)

    def resized(self, shape: Shape) -> Operator:
        return View(shape, self.starts, self.steps)


@dataclass(frozen=True)
class Reshape(Operator):
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        _require_count(operands, 1)
        size = math.prod(self.shape)
        cause = f"cannot reshape {operands[0]} to {list(self.shape)}: {operands[0].size} != {size}"
        _require(size == operands[0].size, cause, "Keep the number of elements.")
        return TensorType(operands[0].dtype, self.shape)

    def groups(self, source: Shape) -> Iterator[tuple[slice, slice]]:
        """The shortest runs of source axes and of result axes that hold the same elements."""
        first = second = old = new = 0
        while old < len(source) or new < len(self.shape):
            old, new = min(old + 1, len(source)), min(new + 1, len(self.shape))
            while (gap := math.prod(source[:old]) - math.prod(self.shape[:new])) != 0:
                old, new = (old + 1, new) if gap < 0 else (old, new + 1)
            yield slice(first, old), slice(second, new)
            first, second = old, new

    def element(self, index: At, *operands: Operand) -> Term:
        source = operands[0].type.shape
        digits: list[Index] = []
        for old, new in self.groups(source):
            digits += unflatten(flatten(index[new], self.shape[new]), source[old])
        return operands[0](tuple(digits))

    def evaluate(self, *operands: Array) -> Array:
        return operands[0].reshape(self.shape)

    def resized(self, shape: Shape) -> Operator:
        return Reshape(shape)


@dataclass(frozen=True)
class Pad(Operator):
    """Surround the first operand with the second, a scalar: `(before, after)` for each axis."""

    widths: tuple[tuple[int, int], ...]

    def infer(self, *operands: TensorType) -> TensorType:
        _require_count(operands, 2)
        operand, fill = operands
        valid = len(self.widths) == len(operand.shape) and not fill.shape
        valid = valid and all(width >= 0 for pair in self.widths for width in pair)
        remedy = "Give a scalar to pad with, and two widths of 0 or more for each axis."
        _require(valid, f"cannot pad {operand} by {list(self.widths)} with {fill}", remedy)
        shape = tuple(n + sum(pair) for n, pair in zip(operand.shape, self.widths, strict=True))
        return TensorType(promote(operand.dtype, fill.dtype), shape)

    def element(self, index: At, *operands: Operand) -> Term:
        inner = tuple(i - before for i, (before, _) in zip(index, self.widths, strict=True))
        guards = []
        for axis, (before, after) in enumerate(self.widths):
            guards += [inner[axis]] if before else []
            guards += [operands[0].extent(axis) - inner[axis] - 1] if after else []
        return case(guards, operands[0](inner), operands[1](()))

    def evaluate(self, *operands: Array) -> Array:
        return np.pad(operands[0], self.widths, constant_values=operands[1])


@dataclass(frozen=True)
class Concatenate(Operator):
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        _require(bool(operands), "there is nothing to concatenate", "Give at least one tensor.")
        for operand in operands:
            _require_axes([self.axis], operand)
            same = _replaced(operand.shape, self.axis, 0) == _replaced(
                operands[0].shape, self.axis, 0
            )
            cause = f"cannot concatenate {operands[0]} and {operand} along axis {self.axis}"
            _require(same, cause, "Give their other axes the same lengths.")
        extent = sum(operand.shape[self.axis] for operand in operands)
        dtype = promote(*(operand.dtype for operand in operands))
        return TensorType(dtype, _replaced(operands[0].shape, self.axis, extent))

    def element(self, index: At, *operands: Operand) -> Term:
        if len(operands) == 1:
            return operands[0](index)
        head, rest = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        beyond = index[self.axis] - total(operand.extent(self.axis) for operand in head)
        later = self.element(_replaced(index, self.axis, beyond), *rest)
        return case([beyond], later, self.element(index, *head))

    def evaluate(self, *operands: Array) -> Array:
        return np.concatenate(operands, axis=self.axis)


@dataclass(frozen=True)
class Gather(Operator):
    """`np.take`: the second operand's values, which may count from the end, index an axis."""

    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        _require_count(operands, 2)
        table, picks = operands
        _require_axes([self.axis], table)
        integers = not picks.dtype.is_float and picks.dtype is not DType.BOOL
        _require(integers, f"cannot index with {picks}", "Index with integers.")
        shape = table.shape[: self.axis] + picks.shape + table.shape[self.axis + 1 :]
        return TensorType(table.dtype, shape)

    def element(self, index: At, *operands: Operand) -> Term:
        table, picks = operands
        end = self.axis + len(picks.type.shape)
        pick, extent = picks(index[self.axis : end]), table.extent(self.axis)
        row = Index.of(binder := unused("g", _free(index)))
        hits = [apply("equal", pick, position(at)) for at in (row, row - extent)]
        value = table((*index[: self.axis], row, *index[end:]))
        return fold(
            "add", binder, ZERO, extent, apply("where", reduce(Term.__add__, hits), value, NOUGHT)
        )

    def evaluate(self, *operands: Array) -> Array:
        return np.take(operands[0], operands[1].astype(np.int64), axis=self.axis)
