"""Operators that read or write rows which another tensor names, and updates in place."""

from __future__ import annotations

import math
from dataclasses import dataclass

from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO, Index, flatten, unflatten
from tilewright.program.ir.operators.base import (
    At,
    Operand,
    Operator,
    Shape,
    TensorType,
    free_in,
    require,
    require_arithmetic,
    require_axes,
    require_count,
)
from tilewright.program.ir.terms import NOUGHT, ONE, Term, apply, position, reduction, unused


@dataclass(frozen=True)
class Gather(Operator):
    """`np.take`: the second operand's values, which may count from the end, index an axis.

    From `axis` on, the table has `batch` axes that run along the first axes of the indices, and
    then `span` axes that are indexed as one, in row-major order."""

    axis: int
    batch: int = 0
    span: int = 1

    @property
    def picked(self) -> slice:
        """The table's axes that the indices select from."""
        return slice(self.axis + self.batch, self.axis + self.batch + self.span)

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 2)
        table, picks = operands
        require_axes(range(self.axis, max(self.picked.stop, self.axis + 1)), table)
        _require_indices(picks)
        shared = table.shape[self.axis : self.picked.start]
        fits = self.batch >= 0 and self.span > 0 and picks.shape[: self.batch] == shared
        require(fits, f"cannot index {table} with {picks}", "Give them the same batch axes.")
        shape = table.shape[: self.axis] + picks.shape + table.shape[self.picked.stop :]
        return TensorType(table.dtype, shape)

    def source(self, index: At, row: Index, table: Shape) -> At:
        """Where in the table an element is, if its index is `row`."""
        trailing = index[len(index) - len(table[self.picked.stop :]) :]
        return *index[: self.picked.start], *unflatten(row, table[self.picked]), *trailing

    def element(self, index: At, *operands: Operand) -> Term:
        table, picks = operands
        pick = picks(index[self.axis : self.axis + len(picks.type.shape)])
        rows = Index.of(rows_of(self, table.type))
        rows = table.extent(self.picked.start) if self.span == 1 else rows
        row = Index.of(binder := unused("g", free_in(index)))
        value = table(self.source(index, row, table.type.shape))
        return reduction("add", binder, ZERO, rows, where_picked(pick, row, rows, value))


@dataclass(frozen=True)
class Scatter(Operator):
    """The first operand, with each slice of the second in the row that the third names. Slices
    `replace` or `add` in order, as in `table[rows] = values` and `np.add.at`.

    The `span` axes from `axis` on are indexed as one. A row cannot count from the end."""

    axis: int
    span: int = 1
    function: str = "replace"

    @property
    def picked(self) -> slice:
        return slice(self.axis, self.axis + self.span)

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 3)
        table, values, picks = operands
        require_axes(range(self.axis, self.axis + max(self.span, 1)), table)
        _require_indices(picks)
        known = self.function in ("replace", "add") and self.span > 0
        require(known, f"cannot scatter with {self.function}", "Use `replace` or `add`.")
        if self.function == "add":
            require_arithmetic(table)
        shape = table.shape[: self.axis] + picks.shape + table.shape[self.picked.stop :]
        wanted = TensorType(table.dtype, shape)
        cause = f"cannot scatter {values} into {table} by {picks} along axis {self.axis}"
        require(values == wanted, cause, f"Give values of {wanted}.")
        return table

    def element(self, index: At, *operands: Operand) -> Term:
        (table, values, picks), binders = operands, list[str]()
        for axis in range(len(picks.type.shape)):
            binders.append(picks.binder(axis, free_in(index).union(binders)))
        at = tuple(map(Index.of, binders))

        def over(function: str, term: Term) -> Term:
            for axis, binder in reversed(list(enumerate(binders))):
                term = reduction(function, binder, ZERO, picks.extent(axis), term)
            return term

        row = flatten(index[self.picked], table.type.shape[self.picked])
        hit = apply("equal", picks(at), position(row))
        value = values((*index[: self.axis], *at, *index[self.picked.stop :]))
        if self.function == "add":
            return table(index) + over("add", apply("where", hit, value, NOUGHT))
        place = position(flatten(at, picks.type.shape))
        last = over("maximum", apply("where", hit, place, -ONE))
        latest = over("add", apply("where", apply("equal", place, last), value, NOUGHT))
        return apply("where", apply("less", last, NOUGHT), table(index), latest)


@dataclass(frozen=True)
class Overwrite(Operator):
    """The second operand, as a result that takes the memory of the first, which is an input."""

    def infer(self, *operands: TensorType) -> TensorType:
        require_count(operands, 2)
        old, new = operands
        require(old == new, f"cannot store {new} in place in {old}", "Keep its dtype and shape.")
        return old

    def element(self, index: At, *operands: Operand) -> Term:
        return operands[1](index)


def rows_of(operator: Gather | Scatter, table: TensorType) -> int:
    """How many there are to pick from."""
    return math.prod(table.shape[operator.picked])


def _require_indices(picks: TensorType) -> None:
    integers = not picks.dtype.is_float and picks.dtype is not DType.BOOL
    require(integers, f"cannot index with {picks}", "Index with integers.")


def where_picked(pick: Term, row: Index, extent: Index, value: Term) -> Term:
    front, back = (apply("equal", pick, position(at)) for at in (row, row - extent))
    return apply("where", front + back, value, NOUGHT)
