"""Finds the work that widens quantised weights. It is done where they are used, so that they stay
narrow in memory."""

from collections.abc import Collection

from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.operators import Cast, Contract, Gather, Input, Map, Reshape, View


def unpackings(graph: Graph, weights: Collection[Node], dtypes: Collection[DType]) -> set[Node]:
    """The steps from weights of one of these dtypes, of 8 bits or fewer, to a table or a factor.
    A convolution uses each weight so often that it is better unpacked beforehand."""
    fixed, widened = set(weights), set[Node]()
    for node in (node for node in graph.nodes if not isinstance(node.operator, Input)):
        if fixed.issuperset(node.operands):
            fixed.add(node)
            narrow = (o for o in node.operands if o in widened or _is_narrow(o, dtypes))
            steps = isinstance(node.operator, Map | Cast | View | Reshape)
            if steps and node.dtype.bits > 8 and any(narrow):
                widened.add(node)
    found = set[Node]()
    for node in reversed(graph.nodes):
        product = isinstance(node.operator, Contract) and not any(map(_has_windows, node.operands))
        if node in found or (node not in fixed and (product or isinstance(node.operator, Gather))):
            found |= widened.intersection(node.operands)
    return found


def _is_narrow(node: Node, dtypes: Collection[DType]) -> bool:
    """Zero points, of which many weights share each, are not worth it."""
    repeats = isinstance(node.operator, View) and node.type.size > node.operands[0].type.size
    quantised = node.dtype.bits <= 8 and node.dtype is not DType.BOOL
    return quantised and node.dtype in dtypes and bool(node.shape) and not repeats


def _has_windows(node: Node) -> bool:
    if isinstance(node.operator, Cast | Reshape):
        return _has_windows(node.operands[0])
    steps = node.operator.steps if isinstance(node.operator, View) else ()
    return any(sum(map(bool, row)) > 1 for row in steps)
