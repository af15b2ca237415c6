"""The formulas that several operators share, in the forms that the search lowers well."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from functools import partial

from tilewright.program.arithmetic import cast, elementwise, mean, reduce
from tilewright.program.arrange import expand
from tilewright.program.build import constant
from tilewright.program.dtypes import DType
from tilewright.program.graph import Node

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


def sigmoid(x: Node) -> Node:
    return divide(1, add(1, exp(negative(x))))


def softplus(x: Node) -> Node:
    return add(maximum(x, 0), log1p(exp(negative(absolute(x)))))


def gelu(x: Node) -> Node:
    return multiply(multiply(HALF, x), add(1, elementwise("erf", divide(x, sqrt(2)))))


def tanh_gelu(x: Node) -> Node:
    inner = add(x, multiply(Fraction("0.044715"), multiply(square(x), x)))
    scaled = multiply(sqrt(divide(2, constant("pi"))), inner)
    return multiply(multiply(HALF, x), add(1, tanh(scaled)))


def widened(x: Node) -> Node:
    """Squares and sums leave the range of float16 where a norm or a mean of them does not."""
    return cast(x, DType.F32) if x.dtype is DType.F16 else x


def kept(function: str, x: Node, axes: Sequence[int]) -> Node:
    """A reduction, or the `mean`, that leaves its axes with length 1."""
    return expand(mean(widened(x), axes) if function == "mean" else reduce(function, x, axes), axes)


def softmax(x: Node, axes: Sequence[int]) -> Node:
    powers = exp(subtract(x, kept("maximum", x, axes)))
    return divide(powers, kept("add", powers, axes))


def root_mean_square(x: Node, axes: Sequence[int], epsilon: Node) -> Node:
    return sqrt(add(kept("mean", square(widened(x)), axes), epsilon))


def standardized(x: Node, axes: Sequence[int], epsilon: Node) -> Node:
    centred = subtract(widened(x), kept("mean", x, axes))
    return divide(centred, root_mean_square(centred, axes, epsilon))


def along(vector: Node, axis: int, rank: int) -> Node:
    """A vector laid along one axis of a tensor of this rank."""
    return expand(vector, [other for other in range(rank) if other != axis])
