"""Constants as terms and as nodes, and the reading of a literal as an instruction's constant."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

import numpy as np

from tilewright.hardware.target import Target
from tilewright.program.builders.arithmetic import elementwise
from tilewright.program.builders.movement import constant
from tilewright.program.interpreter.terms import constant_value
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.elements import Elements
from tilewright.program.ir.graph import Graph, Node, walk
from tilewright.program.ir.operators import Cast, Constant, Map, View
from tilewright.program.ir.terms import Apply, Number, Read, Symbol, Term, inverse, subterms
from tilewright.program.printing.graph import format_graph
from tilewright.synthesis.instructions.table import instruction_table

_PLAIN = Constant | Map | Cast
_COMMON = frozenset(["reciprocal", "maximum"])  # these a program may spell in other ways


@lru_cache(maxsize=4096)
def scalar_term(node: Node) -> Term | None:
    """The constant that every element of the node is, if it plainly is one."""
    scalar = node.operands[0] if isinstance(node.operator, View) else node
    if scalar.shape or not all(isinstance(n.operator, _PLAIN) for n in walk([scalar])):
        return None
    return Elements({}).of(scalar, ())


def node_of(term: Term, argument: Node | None = None) -> Node:
    """An elementwise term as a node, with `argument` for whatever it reads."""
    match term:
        case Number(value):
            return constant(value)
        case Symbol(name):
            return constant(name)
        case Read() if argument:
            return argument
        case Apply("multiply", (left, Apply("reciprocal", (right,)))):
            return elementwise("divide", node_of(left, argument), node_of(right, argument))
        case Apply(function, parts):
            return elementwise(function, *(node_of(part, argument) for part in parts))
    raise TypeError(term)


def with_exact_constants(graph: Graph, target: Target) -> tuple[Graph, list[str]]:
    """The graph with each literal read as the constant that has the same float32, and each reading
    in words. Only instructions whose functions the program applies too are considered, so no other
    program changes."""
    applied = {node.operator.function for node in graph.nodes if isinstance(node.operator, Map)}
    exact = {np.float32(constant_value(term)): term for term in _constants(target, applied)}
    readings = []

    def read(node: Node, operands: tuple[Node, ...]) -> Node:
        match node.operator:
            case Constant(Fraction() as value, DType.REAL) if abs(value) < DType.F32.largest:
                term = exact.get(np.float32(value))
                if term and term is not Number(value):
                    spelled = format_graph(Graph((), (node_of(term),)), ())
                    readings.append(f"{float(value)!r} is read as {spelled}")
                    return node_of(term)
        return Node(node.operator, operands)

    return graph.rebuilt(read)[0], readings


def _constants(target: Target, applied: set[str]) -> Iterator[Term]:
    """Those that float32 does not hold; also multiplied out, inverted and negated."""
    for form in instruction_table(target).forms:
        if (own := form.functions - _COMMON) and own <= applied:
            operands = (c for term in subterms(form.body) if term.tensors for c in term.children)
            inexact = [term for term in operands if term.is_constant and not _is_held(term)]
            for term in (*inexact, *(a * b for a, b in itertools.combinations(inexact, 2))):
                yield from (term, -term, _inverted(term), -_inverted(term))


def _is_held(term: Term) -> bool:
    return float(np.float32(constant_value(term))) == constant_value(term)


def _inverted(term: Term) -> Term:
    is_inverse = isinstance(term, Apply) and term.function == "reciprocal"
    return term.children[0] if is_inverse else inverse(term)
