"""Regions: groups of a model's nodes as graphs of their own, equal wherever the work is equal."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tilewright.hardware.backend import backend_of
from tilewright.program.builders.movement import coordinates, permute, view
from tilewright.program.ir.graph import Graph, Node, input_node, walk
from tilewright.program.ir.operators import Contract, Gather, Input, Pad, View
from tilewright.program.ir.sizes import usual
from tilewright.synthesis.plans.grouping import Group, groups, halves
from tilewright.synthesis.plans.placement import Placement, Role, behind_aliases

_LONG_RUN, _FEW_USES = 256, 32  # elements, and rows that meet each
_BEYOND_CACHES = 256 << 20  # bytes of all weights


@dataclass(frozen=True, eq=False)
class Region:
    """`graph` gives `writes` from `reads`. Those are nodes over the model's inputs."""

    members: Group
    graph: Graph
    reads: tuple[Node, ...]
    writes: tuple[Node, ...]
    host_reason: str | None = None  # None for a kernel
    const: tuple[int, ...] = ()  # the positions of the weights that its kernel may pack beforehand

    @property
    def key(self) -> str:
        """Equal for regions that can share a kernel."""
        return " ".join([self.graph.key, *map(str, self.const)])


def cut(placement: Placement) -> list[Region]:
    hosted = [_region((node,), placement, reason) for node, reason in placement.reasons.items()]
    return [*hosted, *(_region(group, placement) for group in groups(placement))]


def without_kernel(region: Region, reason: str, placement: Placement) -> list[Region]:
    """What stands in for a region that got no kernel: its halves, or in the end the host."""
    if len(region.members) == 1:
        return [_region(region.members, placement, reason)]
    return [_region(half, placement) for half in halves(region.members, placement)]


def in_order(regions: Sequence[Region], placement: Placement) -> list[Region]:
    """Each region after those that it reads, and otherwise as the graph has them."""
    makers = {node: region for region in regions for node in region.members}
    waits: dict[Region, set[Region]] = {}
    readers: dict[Region, list[Region]] = {region: [] for region in regions}
    for region in regions:
        sources = (s for node in region.members for s in placement.sources[node])
        waits[region] = {makers[s] for s in sources if s in makers} - {region}
        for maker in waits[region]:
            readers[maker].append(region)
    ready = sorted(placement.position[r.members[-1]] for r in regions if not waits[r])
    ordered = []
    while ready:
        ordered.append(region := makers[placement.graph.nodes[heapq.heappop(ready)]])
        for reader in readers[region]:
            waits[reader].remove(region)
            if not waits[reader]:
                heapq.heappush(ready, placement.position[reader.members[-1]])
    return ordered


def recomposes(regions: Sequence[Region], placement: Placement) -> bool:
    """Whether the regions, run in this order, build the model's own results node for node.

    It trusts only the regions' graphs and their wiring, and not how they were chosen."""
    plain = _plain([*placement.graph.outputs, *(read for r in regions for read in r.reads)])
    made = set(placement.having(Role.ARGUMENT))

    def exists(node: Node) -> bool:
        return (base := behind_aliases(node)) in made or base not in placement.varying

    for region in regions:
        given = [plain[read] for read in region.reads]
        if [node.type for node in given] != [node.type for node in region.graph.inputs]:
            return False
        built = _applied(region.graph, given)
        if not all(map(exists, region.reads)) or built != tuple(map(plain.get, region.writes)):
            return False
        made.update(region.writes)
    return all(map(exists, placement.graph.outputs))


def _applied(graph: Graph, given: Sequence[Node]) -> tuple[Node, ...]:
    def make(node: Node, operands: tuple[Node, ...]) -> Node:
        is_input = isinstance(node.operator, Input)
        return given[graph.inputs.index(node)] if is_input else _merged(node, operands)

    return graph.rebuilt(make)[0].outputs


def _plain(roots: Iterable[Node]) -> dict[Node, Node]:
    return Graph((), tuple(roots)).rebuilt(_merged)[1]


def _merged(node: Node, operands: tuple[Node, ...]) -> Node:
    """The node over other operands. A view of a view is one view, and padding comes before a
    permutation, so permutations cancel."""
    if isinstance(node.operator, View):
        return view(operands[0], node.shape, node.operator.source(coordinates(len(node.shape))))
    if isinstance(pad := node.operator, Pad) and (order := _permutation(operands[0])):
        (image,), fill = operands[0].operands, operands[1]
        widths = tuple(pad.widths[order.index(axis)] for axis in range(len(order)))
        # Axes of one element have no order that a view could tell.
        if all(n != 1 or not any(pair) for n, pair in zip(image.shape, widths, strict=True)):
            return permute(Node(Pad(widths), (image, fill)), order)
    return Node(node.operator, operands)


def _permutation(node: Node) -> list[int] | None:
    """The order with which `permute` makes the node, if it does."""
    if not isinstance(node.operator, View):
        return None
    source, rows = node.operands[0], node.operator.steps
    units = (axis for axis, extent in enumerate(source.shape) if extent == 1)
    along = ([a for a, row in enumerate(rows) if row[own]] for own in range(len(node.shape)))
    order = [some[0] if some else next(units, -1) for some in along]
    return (
        order if sorted(order) == [*range(len(rows))] and permute(source, order) is node else None
    )


def _region(members: Group, placement: Placement, host_reason: str | None = None) -> Region:
    inside = set(members)
    writes = tuple(
        node
        for node in members
        if node in placement.results or not inside.issuperset(placement.users[node])
    )
    edge = _Edge(inside, placement)
    copies: dict[Node, Node] = {}
    reads: dict[Node, Node] = {}
    packs = backend_of(placement.target).packs_weights and host_reason is None
    in_place: set[Node] = set()

    def argument(node: Node) -> Node:
        return reads.setdefault(node, input_node(len(reads), *node.type))

    def laid_out(node: Node, order: Sequence[int]) -> Node:
        back = [order.index(axis) for axis in range(len(order))]
        return permute(argument(permute(node, order)), back)

    def operand(user: Node, position: int) -> Node:
        node = user.operands[position]
        if isinstance(user.operator, Contract) and _is_weight(node, placement) and not host_reason:
            if packs and (order := _streamed(user, position, placement)):
                in_place.add(permute(node, order))
                return laid_out(node, order)
            return laid_out(node, _layout(user.operator, position))
        if node not in edge:
            return copies[node]
        if isinstance(user.operator, Gather):  # few rows of a table are read, so none is packed
            in_place.add(node)
        return (
            laid_out(node, placement.orders[node]) if node in placement.orders else argument(node)
        )

    def as_stored(node: Node) -> bool:
        """Whether it pads a reordered argument, or views that. Its kernel should see the order."""
        if isinstance(node.operator, View):
            return node.operands[0] not in edge and as_stored(node.operands[0])
        if not isinstance(node.operator, Pad):
            return False
        image = node.operands[0]
        return image in edge and image in placement.orders and not isinstance(image.operator, View)

    def result(node: Node) -> Node:
        order = placement.orders.get(node)
        return permute(copies[node], order) if order else copies[node]

    for node in walk(writes, stop=edge):
        if node not in edge:
            operands = tuple(operand(node, n) for n in range(len(node.operands)))
            copies[node] = (
                _merged(node, operands) if as_stored(node) else Node(node.operator, operands)
            )
    graph = Graph(tuple(reads.values()), tuple(map(result, writes)))
    fixed = {*reads} - placement.varying - in_place
    const = (n for n, read in enumerate(reads) if packs and read in fixed)
    stored = tuple(map(placement.as_stored, writes))
    return Region(members, graph, tuple(reads), stored, host_reason, tuple(const))


class _Edge(set[Node]):
    """The tensors that a group reads from outside, each in the shape that it is read in."""

    def __init__(self, inside: set[Node], placement: Placement) -> None:
        seen, stack = set(inside), list(inside)
        while stack:
            for node in set(stack.pop().operands) - seen:
                seen.add(node)
                base = behind_aliases(node) if node in placement.varying else node
                reordered = base is not node and base in placement.orders  # and so has no aliases
                # A kernel must know that it reads what it overwrites.
                reordered |= base is not node and base in placement.overwritten
                if base in inside or placement.roles[base] is Role.INLINE or reordered:
                    stack.append(node)
                else:
                    self.add(node)


def _is_weight(node: Node, placement: Placement) -> bool:
    """A factor that is one number throughout counts too: a kernel for it would fit no other."""
    filled = node in placement.literals and node.dtype.is_stored
    return filled or placement.roles[node] is Role.PREPARED


def _streamed(product: Node, position: int, placement: Placement) -> list[int] | None:
    """The order in which a weight is given, if it is best read there: long runs are summed, and
    each element is used so seldom that the product waits for memory. Packing would double that."""
    weight, contract = product.operands[position], product.operator
    assert isinstance(contract, Contract)
    order = [*range(len(weight.shape))] if not weight.operands else _permutation(weight)
    if not order or (weight.operands and weight.operands[0].operands):
        return None
    summed = (contract.right if position else contract.left)[order[-1]] not in contract.result
    uses = _FEW_USES if placement.weight_bytes >= _BEYOND_CACHES else 1
    seldom = weight.dtype.is_float and usual(product.multiply_adds) <= uses * weight.type.size
    return order if summed and seldom and weight.shape[order[-1]] >= _LONG_RUN else None


def _layout(product: Contract, position: int) -> list[int]:
    """The order in which to store a weight's axes: batches, then those that are summed over, then
    the rest. A matrix engine lays a summed axis across its partitions and streams the rest."""
    own, other = (product.right, product.left) if position else (product.left, product.right)

    def rank(axis: int) -> int:
        return 1 if own[axis] not in product.result else 0 if own[axis] in other else 2

    return sorted(range(len(own)), key=rank)
