"""How large made-up inputs may be, where a graph multiplies them."""

import math

from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.operators import Cast, Contract, Reshape, View


def input_scales(graph: Graph) -> dict[Node, float]:
    """One input of each product is as small as a trained weight. Otherwise later layers would
    overflow, or underflow into subnormals, which some processors are slow at."""
    scales: dict[Node, float] = {}
    for node in graph.nodes:
        if isinstance(node.operator, Contract):
            given = [o for o in map(_origin, node.operands) if o in graph.inputs]
            if given:
                scales[given[-1]] = 1 / math.sqrt(node.multiply_adds / node.type.size)
    return scales


def _origin(node: Node) -> Node:
    while isinstance(node.operator, View | Reshape | Cast):
        node = node.operands[0]
    return node
