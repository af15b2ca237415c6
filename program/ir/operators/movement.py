"""Operators that only move elements: views, reshapes, padding and concatenation."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.program.ir.dtypes import promote
from tilewright.program.ir.index import Index, flatten, total, unflatten
from tilewright.program.ir.operators.base import (
    At,
    Operand,
    Operator,
    Shape,
    TensorType,
    require,
    require_axes,
    require_count,
    with_item,
)
from tilewright.program.ir.sizes import lowest, usual
from tilewright.program.ir.terms import Term, case


@dataclass(frozen=True)
class View(Operator):
    """Any affine rearrangement: a permutation, broadcast, slice, flip, diagonal or window.

    Element `i` is the operand's element `starts[d] + sum(steps[d][a] * i[a])` along each axis `d`.
    """

    shape: Shape
    starts: tuple[int, ...]
    steps: tuple[tuple[int, ...], ...]

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 1)
        operand = operands[0]
        fits = len(self.starts) == len(self.steps) == len(operand.shape)
        fits = fits and all(len(row) == len(self.shape) for row in self.steps)
        require(fits, f"the view's ranks do not fit {operand}", "Give each axis a start and steps.")
        for start, row, extent in zip(self.starts, self.steps, operand.shape, strict=True):
            reach = [(step < 0, step * (n - 1)) for step, n in zip(row, self.shape, strict=True)]
            low, high = (start + sum(r for back, r in reach if back is b) for b in (True, False))
            cause = f"the view reads positions {low} to {high} of an axis of {extent}"
            require(
                min(map(lowest, (low, high - low, extent - 1 - high))) >= 0,
                cause,
                f"Keep it inside {operand}.",
            )
        return TensorType(operand.dtype, self.shape)

    def source(self, index: At) -> At:
        return tuple(
            total(digit * step for digit, step in zip(index, row, strict=True)) + start
            for start, row in zip(self.starts, self.steps, strict=True)
        )

    def element(self, index: At, *operands: Operand) -> Term:
        return operands[0](self.source(index))


@dataclass(frozen=True)
class Reshape(Operator):
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 1)
        size = math.prod(self.shape)
        cause = f"cannot reshape {operands[0]} to {list(self.shape)}: {operands[0].size} != {size}"
        require(size == operands[0].size, cause, "Keep the number of elements.")
        return TensorType(operands[0].dtype, self.shape)

    def groups(self, source: Shape) -> Iterator[tuple[slice, slice]]:
        """The shortest runs of source axes and of result axes that hold the same elements."""
        first = second = old = new = 0
        while old < len(source) or new < len(self.shape):
            old, new = min(old + 1, len(source)), min(new + 1, len(self.shape))
            while (held := math.prod(source[:old])) != (made := math.prod(self.shape[:new])):
                behind = new == len(self.shape) or (usual(held) < usual(made) and old < len(source))
                old, new = (old + 1, new) if behind else (old, new + 1)
            yield slice(first, old), slice(second, new)
            first, second = old, new

    def element(self, index: At, *operands: Operand) -> Term:
        source = operands[0].type.shape
        digits: list[Index] = []
        for old, new in self.groups(source):
            digits += unflatten(flatten(index[new], self.shape[new]), source[old])
        return operands[0](tuple(digits))


@dataclass(frozen=True)
class Pad(Operator):
    """Surround the first operand with the second, a scalar: `(before, after)` for each axis."""

    widths: tuple[tuple[int, int], ...]

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 2)
        operand, fill = operands
        valid = len(self.widths) == len(operand.shape) and not fill.shape
        valid = valid and all(lowest(width) >= 0 for pair in self.widths for width in pair)
        remedy = "Give a scalar to pad with, and two widths of 0 or more for each axis."
        require(valid, f"cannot pad {operand} by {list(self.widths)} with {fill}", remedy)
        shape = tuple(n + sum(pair) for n, pair in zip(operand.shape, self.widths, strict=True))
        return TensorType(promote(operand.dtype, fill.dtype), shape)

    def element(self, index: At, *operands: Operand) -> Term:
        inner = tuple(i - before for i, (before, _) in zip(index, self.widths, strict=True))
        guards = []
        for axis, (before, after) in enumerate(self.widths):
            guards += [inner[axis]] if before else []
            guards += [operands[0].extent(axis) - inner[axis] - 1] if after else []
        return case(guards, operands[0](inner), operands[1](()))


@dataclass(frozen=True)
class Concatenate(Operator):
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        require(bool(operands), "there is nothing to concatenate", "Give at least one tensor.")
        for operand in operands:
            require_axes([self.axis], operand)
            same = with_item(operand.shape, self.axis, 0) == with_item(
                operands[0].shape, self.axis, 0
            )
            cause = f"cannot concatenate {operands[0]} and {operand} along axis {self.axis}"
            require(same, cause, "Give their other axes the same lengths.")
        extent = sum(operand.shape[self.axis] for operand in operands)
        dtype = promote(*(operand.dtype for operand in operands))
        return TensorType(dtype, with_item(operands[0].shape, self.axis, extent))

    def element(self, index: At, *operands: Operand) -> Term:
        if len(operands) == 1:
            return operands[0](index)
        head, rest = operands[: len(operands) // 2], operands[len(operands) // 2 :]
        beyond = index[self.axis] - total(operand.extent(self.axis) for operand in head)
        later = self.element(with_item(index, self.axis, beyond), *rest)
        return case([beyond], later, self.element(index, *head))
