"""Finds operators on the same tensors that can be one: repetitions, or products side by side."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from tilewright.program.builders.movement import with_extent
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.index import ZERO
from tilewright.program.ir.operators import At, Concatenate, Contract, Map, Reduce, View
from tilewright.synthesis.legalize.constants import scalar_term
from tilewright.synthesis.rewrites.fingerprint import look_equal
from tilewright.synthesis.rewrites.labelled import (
    LabelledOp,
    Leaf,
    axis_labels,
    extent,
    indices,
    leaves,
    new_numbers,
    opened,
)

_MOST_SIBLINGS = 8
_MOST_VIEWS = 48


def base(node: Node) -> Node:
    """The tensor that the node is, or is a view of."""
    return node.operands[0] if isinstance(node.operator, View) else node


def sibling_pairs(graph: Graph) -> Iterator[tuple[Node, Node]]:
    """Each node with those that read the same tensors, and are large enough to hold it."""
    groups: dict[object, list[Node]] = {}
    for node in graph.nodes:
        if isinstance(node.operator, Map | Reduce | Contract) and not scalar_term(node):
            tensors = frozenset(base(o) for o in node.operands if not scalar_term(o))
            groups.setdefault((type(node.operator), tensors), []).append(node)
    for siblings in groups.values():
        for earlier, later in itertools.combinations(siblings[:_MOST_SIBLINGS], 2):
            yield (earlier, later) if earlier.type.size < later.type.size else (later, earlier)


def views_of(other: Node, node: Node, own: LabelledOp) -> Iterator[Leaf]:
    """Those that look equal to the node, whose operator is `own`. A view's indices are guessed
    from those at which the node reads its operands."""
    extents = {label: extent(label) for label in axis_labels(node) if label}
    read = (digit for leaf in leaves(own) for digit in leaf.at if digit.free <= extents.keys())
    digits = {d: d.bounds(extents) for d in (*indices(tuple(extents)), *read)}
    options = [
        [digit for digit, (low, high) in digits.items() if 0 <= low <= high < n] or [ZERO]
        for n in other.shape
    ]
    whole = (at for at in itertools.product(*options) if _spans(at) == extents.keys())
    for at in itertools.islice(whole, _MOST_VIEWS):
        op = opened(Leaf(other, at), new_numbers())
        if op and _lengths(op) == _lengths(own) and look_equal(own, op):
            yield Leaf(other, at)


def _spans(at: At) -> frozenset[str]:
    return frozenset().union(*(digit.free for digit in at))


def _lengths(op: LabelledOp) -> list[int]:
    return sorted(map(extent, op.bound))


def joined_products(node: Node) -> tuple[Node, tuple[Node, ...]] | None:
    """`concatenate([x @ a, x @ b])` as `x @ concatenate([a, b])`, and the tensors in it."""
    parts, first = node.operands, node.operands[0].operator
    assert isinstance(node.operator, Concatenate)
    if not isinstance(first, Contract) or any(part.operator != first for part in parts):
        return None
    label, sides = first.result[node.operator.axis], (first.left, first.right)
    operands = []
    columns = zip(*(part.operands for part in parts), strict=True)
    for labels, some in zip(sides, columns, strict=True):
        if label in labels and _join_along(some, labels.index(label)):
            operands.append(Node(Concatenate(labels.index(label)), some))
        elif label not in labels and len(set(some)) == 1:
            operands.append(some[0])
        else:
            return None
    tensors = dict.fromkeys(operand for part in parts for operand in part.operands)
    return Node(first, tuple(operands)), tuple(tensors)


def _join_along(nodes: Sequence[Node], axis: int) -> bool:
    return len({(node.dtype, with_extent(node.shape, axis)) for node in nodes}) == 1
