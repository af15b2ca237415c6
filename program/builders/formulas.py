"""Shorthands for the elementwise builders, and the formulas that the front ends share."""

from __future__ import annotations

from fractions import Fraction
from functools import partial

import numpy as np

from tilewright.program.builders.arithmetic import elementwise, float_constant
from tilewright.program.builders.movement import constant, expand, iota
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Shape

add = partial(elementwise, "add")
subtract = partial(elementwise, "subtract")
multiply = partial(elementwise, "multiply")
divide = partial(elementwise, "divide")
maximum = partial(elementwise, "maximum")
minimum = partial(elementwise, "minimum")
negative = partial(elementwise, "negative")
less = partial(elementwise, "less")
where = partial(elementwise, "where")
exp = partial(elementwise, "exp")
log = partial(elementwise, "log")
log1p = partial(elementwise, "log1p")
expm1 = partial(elementwise, "expm1")
sqrt = partial(elementwise, "sqrt")
square = partial(elementwise, "square")
tanh = partial(elementwise, "tanh")
floor = partial(elementwise, "floor")
absolute = partial(elementwise, "abs")

HALF = Fraction(1, 2)
LOWEST = negative(constant("inf"))


def number(value: float, exact: bool = False) -> Node:
    """A float32 as the shortest decimal that rounds to it, which is what its author wrote."""
    plain = exact or not abs(value) < 2**24
    return float_constant(value) if plain else constant(Fraction(str(np.float32(value))))


def ceil(x: Node) -> Node:
    return negative(floor(negative(x)))


def trunc(x: Node) -> Node:
    return multiply(elementwise("sign", x), floor(absolute(x)))


def tan(x: Node) -> Node:
    return divide(elementwise("sin", x), elementwise("cos", x))


def cosh(x: Node) -> Node:
    return multiply(add(exp(x), exp(negative(x))), HALF)


def clip(x: Node, low: Node | int, high: Node | int) -> Node:
    return minimum(maximum(x, low), high)


def band(shape: Shape, offset: Node | int, comparison: str = "less_equal") -> Node:
    """Where the column compares so with the row plus `offset`. By default, a causal mask."""
    return elementwise(comparison, iota(shape, 1), add(iota(shape, 0), offset))


def along(vector: Node, axis: int, rank: int) -> Node:
    """A vector laid along one axis of a tensor of this rank."""
    return expand(vector, [other for other in range(rank) if other != axis])
