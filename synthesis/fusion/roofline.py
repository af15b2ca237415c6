"""What a graph must cost on a target, whatever its schedule."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.operators import (
    Cast,
    Concatenate,
    Gather,
    Iota,
    Map,
    Overwrite,
    Reshape,
    Scatter,
    View,
)
from tilewright.program.ir.terms import Apply, Reduction
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.masks import share_kept
from tilewright.synthesis.fusion.partition import Partitioner
from tilewright.synthesis.fusion.stage import Stage


def floor_us(variants: Sequence[Graph], partitioner: Partitioner) -> float:
    """A launch, plus the slower of moving each tensor once and the fewest matrix operations."""
    target = partitioner.target
    traffic = min(traffic_ns(graph, target) for graph in variants)
    return target.launch_us + max(least_product_ns(variants, partitioner), traffic) / 1e3


def least_product_ns(variants: Sequence[Graph], partitioner: Partitioner) -> float:
    return min(_product_ns(g, partitioner.target) * _unmasked(g, partitioner) for g in variants)


def _product_ns(graph: Graph, target: Target) -> float:
    return sum(
        node.multiply_adds / min(target.peak_for(_source(o).dtype) for o in node.operands)
        for node in graph.nodes
        if node.multiply_adds
    )


@lru_cache(maxsize=64)
def _unmasked(graph: Graph, partitioner: Partitioner) -> float:
    """The share of its multiply-adds that no mask of positions makes needless."""
    every, hidden = sum(node.multiply_adds for node in graph.nodes), 0.0
    if every and any(isinstance(node.operator, Iota) for node in graph.nodes):
        with suppress(Infeasible):
            hidden = sum(_hidden(stage) for stage, _ in partitioner(graph, ()).stages)
    return max(1 - hidden / max(every, 1), 0)


def _hidden(stage: Stage) -> float:
    terms, extents = stage.terms, dict(stage.extents)
    for scan in (term for term in terms if isinstance(term, Reduction) and term.stop.free):
        extents[scan.variable] = scan.stop.bounds(extents)[1]
    summed = {t.body for t in terms if isinstance(t, Reduction) and t.function == "add"}
    products = [t for t in summed if isinstance(t, Apply) and t.function == "multiply"]
    return sum(
        math.prod(extents[axis] for axis in product.free) * (1 - share_kept(guards, stage.extents))
        for guards in stage.supports.values()
        for product in products
        if all(guard.free <= product.free for guard in guards)
    )


def _source(node: Node) -> Node:
    """A product's operand need be no wider than it was before it was widened."""
    while isinstance(node.operator, Cast | View) and node.dtype.holds(node.operands[0].dtype):
        node = node.operands[0]
    return node


def traffic_ns(graph: Graph, target: Target) -> float:
    return backend_of(target).moving_ns(traffic_bytes(graph))


def traffic_bytes(graph: Graph) -> int:
    """Of a table only the rows that are picked count, and of an argument that is updated in place
    only the part that changes, unless more of it is read."""
    written = {node: _changed(node) for node in graph.outputs}
    touched = Counter({n: n.type.size for n in graph.outputs if n.operator != Overwrite()})
    for node in reversed(graph.nodes):
        if touched[node] or node in written:
            for operand, count in _reads(node, touched[node] - written.get(node, 0)):
                touched[operand] += count
    read = [(node, min(touched[node], node.type.size)) for node in graph.inputs]
    moved = (*read, *((node, written[node]) for node in graph.outputs))
    return sum(count * node.dtype.bits for node, count in moved) // 8


def _reads(node: Node, besides: int) -> Iterator[tuple[Node, int]]:
    """Tensors with how many of their elements it needs. Others read so many `besides` the new."""
    match node.operator, node.operands:
        case Gather(), (table, picks):
            while isinstance(table.operator, View | Reshape | Cast):
                (table,) = table.operands
            yield from ((table, node.type.size), (picks, picks.type.size))
        case Overwrite(), (old, new):
            yield old, max(besides, 0)
            yield from ((part, part.type.size) for part, _ in _news(new, old))
        case View(), (operand,):
            yield operand, node.type.size
        case _:
            yield from ((operand, operand.type.size) for operand in node.operands)


def _changed(result: Node) -> int:
    if result.operator != Overwrite():
        return result.type.size
    parts = _news(*reversed(result.operands))
    return min(sum(part.type.size for part, is_value in parts if is_value), result.type.size)


def _news(node: Node, old: Node) -> Iterator[tuple[Node, bool]]:
    """What an update is made from besides the old tensor, and whether each is values or rows."""
    match node.operator, node.operands:
        case Scatter(), (table, values, picks):
            yield from (*_news(table, old), (values, True), (picks, False))
        case Concatenate(), parts:
            yield from (found for part in parts for found in _news(part, old))
        case Map(function), (inner,) if function == f"to_{old.dtype}":
            yield from _news(inner, old)
        case _ if _source(node) is not old:
            yield node, True
