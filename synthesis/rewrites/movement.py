"""Follows an element back through the operators that only move it."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tilewright.program.builders.arithmetic import cast
from tilewright.program.builders.movement import select
from tilewright.program.interpreter.graph import widens
from tilewright.program.ir.graph import Node
from tilewright.program.ir.index import Index, Quotient, flatten, total, unflatten
from tilewright.program.ir.operators import (
    REDUCTIONS,
    Cast,
    Concatenate,
    Pad,
    Reduce,
    Reshape,
    Scan,
)
from tilewright.program.ir.operators.base import with_item
from tilewright.program.ir.sizes import common_factor, exact_quotient
from tilewright.synthesis.rewrites.labelled import (
    Expression,
    Label,
    Labels,
    Leaf,
    axis_labels,
    bounds,
    built,
    extent,
    labelled,
    new_numbers,
    opened,
    tensors_in,
    through_view,
)
from tilewright.synthesis.rewrites.step import Proposal


def behind(leaf: Expression) -> Expression:
    """The element that a reshape or a widening cast passes on, if its index stays affine."""
    if isinstance(leaf, Leaf) and leaf.node.dtype.is_float:
        if widens(leaf.node) and leaf.node.operands[0].dtype.is_float:
            return behind(through_view(leaf.node.operands[0], leaf.at))
        if (at := _source(leaf)) and all(digit.is_affine for digit in at):
            return behind(through_view(leaf.node.operands[0], at))
    return leaf


def _source(leaf: Leaf) -> tuple[Index, ...]:
    """Where a reshape reads, without the quotients that the labels' extents settle."""
    if not isinstance(operator := leaf.node.operator, Reshape):
        return ()
    shape, digits = leaf.node.operands[0].shape, list[Index]()
    for old, new in operator.groups(shape):
        digits += unflatten(flatten(leaf.at[new], operator.shape[new]), shape[old])

    def settled(part: Index) -> Index:
        low, high = bounds(part)
        return Index.of(low) if low == high else part

    return tuple(total(settled(Index.of(a)) * n for a, n in d.parts) + d.constant for d in digits)


def digit_wanted(leaf: Leaf) -> tuple[Label, int] | None:
    """A label, and the base in which a reshape takes it apart."""
    quotients = (a for digit in _source(leaf) for a, _ in digit.parts if isinstance(a, Quotient))
    for quotient in quotients:
        for label, step in quotient.dividend.parts:
            base = quotient.divisor // common_factor(step, quotient.divisor)
            if isinstance(label, str) and _is_proper_factor(base, extent(label)):
                return label, base
    return None


def _is_proper_factor(base: int, length: int) -> bool:
    """At all sizes: a remainder would be guessed from the usual ones."""
    return base not in (1, length) and exact_quotient(length, base) is not None


def sunk_slices(node: Node) -> Iterator[Proposal]:
    """A slice, moved through such operators and into the first one that computes."""
    if (found := _sunk(labelled(node), axis_labels(node))) is not None:
        yield Proposal("compute only the part that is read", *found)


def _sunk(leaf: Leaf, labels: Labels) -> tuple[Node, list[Node]] | None:
    node = leaf.node
    if isinstance(node.operator, Cast):
        found = _sunk(through_view(node.operands[0], leaf.at), labels)
        return found and (cast(found[0], node.dtype), found[1])
    if inner := _passed_on(leaf):
        return _sunk(inner, labels) or (built(inner, labels), [inner.node])
    if (op := opened(leaf, new_numbers())) is None:
        return None
    return built(op, labels), tensors_in(op)


def _passed_on(leaf: Leaf) -> Leaf | None:
    """The same elements in one operand, or in less of a scan."""
    node, at = leaf
    match node.operator:
        case Reshape() if all(digit.is_affine for digit in _source(leaf)):
            return through_view(node.operands[0], _source(leaf))
        case Pad(widths):
            return _if_inside(
                node.operands[0], tuple(i - w[0] for i, w in zip(at, widths, strict=True))
            )
        case Concatenate(axis):
            starts = itertools.accumulate((o.shape[axis] for o in node.operands), initial=0)
            parts = zip(node.operands, starts, strict=False)
            inside = (_if_inside(o, with_item(at, axis, at[axis] - start)) for o, start in parts)
            return next(filter(None, inside), None)
        case Scan(function, axis) if function in REDUCTIONS and not at[axis].parts:
            prefix = select(node.operands[0], axis, range(at[axis].constant + 1))
            return Leaf(Node(Reduce(function, (axis,)), (prefix,)), at[:axis] + at[axis + 1 :])
    return None


def _if_inside(node: Node, at: tuple[Index, ...]) -> Leaf | None:
    ends = zip(map(bounds, at), node.shape, strict=True)
    return through_view(node, at) if all(low >= 0 and high < n for (low, high), n in ends) else None
