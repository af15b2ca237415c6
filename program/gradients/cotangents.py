"""A cotangent with the places where it is known to be 0, and the part of a node that it reaches."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tilewright.program.gradients.algebra import mapped, padded, total, zero_margins
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Contract, Map, Reduce

Margins = tuple[tuple[int, int], ...]  # before and after, for each axis; empty if there are none
_MOST_GUARDS = 4  # each is applied again wherever a chain of maps forks


class Cotangent(NamedTuple):
    """`value` where each guard has its truth. It is 0 elsewhere, and in margins around it.

    Guards are applied after the maps that follow, so an infinite slope in a branch that is not
    taken gives 0 and not NaN. Nothing is computed for margins, which a slice leaves."""

    value: Node
    guards: tuple[tuple[Node, bool], ...] = ()
    margins: Margins = ()

    def inner(self) -> Node:
        value = self.value
        for condition, truth in self.guards:
            value = mapped("where", condition, *((value, 0) if truth else (0, value)))
        return value

    def tensor(self) -> Node:
        return padded(self.inner(), self.margins)


def combined(parts: Sequence[Cotangent]) -> Cotangent:
    """Their sum, with the guards and margins that they all have."""
    if len({part.margins for part in parts}) > 1:
        parts = [Cotangent(part.tensor()) if part.margins else part for part in parts]
    guards, margins = parts[0].guards, parts[0].margins
    common = tuple(g for g in guards if all(g in part.guards for part in parts))[-_MOST_GUARDS:]
    rest = (Cotangent(p.value, tuple(g for g in p.guards if g not in common)) for p in parts)
    value = total([part.inner() for part in rest])
    if not (common or margins) and (found := zero_margins(value)):
        return Cotangent(value.operands[0], (), found)
    return Cotangent(value, common, margins)


def cropped(node: Node, margins: Margins) -> Node:
    return padded(node, [(-before, -after) for before, after in margins])


class Site(NamedTuple):
    """A node without its margins."""

    node: Node
    margins: Margins = ()

    @staticmethod
    def takes_margins(node: Node) -> bool:
        return isinstance(node.operator, Map | Reduce | Contract)

    @property
    def result(self) -> Node:
        return cropped(self.node, self.margins)

    def operand(self, position: int) -> Node:
        return cropped(self.node.operands[position], self.margins_of(position))

    def margins_of(self, position: int) -> Margins:
        """The part of an operand that only the node's margins depend on."""
        operator, rank = self.node.operator, len(self.node.operands[position].shape)
        if not self.margins or isinstance(operator, Map):
            return self.margins
        if isinstance(operator, Contract):
            labels, kept = (operator.left, operator.right)[position], operator.result
        else:
            assert isinstance(operator, Reduce)
            labels = tuple(range(rank))
            kept = tuple(axis for axis in labels if axis not in operator.axes)
        margins = tuple(self.margins[kept.index(n)] if n in kept else (0, 0) for n in labels)
        return margins if any(map(any, margins)) else ()
