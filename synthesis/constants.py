"""Reads a literal as the irrational constant of an instruction that it is the float32 of."""

from __future__ import annotations

from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from tilewright.hardware.target import Target
from tilewright.program.build import constant
from tilewright.program.dtypes import DType
from tilewright.program.graph import Graph, Node
from tilewright.program.numeric import constant_value
from tilewright.program.operators import Constant, Map
from tilewright.program.terms import Apply, Number, Symbol, Term, subterms
from tilewright.program.text import format_graph
from tilewright.synthesis.repertoire import repertoire_of


def with_exact_constants(graph: Graph, target: Target) -> tuple[Graph, list[str]]:
    """The graph as it is read, and each reading in words. Only instructions whose functions the
    program applies too are considered, so no other program changes."""
    applied = {node.operator.function for node in graph.nodes if isinstance(node.operator, Map)}
    exact = {np.float32(constant_value(term)): term for term in _irrationals(target, applied)}
    readings = []

    def read(node: Node, operands: tuple[Node, ...]) -> Node:
        match node.operator:
            case Constant(Fraction() as value, DType.REAL) if abs(value) < DType.F32.largest:
                if term := exact.get(np.float32(value)):
                    spelled = format_graph(Graph((), (_node(term),)), ())
                    readings.append(f"{float(value)!r} is read as {spelled}")
                    return _node(term)
        return Node(node.operator, operands)

    return graph.rebuilt(read)[0], readings


def _irrationals(target: Target, applied: set[str]) -> Iterator[Term]:
    for form in repertoire_of(target).forms:
        if form.functions and form.functions <= applied:
            operands = (c for term in subterms(form.body) if term.tensors for c in term.children)
            yield from (term for term in operands if isinstance(term, Apply) and term.is_constant)


def _node(term: Term) -> Node:
    match term:
        case Number(value):
            return constant(value)
        case Symbol(name):
            return constant(name)
        case Apply("multiply", (left, Apply("reciprocal", (right,)))):
            return Node(Map("divide"), (_node(left), _node(right)))
        case Apply(function, arguments):
            return Node(Map(function), tuple(map(_node, arguments)))
    raise TypeError(term)
