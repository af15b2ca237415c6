"""Elementwise operations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce

from tilewright.program.builders import formulas as f
from tilewright.program.builders import nn
from tilewright.program.builders.arithmetic import cast, elementwise, exact_value, filled, power
from tilewright.program.frontends.stablehlo.call import Call, Declined, rule
from tilewright.program.frontends.stablehlo.ordering import in_total_order
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node

_SAME = "add subtract multiply maximum minimum abs sign log sqrt tanh floor chlo.square chlo.erf"
_RENAMED = {name: name.removeprefix("chlo.") for name in _SAME.split()} | {
    "negate": "negative",
    "exponential": "exp",
    "exponential_minus_one": "expm1",
    "log_plus_one": "log1p",
    "sine": "sin",
    "cosine": "cos",
    "round_nearest_even": "rint",
    "select": "where",
}
_COMPARISONS = {"EQ": "equal", "NE": "not_equal", "LT": "less", "LE": "less_equal"}
_COMPARISONS |= {"GT": "greater", "GE": "greater_equal"}
_LOGICAL = {"and": "logical_and", "or": "logical_or", "not": "logical_not", "xor": "not_equal"}
# A least-squares fit of log(erfc(x) / t) + x * x in t = 2 / (2 + x), the highest power first.
_ERFC = [0.064136011, -0.48814633, 1.3437699, -1.6399214, 0.76004607]
_ERFC += [-0.19917288, 0.43040889, 0.9941344, -1.2652553]


def _divide(a: Node, b: Node) -> Node:
    """Integers are rounded towards zero. Dividing one by zero sets every bit, as in XLA."""
    if a.dtype.is_float:
        return f.divide(a, b)
    below = elementwise("floor_divide", a, b)
    inexact = elementwise("not_equal", elementwise("remainder", a, b), 0)
    rounded = f.add(below, cast(elementwise("logical_and", inexact, f.less(below, 0)), a.dtype))
    if exact_value(b):
        return rounded
    ones = filled(-1 if a.dtype.integers.start else a.dtype.integers[-1], a.dtype)
    return f.where(elementwise("equal", b, 0), ones, rounded)


def _remainder(a: Node, b: Node) -> Node:
    """It has the sign of the dividend."""
    if not a.dtype.is_float:
        return f.subtract(a, f.multiply(_divide(a, b), b))
    rest = elementwise("remainder", f.absolute(a), f.absolute(b))
    return f.where(f.less(a, 0), f.negative(rest), rest)


def _erfc(x: Node) -> Node:
    """`1 - erf(x)` would lose all digits in the tail."""
    size = f.absolute(cast(x, DType.F32))
    t, (first, *others) = f.divide(2, f.add(size, 2)), map(f.number, _ERFC)
    fitted = reduce(lambda total, term: f.add(f.multiply(total, t), term), others, first)
    tail = f.multiply(t, f.exp(f.subtract(fitted, f.square(size))))
    return f.where(f.less(x, 0), f.subtract(2, tail), tail)


_FORMULAS: dict[str, Callable[..., Node]] = {
    **{name: partial(elementwise, function) for name, function in _RENAMED.items()},
    "divide": _divide,
    "remainder": _remainder,
    "power": power,
    "ceil": f.ceil,
    "tan": f.tan,
    "chlo.cosh": f.cosh,
    "logistic": nn.sigmoid,
    "rsqrt": lambda x: elementwise("reciprocal", f.sqrt(x)),
    "clamp": lambda low, x, high: f.minimum(f.maximum(x, low), high),
    "is_finite": lambda x: f.less(f.absolute(x), f.negative(f.LOWEST)),
    "chlo.erfc": _erfc,
}


@rule(*_FORMULAS)
def _formula(call: Call) -> Node:
    return _FORMULAS[call.operation.name.removeprefix("stablehlo.")](*call.operands)


@rule("convert")
def _convert(call: Call) -> Node:
    """A float saturates in an integer, and NaN gives 0, as in XLA."""
    (x,), dtype = call.operands, call.out.dtype
    if not x.dtype.is_float or dtype.is_float or dtype is DType.BOOL:
        return x  # every result is cast to its declared dtype
    x, ends = cast(x, DType.F32), dtype.integers
    above = elementwise("less_equal", ends.stop, x)
    inside = f.where(f.less(x, ends.stop), f.maximum(x, ends.start), 0)
    return f.where(above, filled(ends.stop - 1, dtype), cast(inside, dtype))


@rule(*_LOGICAL)
def _logical(call: Call) -> Node:
    if call.out.dtype is not DType.BOOL:
        raise Declined("it is supported only for truths")
    return elementwise(_LOGICAL[call.operation.name.removeprefix("stablehlo.")], *call.operands)


@rule("compare")
def _compare(call: Call) -> Node:
    direction = str(call.attribute("comparison_direction")).rstrip(">").split()[-1]
    if call.has("compare_type") and "TOTALORDER" in str(call.attribute("compare_type")):
        return in_total_order(_COMPARISONS[direction], *call.operands)
    return elementwise(_COMPARISONS[direction], *call.operands)
