"""The dtype in which a program's results are stored."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from tilewright.program.builders.arithmetic import cast
from tilewright.program.ir.dtypes import DType, promote
from tilewright.program.ir.graph import Graph, Node, walk


def finished_graph(
    inputs: Sequence[Node], results: Sequence[Node], asked_casts: Collection[Node]
) -> Graph:
    """Float results get the widest float dtype among the inputs, except those that have theirs
    from one of `asked_casts`, and those of 64 or 8 bits. Integers with no dtype yet get NumPy's."""
    floats = [node.dtype for node in inputs if node.dtype.is_float and node.dtype.has_arithmetic]
    widest = promote(*floats) if floats else DType.F32
    decided = _decided(inputs, results, asked_casts) if asked_casts else set()

    def stored(node: Node) -> Node:
        if not node.dtype.is_float:
            return node if node.dtype.is_stored else cast(node, DType.I64)
        kept = node.dtype is DType.F64 or not node.dtype.has_arithmetic
        asked = kept or (node in decided and node.dtype.is_stored)
        return node if asked else cast(node, widest)

    return Graph(tuple(inputs), tuple(map(stored, results)))


def _decided(inputs: Sequence[Node], results: Sequence[Node], casts: Collection[Node]) -> set[Node]:
    """The nodes whose dtype comes from a cast. That of a constant table speaks only for itself."""
    varying, decided = set(inputs), set[Node]()
    for node in walk(results):
        if not varying.isdisjoint(node.operands):
            varying.add(node)
        heeded = (o for o in node.operands if o in varying or node not in varying)
        if node in casts or any(o in decided and o.dtype is node.dtype for o in heeded):
            decided.add(node)
    return decided
