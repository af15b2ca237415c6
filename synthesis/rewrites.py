"""Finds a graph's proved variants, the least work first."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from tilewright.hardware.target import Target
from tilewright.program.graph import Graph
from tilewright.synthesis.floor import rough_work
from tilewright.synthesis.moves import Move, moves
from tilewright.synthesis.policy import OPTIMIZER_VERSION, Memo
from tilewright.verifier.solver import Solver
from tilewright.verifier.steps import prove_rewrite
from tilewright.verifier.verdicts import Proved

_MOST_VARIANTS = 24
_MOST_MOVES = 64  # tried from each variant
_DETOUR = 2.0  # a step may multiply the work by this much, on the way to something better


@dataclass(frozen=True)
class Variant:
    graph: Graph
    derivation: tuple[Move, ...] = ()


def proved_variants(
    graph: Graph,
    target: Target,
    solver: Solver,
    memo: Memo | None = None,
    expired: Callable[[], bool] = lambda: False,
) -> list[Variant]:
    """The source comes first. Each step to any other is proved, or remembered as proved."""
    neighbours = cache(lambda node: list(moves(node)))
    arrival = itertools.count()
    frontier = [(rough_work(graph, target), next(arrival), Variant(graph))]
    found: dict[Graph, Variant] = {}
    while frontier and len(found) < _MOST_VARIANTS and not (found and expired()):
        work, _, variant = heapq.heappop(frontier)
        if variant.graph in found:
            continue
        if variant.derivation and not _holds(variant.derivation[-1], solver, memo):
            continue
        found[variant.graph] = variant
        nodes = itertools.takewhile(lambda _: not expired(), variant.graph.nodes)
        for move in itertools.islice(
            itertools.chain.from_iterable(map(neighbours, nodes)), _MOST_MOVES
        ):
            moved = variant.graph.replaced(move.before, move.after)
            more = rough_work(moved, target)
            # Elementwise operators can be rearranged without end, so only a saving counts.
            if more < work * (1 - 1e-9 if move.elementwise else _DETOUR):
                longer = Variant(moved, (*variant.derivation, move))
                heapq.heappush(frontier, (more, next(arrival), longer))
    return list(found.values())


def _holds(move: Move, solver: Solver, memo: Memo | None) -> bool:
    key = f"{OPTIMIZER_VERSION}:{Graph((), (move.before, move.after)).key}"
    if memo is not None and memo.recall(key) == "proved":
        return True
    proved = isinstance(prove_rewrite(move.before, move.after, move.leaves, solver), Proved)
    if memo is not None and proved:
        memo.remember(key, "proved")
    return proved
