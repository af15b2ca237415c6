"""Builders of elementwise maps, casts and reductions, which do sums on constants exactly."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from tilewright.program.builders.movement import (
    axis_of,
    broadcast,
    common_shape,
    constant,
    repeated_scalar,
)
from tilewright.program.ir.dtypes import DType, promote
from tilewright.program.ir.functions import HELD
from tilewright.program.ir.graph import Node
from tilewright.program.ir.holding import overflows_early
from tilewright.program.ir.operators import Cast, Constant, LinearScan, Map, Reduce, Shape

_EXACT_BITS = 1000  # a fraction this short is always within the range of a float
_MULTIPLIED_POWERS = 16


def _exact_root(x: Fraction) -> Fraction | None:
    root = Fraction(math.isqrt(abs(x.numerator)), math.isqrt(x.denominator))
    return root if root * root == x else None


def _exact_power(base: Fraction, exponent: Fraction) -> Fraction | None:
    short = abs(exponent) * _bits(base) <= _EXACT_BITS
    return base**exponent.numerator if base and short and exponent.denominator == 1 else None


_EXACT: dict[str, Callable[..., Fraction | int | None]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "maximum": max,
    "minimum": min,
    "abs": abs,
    "floor": math.floor,
    "rint": round,
    "square": lambda x: x * x,
    "divide": lambda x, y: x / y if y else None,
    "reciprocal": lambda x: 1 / x if x else None,
    "sqrt": _exact_root,
    "power": _exact_power,
    "exp": lambda x: 1 if x == 0 else None,
    "log": lambda x: 0 if x == 1 else None,
    "logical_not": operator.not_,
}
# A function, the position of an operand, and the value there that leaves the other unchanged.
_NEUTRAL = {"add": {0: 0, 1: 0}, "subtract": {1: 0}, "multiply": {0: 1, 1: 1}, "divide": {1: 1}}


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


def exact_value(node: Node) -> Fraction | None:
    """The fraction that every element of the node is, if it is plainly one."""
    scalar = repeated_scalar(node)
    if scalar and isinstance(scalar.operator, Constant):
        return None if isinstance(scalar.operator.value, str) else scalar.operator.value
    return None


def is_power_of_two(node: Node) -> bool:
    """And one whose reciprocal is a normal float32."""
    value = abs(exact_value(node) or Fraction(0))
    return 2**-100 < value < 2**100 and math.frexp(value)[0] == 0.5 and float(value) == value


def filled(value: Fraction | int, dtype: DType, shape: Shape = ()) -> Node:
    return broadcast(Node(Constant(Fraction(value), dtype), ()), shape)


def float_constant(value: float) -> Node:
    """With its very bits."""
    if math.isfinite(value):
        return constant(Fraction(value))
    symbol = constant("nan" if math.isnan(value) else "inf")
    return elementwise("negative", symbol) if value < 0 else symbol


def elementwise(function: str, *operands: Node | Fraction | int) -> Node:
    """One of `FUNCTIONS`, with NumPy's broadcasting."""
    nodes = [o if isinstance(o, Node) else constant(o) for o in operands]
    shape = common_shape(nodes)
    scalars = [scalar for node in nodes if (scalar := repeated_scalar(node))]
    if len(scalars) == len(nodes):
        return broadcast(_folded(Node(Map(function), tuple(scalars))), shape)
    return _folded(Node(Map(function), tuple(broadcast(node, shape) for node in nodes)))


def _folded(node: Node) -> Node:
    assert isinstance(node.operator, Map)
    function, values = node.operator.function, [exact_value(o) for o in node.operands]
    if function in _EXACT and None not in values:
        value = _EXACT[function](*values)
        if value is not None and _bits(Fraction(value)) <= _EXACT_BITS:
            return filled(value, node.dtype)
    for position, neutral in _NEUTRAL.get(function, {}).items():
        if values[position] == neutral and node.operands[1 - position].type == node.type:
            return node.operands[1 - position]
    if function == "where" and values[1:] == [1, 0] and node.operands[0].type == node.type:
        return node.operands[0]
    return node


def cast(node: Node, dtype: DType) -> Node:
    if node.dtype is dtype:
        return node
    scalar = repeated_scalar(node)
    if scalar is None:
        return Node(Cast(dtype), (node,))
    value = exact_value(scalar)
    whole = value is not None and value.denominator == 1 and dtype is DType.I64
    fits = whole and int(value or 0) in dtype.integers  # float64 would round it
    if value is not None and not fits and dtype not in (DType.REAL, DType.F32):
        rounded = float(dtype.round(np.asarray(float(value))))
        value = Fraction(rounded) if math.isfinite(rounded) else None
    stored = Node(Cast(dtype), (scalar,)) if value is None else filled(value, dtype)
    return broadcast(stored, node.shape)


def as_float(node: Node) -> Node:
    return node if node.dtype.is_float else cast(node, DType.REAL)


def power(base: Node, exponent: Node) -> Node:
    """Small whole and half powers become products and roots, which proofs understand."""
    value = exact_value(exponent)
    if value is None or value.denominator > 2 or abs(value) > _MULTIPLIED_POWERS:
        return elementwise("power", base, exponent)
    base = cast(base, promote(base.dtype, exponent.dtype))
    result = _whole_power(base, int(abs(value)))
    if value.denominator == 2:
        result = elementwise("multiply", result, elementwise("sqrt", base))
    result = elementwise("reciprocal", result) if value < 0 else result
    return broadcast(result, common_shape([base, exponent]))


def _whole_power(base: Node, exponent: int) -> Node:
    if exponent < 2:
        return base if exponent else filled(1, base.dtype, base.shape)
    even = elementwise("square", _whole_power(base, exponent // 2))
    return elementwise("multiply", even, base) if exponent % 2 else even


def reduce(function: str, node: Node, axes: Sequence[int]) -> Node:
    return Node(Reduce(function, tuple(sorted(axes))), (node,)) if axes else node


def mean(node: Node, axes: Sequence[int]) -> Node:
    count = math.prod(node.shape[axis] for axis in axes)
    total = reduce("add", as_float(node), axes)
    if overflows_early(total.dtype) and axes:  # NumPy and torch never store this sum
        total = Node(Map(HELD), (total,))
    return elementwise("divide", total, count)


def linear_scan(decay: Node, drive: Node, axis: int) -> Node:
    """With NumPy's broadcasting. `axis` is one of the result's, and may count from the end."""
    shape = common_shape([decay, drive])
    operands = broadcast(decay, shape), broadcast(drive, shape)
    return Node(LinearScan(axis_of(axis, len(shape))), operands)
