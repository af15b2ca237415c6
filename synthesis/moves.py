"""Generic moves that propose a node's neighbours. They know nothing of what operators mean, so
most proposals are wrong: a fingerprint drops those, and Z3 decides the rest."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tilewright.program.build import coordinates
from tilewright.program.elements import Elements
from tilewright.program.graph import Node
from tilewright.program.index import Index
from tilewright.program.numeric import evaluate
from tilewright.program.operators import Contract, Map
from tilewright.synthesis.labelled import (
    Expression,
    Leaf,
    Step,
    built,
    is_well_formed,
    labelled,
    leaves,
    opened,
)

_OUTER_LABELS, _INNER_LABELS = 100, 200
_SAMPLE_EXTENT = 3


@dataclass(frozen=True)
class Move:
    description: str
    before: Node
    after: Node
    leaves: tuple[Node, ...]
    elementwise: bool  # it moved no reduction


def moves(node: Node) -> Iterator[Move]:
    root = labelled(node)
    outer = opened(root, _OUTER_LABELS)
    if outer is None:
        return
    inners = [opened(o, _INNER_LABELS) if isinstance(o, Leaf) else None for o in outer.operands]
    for description, inner, proposal in (*_swaps(outer, inners), *_merges(outer, inners)):
        if is_well_formed(proposal, frozenset(filter(None, root.labels))):
            after, shared = built(proposal, root.labels), tuple(dict.fromkeys(leaves(proposal)))
            move = Move(description, node, after, shared, outer.kind is inner.kind is Map)
            if after is not node and after.type == node.type and _looks_equal(move):
                yield move


def _name(step: Step) -> str:
    if step.kind is Map:
        return step.function
    return "product" if step.kind is Contract else {"add": "sum"}.get(step.function, step.function)


def _with(step: Step, position: int, operand: Expression) -> Step:
    operands = step.operands
    return step._replace(operands=(*operands[:position], operand, *operands[position + 1 :]))


def _swaps(outer: Step, inners: list[Step | None]) -> Iterator[tuple[str, Step, Step]]:
    """f(g(a, b)) becomes g(f(a), b), g(a, f(b)) or g(f(a), f(b))."""
    for position, inner in enumerate(inners):
        for chosen in _subsets(len(inner.operands)) if inner else ():
            assert inner is not None
            operands = tuple(
                _with(outer, position, operand) if at in chosen else operand
                for at, operand in enumerate(inner.operands)
            )
            if len(chosen) > 1:
                description = f"distribute the {_name(outer)} over the {_name(inner)}"
            elif _name(inner) == _name(outer):
                description = f"regroup two {_name(outer)} operations"
            else:
                description = f"move the {_name(inner)} after the {_name(outer)}"
            yield description, inner, inner._replace(operands=operands)


def _subsets(count: int) -> Iterator[tuple[int, ...]]:
    sizes = range(1, count + 1)
    return itertools.chain(*(itertools.combinations(range(count), size) for size in sizes))


def _merges(outer: Step, inners: list[Step | None]) -> Iterator[tuple[str, Step, Step]]:
    """f(g(a, c), g(b, c)) becomes g(f(a, b), c), and f(g(a), g(b)) becomes g(f(a, b))."""
    first, *others = inners
    clones = [first, *(step for step in others if step and first and step[:3] == first[:3])]
    if first is None or len(clones) != len(inners) or not others:
        return
    for position in range(len(first.operands)):
        rest = first.operands[:position] + first.operands[position + 1 :]
        differing = [_without(clone.operands, rest) for clone in clones if clone]
        if all(len(operands) == 1 for operands in differing):
            merged = outer._replace(operands=tuple(operands[0] for operands in differing))
            description = f"factor the {_name(first)} out of the {_name(outer)}"
            yield description, first, _with(first, position, merged)


def _without(operands: tuple[Expression, ...], shared: tuple[Expression, ...]) -> list[Expression]:
    left = list(operands)
    for operand in shared:
        if operand in left:
            left.remove(operand)
    return left


def _looks_equal(move: Move) -> bool:
    """Whether both sides agree on tiny random inputs, with signs and without."""

    def small(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(min(extent, _SAMPLE_EXTENT) for extent in shape)

    names = {leaf: f"t{number}" for number, leaf in enumerate(move.leaves)}
    elements = Elements(names, lambda node, axis: Index.of(small(node.shape)[axis]))
    at = coordinates(len(move.before.shape))
    extents = dict(zip(map(str, at), small(move.before.shape), strict=True))
    before, after = elements.of(move.before, at), elements.of(move.after, at)
    random = np.random.default_rng(0)
    for lowest in (0.5, -2.0):
        tensors = {
            name: random.uniform(lowest, 2, small(leaf.shape)) for leaf, name in names.items()
        }
        if not before.tensors | after.tensors <= tensors.keys():
            return False
        sides = evaluate(before, extents, tensors), evaluate(after, extents, tensors)
        if not np.allclose(*sides, rtol=1e-9, atol=1e-12, equal_nan=True):
            return False
    return True
