"""A few operators of a graph with labelled axes: the form in which moves rearrange them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from tilewright.program.build import coordinates, view
from tilewright.program.graph import Node
from tilewright.program.index import ZERO, Index
from tilewright.program.operators import Contract, Map, Reduce, View


class Label(NamedTuple):
    number: int
    extent: int


Labels: TypeAlias = tuple[Label | None, ...]  # none for an axis of one element


class Leaf(NamedTuple):
    node: Node
    labels: Labels


class Step(NamedTuple):
    """An operator that reduces the labels in `bound`, if any. Operands broadcast by label."""

    kind: type[Map | Reduce | Contract]
    function: str
    bound: tuple[Label, ...]
    operands: tuple[Expression, ...]


Expression: TypeAlias = Leaf | Step


def free(expression: Expression) -> list[Label]:
    if isinstance(expression, Leaf):
        return list(dict.fromkeys(label for label in expression.labels if label))
    widest_first = sorted(map(free, expression.operands), key=len, reverse=True)
    labels = dict.fromkeys(itertools.chain(*widest_first))
    return [label for label in labels if label not in expression.bound]


def leaves(expression: Expression) -> Iterator[Node]:
    """The tensors that it reads. A view is none: `built` may merge it with another."""
    if isinstance(expression, Leaf):
        node = expression.node
        yield node.operands[0] if isinstance(node.operator, View) else node
    else:
        yield from itertools.chain(*map(leaves, expression.operands))


def labelled(node: Node) -> Leaf:
    return Leaf(node, tuple(Label(a, n) if n > 1 else None for a, n in enumerate(node.shape)))


def _through_view(node: Node, labels: Labels) -> Leaf:
    """Permutations and broadcasts only move labels."""
    if not isinstance(node.operator, View):
        return Leaf(node, labels)
    named = dict(zip(coordinates(len(labels)), labels, strict=True))
    inner = tuple(named.get(digit) for digit in node.operator.source(coordinates(len(labels))))
    plain = tuple(label.extent if label else 1 for label in inner) == node.operands[0].shape
    return Leaf(node.operands[0], inner) if plain else Leaf(node, labels)


def opened(leaf: Leaf, first_new: int) -> Step | None:
    """The leaf's own operator, if moves apply to it. New labels are numbered from `first_new`."""
    node, numbers = leaf.node, itertools.count(first_new)

    def new(extent: int) -> Label | None:
        return Label(next(numbers), extent) if extent > 1 else None

    match node.operator:
        case Map(function):
            return Step(
                Map, function, (), tuple(_through_view(o, leaf.labels) for o in node.operands)
            )
        case Reduce(function, axes):
            kept, shape = iter(leaf.labels), node.operands[0].shape
            labels = tuple(new(n) if axis in axes else next(kept) for axis, n in enumerate(shape))
            bound = tuple(label for axis in axes if (label := labels[axis]))
            return Step(Reduce, function, bound, (_through_view(node.operands[0], labels),))
        case Contract(left, right, result):
            extents = node.operator.extents(*(operand.type for operand in node.operands))
            summed = {name: new(n) for name, n in extents.items() if name not in result}
            named = dict(zip(result, leaf.labels, strict=True)) | summed
            sides = zip(node.operands, (left, right), strict=True)
            operands = tuple(_through_view(o, tuple(named[n] for n in side)) for o, side in sides)
            return Step(Contract, "add", tuple(filter(None, summed.values())), operands)
    return None


def is_well_formed(expression: Expression, outer: frozenset[Label]) -> bool:
    """Whether every label is bound around its uses, and every bound label is used."""
    if isinstance(expression, Leaf):
        return outer.issuperset(free(expression))
    used = {label for operand in expression.operands for label in free(operand)}
    inside = outer.union(expression.bound)
    return used.issuperset(expression.bound) and all(
        is_well_formed(operand, inside) for operand in expression.operands
    )


def built(expression: Expression, labels: Labels) -> Node:
    """The expression's node, with its axes in the order of `labels`."""
    own = tuple(label for label in dict.fromkeys(labels) if label and label in free(expression))
    leaf = expression if isinstance(expression, Leaf) else _node(expression, own)
    shape = tuple(label.extent if label else 1 for label in labels)
    source = [Index.of(f"i{labels.index(label)}") if label else ZERO for label in leaf.labels]
    return view(leaf.node, shape, source)


def _node(step: Step, labels: tuple[Label, ...]) -> Leaf:
    if step.kind is Map:
        return Leaf(
            Node(Map(step.function), tuple(built(o, labels) for o in step.operands)), labels
        )
    sides = [tuple(free(operand)) for operand in step.operands]
    operands = tuple(built(o, side) for o, side in zip(step.operands, sides, strict=True))
    if step.kind is Reduce:
        axes = tuple(sorted(map(sides[0].index, step.bound)))
        kept = tuple(label for label in sides[0] if label not in step.bound)
        return Leaf(Node(Reduce(step.function, axes), operands), kept)
    order = list(dict.fromkeys(sides[0] + sides[1]))
    left, right, result = (tuple(map(order.index, side)) for side in (*sides, labels))
    return Leaf(Node(Contract(left, right, result), operands), labels)
