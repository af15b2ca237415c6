"""Writes the wrap-around of integers into two programs that are to be compared.

Sums and products are right up to a multiple of 2^bits in any order. So a value is wrapped only
where it is used in another way, and the laws of arithmetic still apply inside."""

from __future__ import annotations

from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import WRAPPINGS
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.integer_ranges import RANGES, integer_ranges, is_modular
from tilewright.program.ir.operators import Cast, Concatenate, Map, Pad


def with_wraparound(left: Graph, right: Graph) -> tuple[Graph, Graph]:
    """Where one result is wrapped so is the other, which changes no value: `a + b - b` is `a`."""
    wrapper = _Wrapper(Graph(left.inputs, left.outputs + right.outputs))
    twins = dict(zip(left.outputs, right.outputs, strict=False))
    wrapped = {
        node
        for pair in twins.items()
        if pair[0].dtype is pair[1].dtype and not wrapper.loose.isdisjoint(pair)
        for node in pair
    }

    def rewritten(graph: Graph) -> Graph:
        results = (wrapper.wrapped(n) if n in wrapped else wrapper.exact(n) for n in graph.outputs)
        return Graph(graph.inputs, tuple(results))

    return rewritten(left), rewritten(right)


class _Wrapper:
    def __init__(self, graph: Graph) -> None:
        self.loose: set[Node] = set()  # whose counterparts may be off by a multiple of 2^bits
        self._new: dict[Node, Node] = {}
        ranges = integer_ranges(graph.nodes, wrapping=True)
        for node in graph.nodes:
            kept = [operand for operand in node.operands if self._passes_loose(operand, node)]
            operands = tuple(self._new[o] if o in kept else self.exact(o) for o in node.operands)
            if _narrows(node):
                self._new[node] = operands[0]
                fits = RANGES[node.dtype].holds(ranges[node.operands[0]])
            else:
                self._new[node] = Node(node.operator, operands)
                fits = node not in ranges or RANGES[node.dtype].holds(ranges[node])
            if kept or not fits:
                self.loose.add(node)

    def _passes_loose(self, operand: Node, user: Node) -> bool:
        if operand not in self.loose or not _stored(operand).holds(_stored(user)):
            return False
        chooses = user.operator == Map("where") and operand is not user.operands[0]
        return is_modular(user) or chooses or isinstance(user.operator, Concatenate | Pad)

    def exact(self, node: Node) -> Node:
        return self.wrapped(node) if node in self.loose else self._new[node]

    def wrapped(self, node: Node) -> Node:
        return Node(Map(WRAPPINGS[_stored(node)].name), (self._new[node],))


def _stored(node: Node) -> DType:
    return DType.I64 if node.dtype is DType.INT else node.dtype


def _narrows(node: Node) -> bool:
    """Whether it is a cast of integers that keeps only their low bits."""
    if not (isinstance(node.operator, Cast) and is_modular(node)):
        return False
    source = node.operands[0]
    return not (source.dtype.is_float or node.dtype.holds(_stored(source)))
