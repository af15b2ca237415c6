"""Searches for the places at which a graph is best cut into stages."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tilewright.program.graph import Graph, Node
from tilewright.program.operators import Cast, Contract, Reduce, Reshape, Scan, View
from tilewright.synthesis.rewrites import Variant
from tilewright.synthesis.stages import Infeasible, Staging, staged
from tilewright.synthesis.workshop import Workshop

_MOST_FUSED = 40  # operators in one stage
_SHORTER_STAGES = 12, 5  # tried too, for where a long stage does not fit or cannot be proved


@dataclass(frozen=True, eq=False)
class Design:
    """A variant, cut into stages. `score` is from quick tuning, in microseconds."""

    variant: Variant
    staging: Staging
    merged: bool
    score: float


def _only_moves(node: Node) -> bool:
    widens = isinstance(node.operator, Cast) and node.dtype.holds(node.operands[0].dtype)
    return widens or isinstance(node.operator, View | Reshape)


def cuttable(graph: Graph) -> dict[Node, list[Node]]:
    """Each operator on data whose result others compute with, and those others."""
    source: dict[Node, Node | None] = {}
    users: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        behind = [found for operand in node.operands if (found := source[operand])]
        if _only_moves(node):
            source[node] = source[node.operands[0]]
            continue
        source[node] = node if behind or node in graph.inputs else None
        for used in behind:
            if used.operands:
                users.setdefault(used, []).append(node)
    return users


def unfused(variant: Variant, workshop: Workshop) -> Design:
    """One stage for each operator. Raises `Infeasible` if the target cannot compute one."""
    return _design(variant, _bounded(variant.graph, cuttable(variant.graph)), workshop, merge=False)


def _design(
    variant: Variant, cuts: Iterable[Node], workshop: Workshop, merge: bool = True
) -> Design:
    staging = staged(variant.graph, frozenset(cuts), workshop.target, merge)
    score = sum(workshop.tuner(stage).first().score for stage, _ in staging.stages)
    return Design(variant, staging, merge, score)


def _bounded(graph: Graph, cuts: Iterable[Node], most: int = _MOST_FUSED) -> frozenset[Node]:
    """These cuts, and more wherever a stage would grow too long."""
    kept = set(cuts)
    inside: dict[Node, frozenset[Node]] = {}
    for node in graph.nodes:
        above = frozenset().union(*(inside[o] for o in node.operands if o not in kept))
        inside[node] = above if _only_moves(node) or not node.operands else above | {node}
        if len(inside[node]) >= most and not _only_moves(node) and node not in graph.outputs:
            kept.add(node)
    return frozenset(kept)


def fused(variant: Variant, workshop: Workshop, thorough: bool) -> list[Design]:
    """The design without cuts; if `thorough`, also those from cuts around reductions."""
    users = cuttable(variant.graph)
    products = {node for node in users if isinstance(node.operator, Contract)}
    factors = {
        n for n, some in users.items() if any(isinstance(u.operator, Contract) for u in some)
    }
    reductions = {node for node in users if isinstance(node.operator, Reduce | Scan)}
    joints = frozenset(products | factors | reductions)
    tried: dict[frozenset[Node], Design | None] = {}

    def score(cuts: frozenset[Node]) -> float:
        if cuts not in tried and not (tried and workshop.expired()):
            try:
                tried[cuts] = _design(variant, _bounded(variant.graph, cuts), workshop)
            except Infeasible:
                tried[cuts] = None
        design = tried.get(cuts)
        return design.score if design else math.inf

    best = frozenset[Node]()
    if score(best) == math.inf or thorough:
        seeds = best, frozenset(factors), joints
        shorter = (_bounded(variant.graph, (), most) for most in _SHORTER_STAGES)
        best = min(*seeds, *shorter, key=score)
    for node in (node for node in variant.graph.nodes if thorough and node in joints):
        best = min(best, best ^ {node}, key=score)
    return list(filter(None, tried.values()))
