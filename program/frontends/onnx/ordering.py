"""Puts a graph's nodes in an order in which each follows those that it reads."""

from __future__ import annotations

import graphlib
from collections.abc import Container, Iterator, Sequence

import onnx

from tilewright.program.frontends.onnx.loading import malformed, subgraphs


def _needs(node: onnx.NodeProto) -> Iterator[str]:
    """The names that a node reads, with those that its subgraphs take from around them."""
    yield from filter(None, node.input)
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own |= {sparse.values.name for sparse in graph.sparse_initializer}
        own |= {name for inner in graph.node for name in inner.output}
        read = [name for inner in graph.node for name in _needs(inner)]
        yield from (name for name in (*read, *(o.name for o in graph.output)) if name not in own)


def in_order(nodes: Sequence[onnx.NodeProto], given: Container[str]) -> list[onnx.NodeProto]:
    """The file's own order is kept if it will do."""
    makers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers:
                raise malformed(f"two nodes give the value {name[:200]!r}")
            makers[name] = number
    before: dict[int, list[int]] = {}
    for number, node in enumerate(nodes):
        needs = list(_needs(node))
        if absent := [name for name in needs if name not in makers and name not in given]:
            raise malformed(f"{node.op_type} reads {absent[0][:200]!r}, which nothing gives")
        before[number] = [makers[name] for name in needs if name in makers]
    if all(maker < number for number, earlier in before.items() for maker in earlier):
        return list(nodes)
    try:
        return [nodes[number] for number in graphlib.TopologicalSorter(before).static_order()]
    except graphlib.CycleError as cycle:
        node = nodes[cycle.args[1][0]]
        raise malformed(f"{node.op_type} {node.name[:200]!r} depends on its own result") from None
