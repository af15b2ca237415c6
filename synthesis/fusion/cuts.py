"""Where a graph can be cut into stages, and the sets of cuts that a search starts from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable

from tilewright.program.ir.functions import HELD
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.operators import Cast, Contract, Map, Reduce, Reshape, Scan, View

MOST_FUSED = 40  # operators in one stage
_REDUCTION_WEIGHT = 6  # choosing instructions for a reduction takes as long as for this many maps
_FAR_LARGER = 2  # times the size of both factors
_LEAST_REPEATS = 4
_SHORTEST_PERIOD = 12  # operators; shorter repetitions share a stage


def _only_moves(node: Node) -> bool:
    widens = isinstance(node.operator, Cast) and node.dtype.holds(node.operands[0].dtype)
    return widens or isinstance(node.operator, View | Reshape) or node.operator == Map(HELD)


def is_reduction(node: Node) -> bool:
    return isinstance(node.operator, Contract | Reduce | Scan)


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


def shared_products(users: dict[Node, list[Node]]) -> frozenset[Node]:
    """Each product that several operators use, after the maps that only follow it.

    Computing one again costs more than keeping it, and two roundings of it would not be equal."""
    found = set()
    for node in (node for node in users if isinstance(node.operator, Contract)):
        while len(some := set(users.get(node, ()))) == 1 and _follows(user := some.pop(), node):
            node = user
        if len(set(users.get(node, ()))) > 1:
            found.add(node)
    return frozenset(found)


def _follows(user: Node, node: Node) -> bool:
    return isinstance(user.operator, Map) and user.type.size == node.type.size


def around_wide_values(graph: Graph, users: dict[Node, list[Node]]) -> frozenset[Node]:
    """Cuts that keep out of main memory what is far larger than its factors, as attention's scores
    are. Each stage that needs such a value computes it again, and no other product is repeated.
    There are none if the graph has no such value."""
    if not (wide := _wide(graph, users)):
        return frozenset()
    narrow = [node for node in graph.nodes if node in users and node not in wide]
    factors = {n for n in narrow if any(isinstance(user.operator, Contract) for user in users[n])}
    inside, stages, shared = products_inside(graph, factors), dict[Node, set[Node]](), set[Node]()
    factors = {node for node in factors if inside[node]}
    for node in reversed(graph.nodes):
        own = stages.get(node, set())
        if len(own) > 1 and node in users and node not in wide and inside[node]:
            shared.add(node)
        own = {node} if node in factors | shared or node in graph.outputs else own
        for operand in node.operands:
            stages.setdefault(operand, set()).update(own)
    inside = products_inside(graph, factors | shared)
    return frozenset(node for node in factors | shared if inside[node])


def _wide(graph: Graph, users: dict[Node, list[Node]]) -> set[Node]:
    """Products that are far larger than their factors, and the elementwise work on them."""
    wide = set[Node]()
    for node in (node for node in graph.nodes if node in users):
        factors = sum(min(o.type.size, moved_from(o).type.size) for o in node.operands)
        if node in wide or (node.multiply_adds and node.type.size >= _FAR_LARGER * factors):
            wide |= {node, *(user for user in users[node] if _follows(user, node))}
    return wide.intersection(users)


def moved_from(node: Node) -> Node:
    return moved_from(node.operands[0]) if _only_moves(node) else node


def products_inside(graph: Graph, cuts: Collection[Node]) -> dict[Node, frozenset[Node]]:
    """Those that a stage for each node would compute."""
    inside: dict[Node, frozenset[Node]] = {}
    for node in graph.nodes:
        own = frozenset([node] if isinstance(node.operator, Contract) else [])
        inside[node] = own.union(*(inside[o] for o in node.operands if o not in cuts))
    return inside


def bounded(
    graph: Graph, cuts: Iterable[Node], most: int = MOST_FUSED, weighed: bool = False
) -> frozenset[Node]:
    """These cuts, and more wherever a stage would grow too long. If `weighed`, reductions count
    for more."""
    kept = set(cuts)
    inside: dict[Node, frozenset[Node]] = {}
    for node in graph.nodes:
        above = frozenset().union(*(inside[o] for o in node.operands if o not in kept))
        inside[node] = above if _only_moves(node) or not node.operands else above | {node}
        reductions = sum(map(is_reduction, inside[node])) if weighed else 0
        length = len(inside[node]) + (_REDUCTION_WEIGHT - 1) * reductions
        if length >= most and not _only_moves(node) and node not in graph.outputs:
            kept.add(node)
    return frozenset(kept)


def repeating(graph: Graph, users: dict[Node, list[Node]]) -> frozenset[Node]:
    """In a long program that repeats itself, cuts at the same place in each repetition, where the
    fewest values are live. The stages between them are alike, so one schedule serves them all."""
    if len(users) <= MOST_FUSED:
        return frozenset()
    places: dict[object, list[Node]] = {}
    for node in (node for node in graph.nodes if node in users):
        places.setdefault(_surroundings(node, 3), []).append(node)
    live = _live_after(graph, users)
    repeats = [nodes for nodes in places.values() if len(nodes) >= _LEAST_REPEATS]
    if not repeats:
        return frozenset()
    most = max(map(len, repeats))
    common = (nodes for nodes in repeats if 4 * len(nodes) >= most)
    best = min(common, key=lambda some: (round(sum(live[n] for n in some) / len(some)), len(some)))
    return frozenset(best[:: max(1, round(_SHORTEST_PERIOD * len(best) / len(users)))])


def _surroundings(node: Node, depth: int) -> object:
    operands = node.operands if depth and not _only_moves(node) else ()
    kind = getattr(node.operator, "function", type(node.operator))
    return kind, node.shape, *(_surroundings(operand, depth - 1) for operand in operands)


def _live_after(graph: Graph, users: dict[Node, list[Node]]) -> dict[Node, int]:
    last_uses = Counter(some[-1] for some in users.values())
    live, count = {}, 0
    for node in graph.nodes:
        live[node] = count = count + (node in users) - last_uses[node]
    return live
