"""Expands the divisions and sines that a target's own operations would get wrong."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from tilewright.program.analysis.exactness import exact_step, marked, nearest_whole
from tilewright.program.analysis.jumps import function_of
from tilewright.program.builders.arithmetic import elementwise, exact_value, is_power_of_two
from tilewright.program.builders.movement import constant, coordinates, repeated_scalar, view
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import MARKED_AS
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.operators import Map, View

_SPLITTER = 2**12 + 1  # Veltkamp's, for halves of a float32 whose products are exact
_MOST_DIGITS = 6
_SHORT = 256  # a divisor with no larger a denominator has many exact multiples
_REACH = 2.0**126  # of the divisors whose reciprocals are normal float32s
# Cody and Waite's parts of pi. The first three are so short that a product with a whole number
# below 2^16 is exact.
_PI = [Fraction(201, 64), Fraction(253, 2**18), Fraction(170, 2**26)]
_PI.append(Fraction(math.pi) - sum(_PI))
_WIDEST_ANGLE = 3  # past a quarter turn and inside half a turn; only a lost argument gets there


def with_real_divisions(graph: Graph) -> Graph:
    """A product with a rounded reciprocal misses quotients that are exact: 41 * (1 / 41) is not 1,
    and the mean of a constant row would not be that constant."""

    def spelt(node: Node, operands: tuple[Node, ...]) -> Node:
        if function_of(node) == "divide" and (divisor := exact_value(node.operands[1])):
            short = _SHORT % divisor.denominator == 0 and not is_power_of_two(node.operands[1])
            exact = short and abs(divisor) <= 2**24 and not repeated_scalar(node.operands[0])
            if exact or not 1 / _REACH < abs(divisor) < _REACH:
                return Node(Map("ratio"), operands)
        return Node(node.operator, operands)

    return graph.rebuilt(spelt)[0]


def with_corrected_quotients(graph: Graph) -> Graph:
    """For a chip that has only reciprocals. Rounding to a half-width dtype hides the error of a
    product, which then needs no correction."""
    marks = {name for name, dtype in MARKED_AS.items() if dtype.is_narrow_float}
    rounded = {n.operands[0] for n in graph.nodes if function_of(n) in marks}

    def spelt(node: Node, operands: tuple[Node, ...]) -> Node:
        if function_of(node) != "ratio":
            return Node(node.operator, operands)
        if node in rounded:
            return Node(Map("divide"), operands)
        digits = _signed_digits(exact_value(operands[1]) or Fraction(0))
        return _by_digits(operands[0], digits) if digits else _corrected(*operands)

    return graph.rebuilt(spelt)[0]


def _signed_digits(value: Fraction) -> list[Fraction]:
    """A few powers of two that add up to it, the largest first, or none."""
    digits: list[Fraction] = []
    while (rest := value - sum(digits)) and len(digits) < _MOST_DIGITS:
        digits.append(Fraction(math.copysign(2.0 ** round(math.log2(abs(rest))), rest)))
    return digits if sum(digits) == value and abs(value) >= 1 else []


def _by_digits(top: Node, digits: list[Fraction]) -> Node:
    """Products with powers of two are exact, and so is each remainder. The guess is kept small
    enough for those, which also lets an infinity through."""
    inverse, reach = 1 / Fraction(sum(digits)), Fraction(_REACH) / abs(digits[0])
    guess = elementwise("minimum", exact_step("multiply", top, inverse), reach)
    guess, rest = marked(elementwise("maximum", guess, -reach)), top
    # An instruction may take in a product, unless that could then be stored in half the width.
    step = elementwise if top.dtype is DType.F32 else exact_step
    for digit in digits:
        rest = exact_step("subtract", rest, step("multiply", guess, digit))
    return elementwise("add", guess, step("multiply", rest, inverse))


def _corrected(top: Node, bottom: Node) -> Node:
    """Dekker's exact remainder of the first guess, times the reciprocal, is what the guess lacks.
    Where that is NaN the guess is 0, infinite or too large to split, and is kept."""
    inverse = _before_broadcast(bottom, lambda b: [_inverse(b)])[0]
    guess, rest = exact_step("multiply", top, inverse), top
    parts = [part for part in _before_broadcast(bottom, _halves) if exact_value(part) != 0]
    for half in _halves(guess):
        for part in parts:
            rest = exact_step("subtract", rest, exact_step("multiply", half, part))
    better = exact_step("add", guess, exact_step("multiply", rest, inverse))
    return elementwise("where", elementwise("equal", better, better), better, guess)


def _inverse(node: Node) -> Node:
    if value := exact_value(node):
        return constant(1 / value)
    return exact_step("reciprocal", node)


def _halves(node: Node) -> list[Node]:
    if (value := exact_value(node)) is not None:
        mantissa, exponent = np.frexp(float(value))
        high = Fraction(float(np.ldexp(np.rint(mantissa * 2**12), exponent - 12)))
        return [constant(high), constant(value - high)]
    scaled = exact_step("multiply", node, _SPLITTER)
    upper = exact_step("subtract", scaled, exact_step("subtract", scaled, node))
    return [upper, exact_step("subtract", node, upper)]


def _before_broadcast(node: Node, work: Callable[[Node], list[Node]]) -> list[Node]:
    """A divisor that a whole row shares is worked on once."""
    source = node.operands[0] if isinstance(node.operator, View) else node
    if not isinstance(node.operator, View) or source.type.size >= node.type.size:
        return work(node)
    at = node.operator.source(coordinates(len(node.shape)))
    return [view(made, node.shape, at) if made.shape else made for made in work(source)]


def with_reduced_sines(graph: Graph) -> Graph:
    """Brings each argument into the range in which a chip's own sine is valid."""

    def spelt(node: Node, operands: tuple[Node, ...]) -> Node:
        varies = function_of(node) == "sin" and node.shape
        return _sine(*operands) if varies else Node(node.operator, operands)

    return graph.rebuilt(spelt)[0]


def _sine(angle: Node) -> Node:
    """sin(x) = (-1)^k sin(x - k pi)"""
    turns, rest = nearest_whole(exact_step("multiply", angle, Fraction(1 / math.pi))), angle
    for part in _PI:
        rest = exact_step("subtract", rest, exact_step("multiply", turns, part))
    half = exact_step("multiply", turns, Fraction(1, 2))
    odd = elementwise("not_equal", half, nearest_whole(half))
    inside = elementwise("minimum", elementwise("maximum", rest, -_WIDEST_ANGLE), _WIDEST_ANGLE)
    return elementwise("sin", elementwise("where", odd, elementwise("negative", inside), inside))
