"""What made-up inputs must heed where a graph indexes one tensor with another."""

from tilewright.program.builders.arithmetic import elementwise
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node, walk
from tilewright.program.ir.operators import Cast, Gather, Scatter
from tilewright.program.ir.operators.lookups import rows_of


def index_limits(graph: Graph) -> dict[Node, int]:
    """For each input from which indices are computed, the rows of the shortest such table."""
    limits, floats = dict[Node, int](), {node for node in graph.nodes if node.dtype.is_float}
    for node in graph.nodes:
        if isinstance(node.operator, Gather | Scatter):
            rows = rows_of(node.operator, node.operands[0].type)
            for given in {*walk(node.operands[-1:], stop=floats)}.intersection(graph.inputs):
                limits[given] = min(rows, limits.get(given, rows))
    return limits


def without_strays(graph: Graph) -> Graph:
    """An index out of range picks the first row, as it does in a kernel that then reports it."""

    def tamed(node: Node, operands: tuple[Node, ...]) -> Node:
        if not isinstance(operator := node.operator, Gather | Scatter):
            return Node(operator, operands)
        rows, picks = rows_of(operator, operands[0].type), Node(Cast(DType.I64), operands[-1:])
        low = elementwise("less", picks, -rows if isinstance(operator, Gather) else 0)
        stray = elementwise("logical_or", low, elementwise("less_equal", rows, picks))
        return Node(operator, (*operands[:-1], elementwise("where", stray, 0, picks)))

    return graph.rebuilt(tamed)[0]
