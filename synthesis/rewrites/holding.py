"""Keeps the values that rewrites add to an f16 program in float32, where they cannot overflow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tilewright.program.ir.functions import HELD
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.holding import in_float32, overflows_early
from tilewright.program.ir.operators import Map
from tilewright.synthesis.rewrites.step import RewriteStep
from tilewright.verifier.floats.rules import new_values


def holding_moves(source: Graph, derivation: Sequence[RewriteStep]) -> Iterator[RewriteStep]:
    """Those that follow the derivation."""
    if not derivation or not overflows_early(source.storage):
        return
    graph, new = source, set[Node]()
    for move in derivation:
        graph, now = graph.rebuilt(move.applied)
        new = {now[node] for node in new if node in now}
        new |= new_values(move.before, move.after, move.leaves)
    new -= in_float32(graph)
    # From the last, since a move changes only the nodes after its own.
    for node in (n for n in reversed(graph.nodes) if n in new and n not in graph.outputs):
        yield RewriteStep("hold a new value in float32", node, Node(Map(HELD), (node,)), (node,))
