"""Builders that give each rearrangement of a tensor one canonical node."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

from tilewright.program.dtypes import DType
from tilewright.program.graph import Node
from tilewright.program.index import ZERO, Index
from tilewright.program.operators import At, Constant, Shape, View


def coordinates(rank: int) -> At:
    """The variables `i0, i1, ...` that stand for the position of a result's element."""
    return tuple(Index.of(f"i{axis}") for axis in range(rank))


def constant(value: Fraction | int | str) -> Node:
    """An exact scalar, which takes the dtype of whatever it is combined with."""
    if isinstance(value, int):
        return Node(Constant(Fraction(value), DType.INT), ())
    return Node(Constant(value, DType.REAL), ())


def view(operand: Node, shape: Shape, source: Sequence[Index]) -> Node:
    """The tensor whose element at `coordinates(len(shape))` is `operand[source]`.

    Views of views are merged, and a view that changes nothing is left out."""
    if isinstance(operand.operator, View):
        source, operand = operand.operator.source(tuple(source)), operand.operands[0]
    units = {f"i{axis}": ZERO for axis, extent in enumerate(shape) if extent == 1}
    source = [digit.substitute(units) for digit in source]
    if shape == operand.shape and source == [i.substitute(units) for i in coordinates(len(shape))]:
        return operand
    steps = tuple(tuple(digit.factor(f"i{a}") for a in range(len(shape))) for digit in source)
    return Node(View(shape, tuple(digit.constant for digit in source), steps), (operand,))
