"""What a graph must cost on a target, whatever its schedule."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from tilewright.hardware.target import Target
from tilewright.program.graph import Graph, Node, walk
from tilewright.program.operators import Cast, Map, Reduce, Scan, View


def floor_us(variants: Sequence[Graph], target: Target) -> float:
    """A launch, plus the slower of moving each tensor once and the fewest matrix operations."""
    products = min(_product_ns(graph, target) for graph in variants)
    return target.launch_us + max(products, _traffic_ns(variants[0], target)) / 1e3


def rough_work(graph: Graph, target: Target) -> float:
    """Nanoseconds, if each lane worked on one element a nanosecond and nothing overlapped."""
    elementwise = (n for n in graph.nodes if isinstance(n.operator, Map | Reduce | Scan))
    elements = sum(node.operands[0].type.size for node in elementwise)
    return _product_ns(graph, target) + elements / target.work_memory.partitions


def _product_ns(graph: Graph, target: Target) -> float:
    rates = target.peak_multiply_adds_per_ns
    return sum(
        node.multiply_adds
        / min(rates.get(_source(o).dtype, max(rates.values())) for o in node.operands)
        for node in graph.nodes
        if node.multiply_adds
    )


def _source(node: Node) -> Node:
    """A product's operand need be no wider than it was before it was widened."""
    while isinstance(node.operator, Cast | View) and node.dtype.holds(node.operands[0].dtype):
        node = node.operands[0]
    return node


def _traffic_ns(graph: Graph, target: Target) -> float:
    touched = Counter({node: node.type.size for node in graph.outputs})
    for node in walk(graph.outputs):
        for operand in node.operands:
            seen = node if isinstance(node.operator, View) else operand
            touched[operand] += seen.type.size
    read = sum(min(touched[node], node.type.size) * node.dtype.bytes for node in graph.inputs)
    written = sum(node.type.size * node.dtype.bytes for node in graph.outputs)
    return (read + written) / target.peak_bytes_per_ns
