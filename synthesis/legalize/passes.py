"""Spells out how a target must compute what the reals leave unsaid, before any search."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.program.analysis.exactness import with_exact_steps
from tilewright.program.analysis.jumps import function_of
from tilewright.program.builders.arithmetic import elementwise, float_constant
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.functions import MARKED_AS
from tilewright.program.ir.graph import Graph, Node
from tilewright.synthesis.instructions.table import instruction_table
from tilewright.synthesis.legalize.constants import scalar_term, with_exact_constants
from tilewright.synthesis.legalize.expansions import (
    with_corrected_quotients,
    with_real_divisions,
    with_reduced_sines,
)
from tilewright.synthesis.legalize.integers import with_machine_integers
from tilewright.synthesis.legalize.lookups import (
    with_chip_rows,
    with_early_gathers,
    with_stored_updates,
)
from tilewright.synthesis.legalize.support import require_supported


def legalize(source: Graph, target: Target) -> tuple[Graph, list[str]]:
    """The graph that kernels are proved equal to, and how its literals were read, in words.
    Raises `InputError` for what no kernel of the target can compute."""
    require_supported(source, target)
    arithmetic = backend_of(target).arithmetic
    graph, readings = with_exact_constants(source, target)
    graph = with_exact_steps(graph, arithmetic.doubles).rebuilt(_keeping_nan)[0]
    graph = with_stored_updates(with_early_gathers(graph))
    if own := OWN_PASSES.get(target.backend):
        graph = own(graph, target)
    return with_machine_integers(graph) if arithmetic.integers else graph, readings


def _keeping_nan(node: Node, operands: tuple[Node, ...]) -> Node:
    """The sign of a NaN is a NaN, which a difference of two comparisons would clear."""
    if function_of(node) != "sign" or not node.dtype.is_float:
        return Node(node.operator, operands)
    (x,) = operands
    otherwise = elementwise("where", elementwise("less", x, 0), -1, x)
    return elementwise("where", elementwise("less", 0, x), 1, otherwise)


def _for_a_chip(graph: Graph, target: Target) -> Graph:
    graph = with_chip_rows(graph.rebuilt(_as_number)[0])
    limited = (form for form in instruction_table(target).forms if form.restrictions)
    if any("sin" in form.functions for form in limited):
        graph = with_reduced_sines(graph)
    return with_corrected_quotients(graph)


def _as_number(node: Node, operands: tuple[Node, ...]) -> Node:
    """A marked constant is only a number on a chip, since no tile holds it."""
    made = Node(node.operator, operands)
    if function_of(node) in MARKED_AS and scalar_term(made) and not made.shape:
        return float_constant(float(interpret(Graph((), (made,)), [])[0]))
    return made


# By back end: spells each step so that its targets compute it as NumPy does.
OWN_PASSES: dict[str, Callable[[Graph, Target], Graph]] = {
    "accelerator": _for_a_chip,
    "cpu": lambda graph, _: with_real_divisions(graph),
    "gpu": lambda graph, _: with_real_divisions(graph),
}
