"""Spells out how a target must compute what the reals leave unsaid, before any search."""

from __future__ import annotations

from tilewright.hardware.target import Target
from tilewright.program.arithmetic import elementwise, float_constant
from tilewright.program.exactness import with_exact_steps
from tilewright.program.functions import MARKED_AS
from tilewright.program.graph import Graph, Node
from tilewright.program.interpreter import interpret
from tilewright.program.jumps import function_of
from tilewright.synthesis.constants import scalar_term, with_exact_constants
from tilewright.synthesis.integers import with_machine_integers
from tilewright.synthesis.periods import with_reduced_sines
from tilewright.synthesis.quotients import with_corrected_quotients, with_real_divisions
from tilewright.synthesis.repertoire import repertoire_of


def legalized(source: Graph, target: Target) -> tuple[Graph, list[str]]:
    """The graph that kernels are proved equal to, and how its literals were read, in words."""
    graph, readings = with_exact_constants(source, target)
    graph = with_exact_steps(graph, float64=bool(target.processor)).rebuilt(_keeping_nan)[0]
    if target.processor:
        return with_machine_integers(with_real_divisions(graph)), readings
    graph = graph.rebuilt(_as_number)[0]
    limited = (form for form in repertoire_of(target).forms if form.restrictions)
    if any("sin" in form.functions for form in limited):
        graph = with_reduced_sines(graph)
    return with_corrected_quotients(graph), readings


def _as_number(node: Node, operands: tuple[Node, ...]) -> Node:
    """A marked constant is only a number on a chip, since no tile holds it."""
    made = Node(node.operator, operands)
    if function_of(node) in MARKED_AS and scalar_term(made) and not made.shape:
        return float_constant(float(interpret(Graph((), (made,)), [])[0]))
    return made


def _keeping_nan(node: Node, operands: tuple[Node, ...]) -> Node:
    """The sign of a NaN is a NaN, which a difference of two comparisons would clear."""
    if function_of(node) != "sign" or not node.dtype.is_float:
        return Node(node.operator, operands)
    (x,) = operands
    otherwise = elementwise("where", elementwise("less", x, 0), -1, x)
    return elementwise("where", elementwise("less", 0, x), 1, otherwise)
