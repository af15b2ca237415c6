"""Operators that combine the elements along an axis: reductions, contractions and scans."""

from __future__ import annotations

from dataclasses import dataclass, field

from tilewright.program.ir.dtypes import DType, promote
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.operators.base import (
    At,
    Operand,
    Operator,
    TensorType,
    free_in,
    require,
    require_arithmetic,
    require_axes,
    require_count,
    with_item,
)
from tilewright.program.ir.terms import LINEAR, NOUGHT, Link, Term, reduction

REDUCTIONS = ("add", "maximum", "minimum")


def _accumulated(function: str, dtype: DType) -> DType:
    require(function in REDUCTIONS, f"cannot reduce with {function}", f"Use one of {REDUCTIONS}.")
    return DType.INT if function == "add" and dtype is DType.BOOL else dtype


@dataclass(frozen=True)
class Reduce(Operator):
    """One of `REDUCTIONS` along some axes, which the result does not have."""

    function: str
    axes: tuple[int, ...]

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 1)
        require_axes(self.axes, operands[0])
        require_arithmetic(*operands)
        shape = tuple(n for axis, n in enumerate(operands[0].shape) if axis not in self.axes)
        return TensorType(_accumulated(self.function, operands[0].dtype), shape)

    def element(self, index: At, *operands: Operand) -> Term:
        operand, inner = operands[0], list(index)
        binders = {}
        for axis in sorted(self.axes):
            binders[axis] = operand.binder(axis, free_in(inner))
            inner.insert(axis, Index.of(binders[axis]))
        term = operand(tuple(inner))
        for axis, binder in reversed(binders.items()):
            term = reduction(self.function, binder, ZERO, operand.extent(axis), term)
        return term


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
        require(ranks, f"{problem}: the labels do not match the ranks", "Label every axis.")
        found: dict[int, int] = {}
        for label, extent in zip(self.left + self.right, left.shape + right.shape, strict=True):
            same = found.setdefault(label, extent) == extent
            remedy = "Give the axes that are multiplied together the same length."
            require(same, f"{problem}: {found[label]} != {extent}", remedy)
        return found

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 2)
        extents = self.extents(*operands)
        valid = len(set(self.result)) == len(self.result) and set(self.result) <= set(extents)
        require(valid, "the result's labels are repeated or new", "Use each operand label once.")
        dtype = _accumulated("add", promote(*(operand.dtype for operand in operands)))
        if dtype.is_float and not dtype.has_arithmetic:  # as in `ml_dtypes`
            dtype = DType.F32
        else:
            require_arithmetic(*operands)
        return TensorType(dtype, tuple(extents[label] for label in self.result))

    def element(self, index: At, *operands: Operand) -> Term:
        at = dict(zip(self.result, index, strict=True))
        summed = []
        for operand, labels in zip(operands, (self.left, self.right), strict=True):
            for axis, label in enumerate(labels):
                if label not in at:
                    binder = operand.binder(axis, free_in(list(at.values())))
                    at[label] = Index.of(binder)
                    summed.append((binder, operand.extent(axis)))
        left = operands[0](tuple(at[label] for label in self.left))
        term = left * operands[1](tuple(at[label] for label in self.right))
        for binder, extent in reversed(summed):
            term = reduction("add", binder, ZERO, extent, term)
        return term


@dataclass(frozen=True)
class Scan(Operator):
    """The running value of one of `REDUCTIONS` along an axis, each element's own included."""

    function: str
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 1)
        require_axes([self.axis], operands[0])
        require_arithmetic(*operands)
        return TensorType(_accumulated(self.function, operands[0].dtype), operands[0].shape)

    def element(self, index: At, *operands: Operand) -> Term:
        binder = operands[0].binder(self.axis, free_in(index))
        body = operands[0](with_item(index, self.axis, Index.of(binder)))
        return reduction(self.function, binder, ZERO, index[self.axis] + 1, body)


@dataclass(frozen=True)
class LinearScan(Scan):
    """`h[t] = a[t] * h[t - 1] + b[t]` along an axis, from `h = 0`, for operands of one shape."""

    function: str = field(default=LINEAR, init=False)

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 2)
        decay, drive = operands
        cause = f"cannot scan {decay} with {drive}"
        require(decay.shape == drive.shape, cause, "Broadcast them to one shape.")
        require_axes([self.axis], drive)
        require_arithmetic(*operands)
        return TensorType(promote(decay.dtype, drive.dtype, DType.REAL), drive.shape)

    def element(self, index: At, *operands: Operand) -> Term:
        binder = operands[1].binder(self.axis, free_in(index))
        decay, drive = (o(with_item(index, self.axis, Index.of(binder))) for o in operands)
        return reduction(LINEAR, binder, ZERO, index[self.axis] + 1, Link(decay, drive, NOUGHT))
