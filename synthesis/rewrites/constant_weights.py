"""Splits a graph in two: the work on its weights alone, and the rest. Loads no solver."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from tilewright.program.analysis.unpacking import unpackings
from tilewright.program.builders.movement import concatenate, coordinates, select
from tilewright.program.interpreter.graph import widens
from tilewright.program.ir.dtypes import STORAGE_DTYPES, DType
from tilewright.program.ir.graph import Graph, Node, input_node, walk
from tilewright.program.ir.holding import in_float32
from tilewright.program.ir.index import flatten
from tilewright.program.ir.integer_ranges import wide_nodes
from tilewright.program.ir.operators import Cast, Contract, Reshape, View
from tilewright.synthesis.rewrites.step import RewriteStep

_BATCH, _SUMMED, _OWN = range(3)  # what an axis of a factor is, in the order of storage
_MANY_PANELS = 8


class Split(NamedTuple):
    """`rest` takes the other arguments, and then the results of `preparing`."""

    preparing: Graph
    rest: Graph


def split(graph: Graph, weights: Sequence[int], kept: Collection[Node] = ()) -> Split:
    """As much work as can be stored moves out, but none past a node that is `kept`."""
    found = _split_at(graph, weights, _frontier(graph, weights, kept, widen=True))
    if composes(found, graph, weights):
        return found
    return _split_at(graph, weights, _frontier(graph, weights, kept, widen=False))


def composes(parts: Split, graph: Graph, weights: Sequence[int]) -> bool:
    """Whether one part after the other is the graph, operator for operator. Only casts that
    change no value are passed over."""
    preparing, rest = parts
    given = [graph.inputs[position] for position in weights]
    others = [node for node in graph.inputs if node not in given]
    fitting = (given, preparing.inputs), ([*others, *preparing.outputs], rest.inputs)
    for one, other in (*fitting, (graph.outputs, rest.outputs)):
        if [node.type for node in one] != [node.type for node in other]:
            return False
    numbers: dict[object, int] = {}

    def values(part: Graph, arguments: Sequence[int]) -> list[int]:
        known = dict(zip(part.inputs, arguments, strict=True))
        for node in (node for node in part.nodes if node not in known):
            operands = tuple(known[operand] for operand in node.operands)
            number = numbers.setdefault((node.operator, operands), len(numbers))
            known[node] = operands[0] if widens(node) else number
        return [known[node] for node in part.outputs]

    own = {node: -1 - position for position, node in enumerate(graph.inputs)}
    prepared = values(preparing, [own[node] for node in given])
    return values(rest, [*(own[n] for n in others), *prepared]) == values(graph, [*own.values()])


def relaid(
    graph: Graph,
    weights: Sequence[int],
    widths: Sequence[int] = (),
    groups: Mapping[DType, int] = MappingProxyType({}),
) -> tuple[Graph, list[RewriteStep], list[Node]]:
    """The graph with each prepared factor of a product stored with its summed axes outermost,
    after those of the batch; the steps to it; and the nodes to keep. Where one of `widths` divides
    a factor's last axis, it is stored in panels of the first that does. Where both factors have a
    dtype in `groups`, so many neighbours along the summed axis lie innermost."""
    steps, kept = list[RewriteStep](), []

    def rewrite(description: str, product: Node, after: Node) -> Graph:
        leaves = dict.fromkeys(map(_narrow, product.operands))
        steps.append(RewriteStep(description, product, after, (*leaves,)))
        return graph.replaced(product, after)

    for product, factor in _weighted(graph, weights):
        if after := _without_ragged_end(factor, product, widths):
            graph = rewrite("multiply by a weight's last columns apart", product, after)
    for product, factor in _weighted(graph, weights):
        if laid := _laid_out(factor, product, widths, _group(product, groups)):
            stored, back = laid
            kept.append(stored)
            after = _with_factor(product, factor, back)
            graph = rewrite("store a weight as its product reads it", product, after)
    return graph, steps, kept


def _weighted(graph: Graph, weights: Sequence[int]) -> Iterator[tuple[Node, Node]]:
    """Products with their prepared factors, the last first: a step changes only later nodes."""
    frontier = _frontier(graph, weights, (), widen=True)
    for node in reversed(walk(graph.outputs, stop=frontier)):
        if isinstance(node.operator, Contract) and node not in frontier:
            yield from [(node, o) for o in node.operands if _narrow(o) in frontier][:1]


def _narrow(factor: Node) -> Node:
    """Quantised values, before they are widened to be multiplied."""
    quantised = widens(factor) and factor.operands[0].dtype.bits <= 8
    return factor.operands[0] if quantised else factor


def _widened(narrow: Node, like: Node) -> Node:
    return narrow if narrow.dtype is like.dtype else Node(like.operator, (narrow,))


def _group(product: Node, groups: Mapping[DType, int]) -> int:
    sizes = {groups.get(_narrow(operand).dtype, 1) for operand in product.operands}
    return sizes.pop() if len(sizes) == 1 else 1


def _with_factor(product: Node, old: Node, new: Node) -> Node:
    return Node(product.operator, tuple(new if o is old else o for o in product.operands))


def _own_axis(factor: Node, product: Node) -> int | None:
    """The last that the other factor lacks."""
    roles = enumerate(_roles(factor, product))
    return max((a for a, (role, _) in roles if role == _OWN and factor.shape[a] > 1), default=None)


def _without_ragged_end(factor: Node, product: Node, widths: Sequence[int]) -> Node | None:
    """The product in two parts, if whole panels of the best width then make up nearly all of it."""
    axis, contract = _own_axis(factor, product), product.operator
    assert isinstance(contract, Contract)
    if axis is None or not widths or (extent := factor.shape[axis]) < _MANY_PANELS * widths[0]:
        return None
    if any(extent % width == 0 for width in widths):
        return None
    whole, labels = extent - extent % widths[0], (contract.left, contract.right)
    ranges = range(whole), range(whole, extent)
    parts = (_widened(select(_narrow(factor), axis, part), factor) for part in ranges)
    along = contract.result.index(labels[product.operands.index(factor)][axis])
    return concatenate([_with_factor(product, factor, part) for part in parts], along)


def _laid_out(
    factor: Node, product: Node, widths: Sequence[int], group: int
) -> tuple[Node, Node] | None:
    """The factor as it is stored, and as a view of that. None if it is best left as it is."""
    roles, shape, axis = _roles(factor, product), factor.shape, _own_axis(factor, product)
    width = next((n for n in widths if axis is not None and shape[axis] % n == 0), None)
    digits = [[(extent, role)] for extent, role in zip(shape, roles, strict=True)]
    if axis is not None and width and width != shape[axis]:
        digits = [[(n, (_BATCH, 0) if role[0] == _OWN else role)] for ((n, role),) in digits]
        digits[axis] = [(shape[axis] // width, (_BATCH, 0)), (width, (_OWN, 0))]
    dense = (_SUMMED, -1)  # the other factor has neighbours along it side by side
    if (
        axis is not None
        and group > 1
        and dense in roles
        and not shape[at := roles.index(dense)] % group
    ):
        digits[at] = [(shape[at] // group, dense), (group, (_OWN, 1))]
    extents, ranks = zip(*itertools.chain(*digits), strict=True)
    order = sorted(range(len(ranks)), key=ranks.__getitem__)
    if extents == shape and order == sorted(order):
        return None
    narrow = _narrow(factor)
    stored, back = _there_and_back(
        narrow if extents == shape else Node(Reshape(extents), (narrow,)), order
    )
    return stored, _widened(back if extents == shape else Node(Reshape(shape), (back,)), factor)


def _there_and_back(node: Node, order: Sequence[int]) -> tuple[Node, Node]:
    there = _permuted(node, order)
    return there, _permuted(there, sorted(range(len(order)), key=order.__getitem__))


def _roles(factor: Node, product: Node) -> list[tuple[int, int]]:
    """Each axis's role and rank in it. Summed axes go as the other factor has them in memory."""
    contract = product.operator
    assert isinstance(contract, Contract)
    own, other, partner = contract.left, contract.right, product.operands[1]
    if product.operands[0] is not factor:
        own, other, partner = other, own, product.operands[0]
    at = coordinates(len(other))
    address = flatten(at, partner.shape)
    if isinstance(partner.operator, View):
        address = flatten(partner.operator.source(at), partner.operands[0].shape)
    steps = {label: abs(address.factor(str(i))) for label, i in zip(other, at, strict=True)}
    return [
        (_SUMMED, -steps.get(label, 0))
        if label not in contract.result
        else (_BATCH if label in other else _OWN, 0)
        for label in own
    ]


def _permuted(node: Node, order: Sequence[int]) -> Node:
    """A view of its own, where `movement.permute` would merge it with the one below."""
    steps = tuple(tuple(int(axis == source) for source in order) for axis in range(len(order)))
    return Node(View(tuple(node.shape[a] for a in order), (0,) * len(order), steps), (node,))


def _frontier(
    graph: Graph, weights: Sequence[int], kept: Collection[Node], widen: bool
) -> dict[Node, DType]:
    """The values that are prepared, and the dtype in which each is stored."""
    given = [graph.inputs[position] for position in weights]
    varying, weighty = set(graph.inputs) - set(given), set(given)
    sizes = {dim for node in given for dim in node.dims}
    for node in graph.nodes:
        sized = not sizes.issuperset(node.dims)  # it differs from call to call
        if sized or any(o in varying or o in kept for o in node.operands):
            varying.add(node)
        elif not weighty.isdisjoint(node.operands):
            weighty.add(node)
    weighty -= wide_nodes(graph.nodes) | unpackings(graph, given, STORAGE_DTYPES)
    held = in_float32(graph)
    stored = {node: dtype for node in weighty if (dtype := _stored_as(node, graph.storage, held))}
    stops = {node for node, dtype in stored.items() if widen or dtype is node.dtype}
    found = [node for node in walk(graph.outputs, stop=stops) if node in stops]
    return {node: stored[node] for node in found} or {node: node.dtype for node in given}


def _stored_as(node: Node, storage: DType, held: Collection[Node]) -> DType | None:
    """None for what is better made where it is used, or cannot be stored."""
    enlarges = isinstance(node.operator, View) and node.type.size > node.operands[0].type.size
    counts = node.dtype is DType.I64 and node.operands
    if enlarges or widens(node) or not node.dtype.is_stored or counts:
        return None
    origin = node
    while isinstance(origin.operator, View | Reshape) or widens(origin):
        origin = origin.operands[0]
    exact = not origin.operands or isinstance(origin.operator, Cast) or not node.dtype.is_float
    return node.dtype if exact else DType.F32 if origin in held else storage


def _split_at(graph: Graph, weights: Sequence[int], frontier: Mapping[Node, DType]) -> Split:
    given = [graph.inputs[position] for position in weights]
    results = [n if n.dtype is dtype else Node(Cast(dtype), (n,)) for n, dtype in frontier.items()]
    others = [node for node in graph.inputs if node not in given]
    taken = {node: node.dtype for node in others} | dict(frontier)
    return Split(subgraph({n: n.dtype for n in given}, results), subgraph(taken, graph.outputs))


def subgraph(arguments: Mapping[Node, DType], results: Sequence[Node]) -> Graph:
    """The results, as a graph that takes these nodes as its inputs."""
    new = {node: input_node(at, arguments[node], node.shape) for at, node in enumerate(arguments)}
    for node in walk(results, stop=arguments):
        if node not in new:
            new[node] = Node(node.operator, tuple(new[operand] for operand in node.operands))
    return Graph(tuple(new[node] for node in arguments), tuple(new[node] for node in results))
