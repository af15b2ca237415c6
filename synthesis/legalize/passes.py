"""Spells out how a target must compute what the reals leave unsaid, before any search."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.program.analysis.exactness import with_exact_steps
from tilewright.program.analysis.jumps import function_of
from tilewright.program.builders.arithmetic import elementwise
from tilewright.program.ir.graph import Graph, Node
from tilewright.synthesis.legalize.constants import with_exact_constants
from tilewright.synthesis.legalize.integers import with_machine_integers


def legalized(
    source: Graph, target: Target, own: Callable[[Graph, Target], Graph]
) -> tuple[Graph, list[str]]:
    """The graph that kernels are proved equal to, and how its literals were read, in words. `own`
    does what only this back end needs."""
    arithmetic = backend_of(target).arithmetic
    graph, readings = with_exact_constants(source, target)
    graph = own(with_exact_steps(graph, arithmetic.doubles).rebuilt(_keeping_nan)[0], target)
    return with_machine_integers(graph) if arithmetic.integers else graph, readings


def _keeping_nan(node: Node, operands: tuple[Node, ...]) -> Node:
    """The sign of a NaN is a NaN, which a difference of two comparisons would clear."""
    if function_of(node) != "sign" or not node.dtype.is_float:
        return Node(node.operator, operands)
    (x,) = operands
    otherwise = elementwise("where", elementwise("less", x, 0), -1, x)
    return elementwise("where", elementwise("less", 0, x), 1, otherwise)
