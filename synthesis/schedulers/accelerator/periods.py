"""Brings the argument of a sine into the range in which a chip's own is valid."""

from __future__ import annotations

import math
from fractions import Fraction

from tilewright.program.analysis.exactness import exact_step, nearest_whole
from tilewright.program.analysis.jumps import function_of
from tilewright.program.builders.arithmetic import elementwise
from tilewright.program.ir.graph import Graph, Node

# Cody and Waite's parts of pi. The first three are so short that a product with a whole number
# below 2^16 is exact.
_PI = [Fraction(201, 64), Fraction(253, 2**18), Fraction(170, 2**26)]
_PI.append(Fraction(math.pi) - sum(_PI))
_REACH = 3  # past a quarter turn and inside half a turn; only a lost argument gets there


def with_reduced_sines(graph: Graph) -> Graph:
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
    inside = elementwise("minimum", elementwise("maximum", rest, -_REACH), _REACH)
    return elementwise("sin", elementwise("where", odd, elementwise("negative", inside), inside))
