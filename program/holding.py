"""The values that a half-width program must not store in its own dtype."""

from __future__ import annotations

from tilewright.program.dtypes import DType
from tilewright.program.functions import HELD
from tilewright.program.graph import Graph, Node
from tilewright.program.model import Model
from tilewright.program.operators import Contract, Map, Reduce, Reshape, View


def in_float32(graph: Graph) -> set[Node]:
    held = set(filter(is_narrow_sum, graph.nodes))
    for node in reversed(graph.nodes):
        moves = node in held and isinstance(node.operator, View | Reshape)
        if moves or node.operator in (Map(HELD), Map("in_f32")):
            held.update([node, *node.operands])
    return {node for node in held if node.dtype.is_float}


def inner_products(model: Model) -> set[Node]:
    """Those in f16 inside one operator of the model's file, such as the squares of a norm and the
    scores of attention. The file's own runtime has them in float32."""
    origins, graph = model.origins, model.program.graph
    products = {node for node in graph.nodes if overflows_early(node.dtype) and _multiplies(node)}
    for user in graph.nodes:
        ends = user.operator == Map("add") or not isinstance(user.operator, Map | Reduce)
        products -= {o for o in user.operands if ends or origins.get(o) != origins.get(user)}
    return products.intersection(origins).difference(graph.outputs)


def _multiplies(node: Node) -> bool:
    return node.operator in (Map("multiply"), Map("square")) or isinstance(node.operator, Contract)


def overflows_early(dtype: DType) -> bool:
    """Whether it lacks the range of float32. bf16 has all of it."""
    return dtype.is_float and dtype.largest < DType.F32.largest / 2


def is_narrow_sum(node: Node) -> bool:
    """It may be part of a mean, which NumPy and torch never store."""
    adds = isinstance(node.operator, Reduce) and node.operator.function == "add"
    return adds and overflows_early(node.dtype)
