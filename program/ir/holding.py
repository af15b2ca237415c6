"""The values that a half-width program must not store in its own dtype."""

from __future__ import annotations

from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import HELD
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.integer_ranges import terms_summed
from tilewright.program.ir.model import Model
from tilewright.program.ir.operators import Map, Reshape, View


def in_float32(graph: Graph) -> set[Node]:
    held = set[Node]()
    for node in reversed(graph.nodes):
        moves = node in held and isinstance(node.operator, View | Reshape)
        if moves or node.operator in (Map(HELD), Map("in_f32")):
            held.update([node, *node.operands])
    return {node for node in held if node.dtype.is_float}


def inner_products(model: Model) -> set[Node]:
    """Products and sums in f16 inside one operator of the model's file, such as the squares of a
    norm and the scores of attention. The file's own runtime has them in float32."""
    origins, graph = model.origins, model.program.graph
    products = {node for node in graph.nodes if overflows_early(node.dtype) and _may_grow(node)}
    for user in graph.nodes:
        ends = user.operator in (Map("add"), Map(HELD)) or user.multiply_adds
        inside = origins.get(user)
        products -= {_moved(o) for o in user.operands if ends or origins.get(o) != inside}
    return products.intersection(origins).difference(map(_moved, graph.outputs))


def _moved(node: Node) -> Node:
    while isinstance(node.operator, View | Reshape):
        node = node.operands[0]
    return node


def _may_grow(node: Node) -> bool:
    return node.operator in (Map("multiply"), Map("square")) or terms_summed(node) > 0


def overflows_early(dtype: DType) -> bool:
    """Whether it lacks the range of float32."""
    return dtype.is_float and dtype.largest < DType.F32.largest / 2
