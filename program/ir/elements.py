"""Spells out one element of a node as a term, down to chosen leaves."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tilewright.program.ir.graph import Node
from tilewright.program.ir.index import Index
from tilewright.program.ir.operators import At, TensorType
from tilewright.program.ir.terms import Read, Term, unused


def _concrete(node: Node, axis: int) -> Index:
    return Index.of(node.shape[axis])


def _any_binder(node: Node, axis: int, taken: frozenset[str]) -> str:
    return unused("k", taken)


def _plain_read(name: str, node: Node, index: At) -> Term:
    return Read(name, index)


@dataclass
class Elements:
    """`leaves` names the nodes that are read as tensors, which every input must be."""

    leaves: Mapping[Node, str]
    extent: Callable[[Node, int], Index] = _concrete
    binder: Callable[[Node, int, frozenset[str]], str] = _any_binder
    read: Callable[[str, Node, At], Term] = _plain_read
    known: dict[tuple[Node, At], Term] = field(default_factory=dict)

    def of(self, node: Node, index: At) -> Term:
        if node in self.leaves:
            return self.read(self.leaves[node], node, index)
        return self.opened(node, index)

    def opened(self, node: Node, index: At) -> Term:
        """The element by the node's own definition, even if the node is a leaf."""
        if (node, index) not in self.known:
            operands = [_Operand(self, operand) for operand in node.operands]
            self.known[node, index] = node.operator.element(index, *operands)
        return self.known[node, index]


@dataclass(frozen=True)
class _Operand:
    elements: Elements
    node: Node

    @property
    def type(self) -> TensorType:
        return self.node.type

    def __call__(self, index: At) -> Term:
        return self.elements.of(self.node, index)

    def extent(self, axis: int) -> Index:
        return self.elements.extent(self.node, axis)

    def binder(self, axis: int, taken: frozenset[str]) -> str:
        return self.elements.binder(self.node, axis, taken)
