"""For each operator, the part of its result's cotangent that goes to one of its operands."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tilewright.program.builders import lookups, movement
from tilewright.program.builders.arithmetic import cast, elementwise, filled, linear_scan, reduce
from tilewright.program.builders.movement import constant
from tilewright.program.gradients.algebra import mapped, padded_along, spread, summed
from tilewright.program.gradients.cotangents import Cotangent, Margins, Site
from tilewright.program.gradients.scattering import Reading, Scatter
from tilewright.program.ir import operators
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.index import Index
from tilewright.program.ir.operators import (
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
    View,
)

Share = Cotangent | Scatter


def within(share: Share, margins: Margins) -> Share:
    """The share of a cropped operand as that of the whole one."""
    if isinstance(share, Cotangent):
        return share._replace(margins=margins)
    return share.moved(before for before, _ in margins)


def through_view(operator: View | Pad, node: Node, share: Scatter) -> Scatter:
    """The same products, added to the places of the first operand."""
    if isinstance(operator, Pad):
        return share.moved(-before for before, _ in operator.widths)
    if not share.is_inside(node.shape):  # the operand may have elements where the view has none
        share = Scatter.of(share.tensor(node.shape))
    return replace(share, at=operator.source(share.at))


def _fill(operator: Pad, site: Site, g: Node, position: int) -> Share:
    border = Node(operator, (filled(0, DType.BOOL, site.operand(0).shape), filled(1, DType.BOOL)))
    return Cotangent(summed(mapped("where", border, g, 0), range(len(g.shape))))


def _reshape(operator: Reshape, site: Site, g: Node, position: int) -> Share:
    return Cotangent(movement.reshape(g, site.operand(0).shape))


def _concatenate(operator: Concatenate, site: Site, g: Node, position: int) -> Share:
    axis = operator.axis
    start = sum(operand.shape[axis] for operand in site.node.operands[:position])
    stop = start + site.operand(position).shape[axis]
    return Cotangent(movement.select(g, axis, movement.Run.between(start, stop)))


def _gather(operator: Gather, site: Site, g: Node, position: int) -> Share:
    return Cotangent(lookups.scattered_back(site.node, g))


def _scatter(operator: operators.Scatter, site: Site, g: Node, position: int) -> Share:
    """Of values that replace one row, only the last has any effect."""
    table, values, rows = site.node.operands
    if operator.function == "add":
        return Cotangent(
            Node(Gather(operator.axis, 0, operator.span), (g, rows)) if position else g
        )
    if not position:
        return Cotangent(Node(operator, (g, filled(0, g.dtype, values.shape), rows)))
    turns = cast(movement.reshape(movement.iota((rows.type.size,), 0), rows.shape), DType.I32)
    nobody = filled(0, DType.I32, table.shape[operator.picked])
    winners = Node(operators.Scatter(0, operator.span), (nobody, turns, rows))
    is_last = elementwise("equal", Node(Gather(0, 0, operator.span), (winners, rows)), turns)
    end = operator.axis + len(rows.shape)
    is_last = movement.expand(is_last, [*range(operator.axis), *range(end, len(values.shape))])
    taken = Node(Gather(operator.axis, 0, operator.span), (g, rows))
    return Cotangent(mapped("where", is_last, taken, 0))


def _reduce(operator: Reduce, site: Site, g: Node, position: int) -> Share:
    """The elements that tie for an extreme share its cotangent equally."""
    operand, axes = site.operand(0), operator.axes
    if operator.function == "add":
        return Cotangent(spread(g, axes, operand.shape))
    hits = elementwise("equal", operand, spread(site.result, axes, operand.shape))
    each = mapped("divide", g, reduce("add", hits, axes))
    return Cotangent(spread(each, axes, operand.shape), ((hits, True),))


def _contract(operator: Contract, site: Site, g: Node, position: int) -> Share:
    def named(labels: tuple[int, ...]) -> At:
        return tuple(Index.of(f"l{label}") for label in labels)

    sides = operator.left, operator.right
    operands = site.operand(0), site.operand(1)
    extents = operator.extents(*(operand.type for operand in operands))
    factors = [Reading(o, named(labels)) for o, labels in zip(operands, sides, strict=True)]
    factors[position] = Reading(g, named(operator.result))
    sizes = {f"l{label}": extent for label, extent in extents.items()}
    return Scatter(tuple(factors), sizes, named(sides[position]))


def _delayed(node: Node, axis: int) -> Node:
    """Each element's predecessor along the axis, or 0."""
    if node.shape[axis] == 1:
        return movement.broadcast(constant(0), node.shape)
    return padded_along(node, axis, 1, -1)


def _carried_back(decay: Node, g: Node, axis: int) -> Node:
    """Every `s[t] = decay[t + 1] * s[t + 1] + g[t]`."""
    later = _delayed(movement.flip(decay, axis), axis)
    return movement.flip(linear_scan(later, movement.flip(g, axis), axis), axis)


def _scan(operator: Scan, site: Site, g: Node, position: int) -> Share:
    """A running extreme's cotangent goes to the last element that reached it."""
    axis = operator.axis
    if operator.function == "add":
        return Cotangent(movement.flip(Node(operator, (movement.flip(g, axis),)), axis))
    hits, misses = (
        elementwise(test, site.operand(0), site.result) for test in ("equal", "not_equal")
    )
    return Cotangent(_carried_back(misses, g, axis), ((hits, True),))


def _linear_scan(operator: LinearScan, site: Site, g: Node, position: int) -> Share:
    states = _carried_back(site.operand(0), g, operator.axis)
    return Cotangent(
        states if position else mapped("multiply", states, _delayed(site.result, operator.axis))
    )


RULES: dict[type[Operator], Callable[[Any, Site, Node, int], Share]] = {
    Pad: _fill,
    Reshape: _reshape,
    Concatenate: _concatenate,
    Gather: _gather,
    operators.Scatter: _scatter,
    Reduce: _reduce,
    Contract: _contract,
    Scan: _scan,
    LinearScan: _linear_scan,
}
