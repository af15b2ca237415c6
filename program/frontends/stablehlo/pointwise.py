"""Elementwise operations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from tilewright.program.builders import formulas as f
from tilewright.program.builders import nn
from tilewright.program.builders.arithmetic import cast, elementwise, power
from tilewright.program.frontends.stablehlo.call import Call, Declined, rule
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


def _divide(a: Node, b: Node) -> Node:
    """Integers are rounded towards zero."""
    if a.dtype.is_float:
        return f.divide(a, b)
    below = elementwise("floor_divide", a, b)
    inexact = elementwise("not_equal", elementwise("remainder", a, b), 0)
    return f.add(below, cast(elementwise("logical_and", inexact, f.less(below, 0)), a.dtype))


def _remainder(a: Node, b: Node) -> Node:
    """It has the sign of the dividend."""
    if not a.dtype.is_float:
        return f.subtract(a, f.multiply(_divide(a, b), b))
    rest = elementwise("remainder", f.absolute(a), f.absolute(b))
    return f.where(f.less(a, 0), f.negative(rest), rest)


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
    "chlo.erfc": lambda x: f.subtract(1, elementwise("erf", x)),
    "convert": lambda x: x,  # every result is cast to its declared dtype
}


@rule(*_FORMULAS)
def _formula(call: Call) -> Node:
    return _FORMULAS[call.operation.name.removeprefix("stablehlo.")](*call.operands)


@rule(*_LOGICAL)
def _logical(call: Call) -> Node:
    if call.out.dtype is not DType.BOOL:
        raise Declined("it is supported only for truths")
    return elementwise(_LOGICAL[call.operation.name.removeprefix("stablehlo.")], *call.operands)


@rule("compare")
def _compare(call: Call) -> Node:
    if call.has("compare_type") and "TOTALORDER" in str(call.attribute("compare_type")):
        raise Declined("a total order of floats is not supported")
    direction = str(call.attribute("comparison_direction")).rstrip(">").split()[-1]
    return elementwise(_COMPARISONS[direction], *call.operands)
