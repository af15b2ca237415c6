"""For each operator, the part of its result's cotangent that goes to one of its operands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tilewright.program import arrange
from tilewright.program.arithmetic import elementwise, filled, linear_scan, reduce
from tilewright.program.build import constant
from tilewright.program.dtypes import DType
from tilewright.program.gradients.algebra import mapped, padded_along, spread, summed
from tilewright.program.gradients.pointwise import Guarded
from tilewright.program.gradients.scattering import Reading, Scatter
from tilewright.program.graph import Node
from tilewright.program.index import Index
from tilewright.program.operators import (
    At,
    Concatenate,
    Contract,
    Gather,
    LinearScan,
    Operator,
    Pad,
    Reduce,
    Reshape,
    Scan,
    ScatterAdd,
    View,
)

Share = Guarded | Scatter


def through_view(operator: View | Pad, node: Node, share: Scatter) -> Scatter:
    """The same products, added to the places of the first operand."""
    if isinstance(operator, Pad):
        pairs = zip(share.at, operator.widths, strict=True)
        return replace(share, at=tuple(index - before for index, (before, _) in pairs))
    if not share.is_inside(node.shape):  # the operand may have elements where the view has none
        share = Scatter.of(share.tensor(node.shape))
    return replace(share, at=operator.source(share.at))


def _fill(operator: Pad, node: Node, g: Node, position: int) -> Share:
    border = Node(operator, (filled(0, DType.BOOL, node.operands[0].shape), filled(1, DType.BOOL)))
    return Guarded(summed(mapped("where", border, g, 0), range(len(g.shape))))


def _reshape(operator: Reshape, node: Node, g: Node, position: int) -> Share:
    return Guarded(arrange.reshape(g, node.operands[0].shape))


def _concatenate(operator: Concatenate, node: Node, g: Node, position: int) -> Share:
    axis = operator.axis
    start = sum(operand.shape[axis] for operand in node.operands[:position])
    stop = start + node.operands[position].shape[axis]
    return Guarded(arrange.select(g, axis, range(start, stop)))


def _gather(operator: Gather, node: Node, g: Node, position: int) -> Share:
    table, picks = node.operands
    return Guarded(Node(ScatterAdd(operator.axis, table.shape[operator.axis]), (g, picks)))


def _scatter_add(operator: ScatterAdd, node: Node, g: Node, position: int) -> Share:
    return Guarded(Node(Gather(operator.axis), (g, node.operands[1])))


def _reduce(operator: Reduce, node: Node, g: Node, position: int) -> Share:
    """The elements that tie for an extreme share its cotangent equally."""
    (operand,), axes = node.operands, operator.axes
    if operator.function == "add":
        return Guarded(spread(g, axes, operand.shape))
    hits = elementwise("equal", operand, spread(node, axes, operand.shape))
    each = mapped("divide", g, reduce("add", hits, axes))
    return Guarded(spread(each, axes, operand.shape), ((hits, True),))


def _contract(operator: Contract, node: Node, g: Node, position: int) -> Share:
    def named(labels: tuple[int, ...]) -> At:
        return tuple(Index.of(f"l{label}") for label in labels)

    sides = operator.left, operator.right
    extents = operator.extents(*(operand.type for operand in node.operands))
    factors = [Reading(o, named(labels)) for o, labels in zip(node.operands, sides, strict=True)]
    factors[position] = Reading(g, named(operator.result))
    sizes = {f"l{label}": extent for label, extent in extents.items()}
    return Scatter(tuple(factors), sizes, named(sides[position]))


def _delayed(node: Node, axis: int) -> Node:
    """Each element's predecessor along the axis, or 0."""
    if node.shape[axis] == 1:
        return arrange.broadcast(constant(0), node.shape)
    return padded_along(node, axis, 1, -1)


def _carried_back(decay: Node, g: Node, axis: int) -> Node:
    """Every `s[t] = decay[t + 1] * s[t + 1] + g[t]`."""
    later = _delayed(arrange.flip(decay, axis), axis)
    return arrange.flip(linear_scan(later, arrange.flip(g, axis), axis), axis)


def _scan(operator: Scan, node: Node, g: Node, position: int) -> Share:
    """A running extreme's cotangent goes to the last element that reached it."""
    axis = operator.axis
    if operator.function == "add":
        return Guarded(arrange.flip(Node(operator, (arrange.flip(g, axis),)), axis))
    hits, misses = (elementwise(test, node.operands[0], node) for test in ("equal", "not_equal"))
    return Guarded(_carried_back(misses, g, axis), ((hits, True),))


def _linear_scan(operator: LinearScan, node: Node, g: Node, position: int) -> Share:
    states = _carried_back(node.operands[0], g, operator.axis)
    return Guarded(
        states if position else mapped("multiply", states, _delayed(node, operator.axis))
    )


RULES: dict[type[Operator], Callable[[Any, Node, Node, int], Share]] = {
    Pad: _fill,
    Reshape: _reshape,
    Concatenate: _concatenate,
    Gather: _gather,
    ScatterAdd: _scatter_add,
    Reduce: _reduce,
    Contract: _contract,
    Scan: _scan,
    LinearScan: _linear_scan,
}
