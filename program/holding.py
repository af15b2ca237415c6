"""The values that a half-width program must not store in its own dtype."""

from __future__ import annotations

from tilewright.program.dtypes import DType
from tilewright.program.functions import HELD
from tilewright.program.graph import Graph, Node
from tilewright.program.operators import Map, Reduce


def in_float32(graph: Graph) -> set[Node]:
    holds = [node for node in graph.nodes if node.operator in (Map(HELD), Map("in_f32"))]
    held = {*holds, *(node.operands[0] for node in holds), *filter(is_narrow_sum, graph.nodes)}
    return {node for node in held if node.dtype.is_float}


def overflows_early(dtype: DType) -> bool:
    """Whether it lacks the range of float32. bf16 has all of it."""
    return dtype.is_float and dtype.largest < DType.F32.largest / 2


def is_narrow_sum(node: Node) -> bool:
    """It may be part of a mean, which NumPy and torch never store."""
    adds = isinstance(node.operator, Reduce) and node.operator.function == "add"
    return adds and overflows_early(node.dtype)
