"""Proposes rewrites of a node. Most of the rules know nothing of what operators mean, so
many proposals are wrong: a fingerprint drops those, and Z3 decides the rest."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from functools import lru_cache

from tilewright.hardware.target import Target
from tilewright.program.builders.arithmetic import cast
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import HELD, MARKED_AS
from tilewright.program.ir.graph import Node, walk
from tilewright.program.ir.operators import Concatenate, Contract, Input, Map, Reduce, Scan, View
from tilewright.synthesis.rewrites.cost_model import plain_work
from tilewright.synthesis.rewrites.distribute import distributed, factored
from tilewright.synthesis.rewrites.fingerprint import look_equal
from tilewright.synthesis.rewrites.horizontal_fusion import joined_products, views_of
from tilewright.synthesis.rewrites.idioms import respelled
from tilewright.synthesis.rewrites.labelled import (
    Expression,
    LabelledOp,
    Leaf,
    axis_labels,
    built,
    extent,
    free,
    indices,
    is_well_formed,
    labelled,
    leaves,
    mapped,
    moved,
    new_numbers,
    opened,
    tensors_in,
)
from tilewright.synthesis.rewrites.movement import behind, sunk_slices
from tilewright.synthesis.rewrites.products import Product, flattened
from tilewright.synthesis.rewrites.reassociate import cheapest
from tilewright.synthesis.rewrites.reductions import partial_reductions
from tilewright.synthesis.rewrites.restructure import restructurings
from tilewright.synthesis.rewrites.step import Proposal, RewriteStep

_SCALES = "multiply", "divide"
_LESS, _MUCH_LESS = 0.9, 0.5  # of the work


def rewrites_of(node: Node, target: Target) -> Iterator[RewriteStep]:
    numbers, root = new_numbers(), labelled(node)
    if isinstance(node.operator, Concatenate) and (joined := joined_products(node)):
        yield RewriteStep("merge the products that are concatenated", node, *joined)
    outer = opened(root, numbers)
    if isinstance(node.operator, View):
        if outer:
            yield from _step(f"move a slice or transposition into the {_name(outer)}", node, outer)
        else:
            yield from _saving(node, sunk_slices(node))
    elif isinstance(node.operator, Scan):
        yield from _saving(node, restructurings(node))
    if outer is None or isinstance(node.operator, View):
        return
    if spelling := respelled(node, target):
        description = f"write the formula as {spelling.name}"
        yield RewriteStep(description, node, spelling.node, (spelling.argument,))
    yield from _choices(node, outer)
    yield from _exchanges(node, outer, [opened(operand, numbers) for operand in outer.operands])
    for position, operand in enumerate(outer.operands if outer.kind is Contract else ()):
        for regrouped in _rescaled(opened(operand, numbers), numbers):
            inners = [regrouped if at == position else None for at in range(len(outer.operands))]
            yield from _exchanges(node, outer, inners)
    if (moved_only := tuple(map(behind, outer.operands))) != outer.operands:
        steps = _exchanges(node, outer, [opened(operand, numbers) for operand in moved_only])
        yield from filter(_saves, steps)
    yield from _saving(node, partial_reductions(node), _MUCH_LESS)
    for proposal in factored(root, numbers):
        yield from _step("take a common factor out of the sum", node, proposal)
    yield from regroupings(node, frozenset())


def regroupings(node: Node, kept: frozenset[Node]) -> Iterator[RewriteStep]:
    """Of the whole product that the node is, but for those of its parts that are `kept`."""
    numbers = new_numbers()
    product = flattened(Product((labelled(node),)), numbers, kept)
    if product.bound or product.factors[1:] or node.multiply_adds:
        yield from _step("multiply and sum in the cheapest order", node, cheapest(product))
    for proposal in distributed(product, numbers) if product.bound else ():
        yield from _step("distribute the product over a sum", node, proposal)
    yield from _saving(node, restructurings(node, kept))


def _saving(
    node: Node, proposals: Iterable[Proposal], share: float = _LESS
) -> Iterator[RewriteStep]:
    for description, after, tensors in proposals:
        yield from (s for s in _replacing(description, node, after, tensors) if _saves(s, share))


def _saves(step: RewriteStep, share: float = _LESS) -> bool:
    """A step that changes how elements move must save real work, as the new form may fuse worse."""
    return plain_work(step.after, step.leaves) < share * plain_work(step.before, step.leaves)


def repetitions(node: Node, other: Node) -> Iterator[RewriteStep]:
    """The node may be the other, or a part or transposition of it, in another form."""
    if (own := opened(labelled(node), new_numbers())) is not None:
        for leaf in itertools.islice(views_of(other, node, own), 1):
            yield from _step(f"reuse an equal {_name(own)}", node, leaf, inputs=own)


def _step(
    description: str,
    node: Node,
    proposal: Expression,
    detour: bool = False,
    inputs: Expression | None = None,
) -> Iterator[RewriteStep]:
    if not is_well_formed(proposal, frozenset(free(proposal))):  # it reduces a repeated value
        return iter(())
    tensors = tensors_in(inputs or proposal)
    return _replacing(description, node, built(proposal, axis_labels(node)), tensors, detour)


def _replacing(
    description: str, node: Node, after: Node, tensors: Iterable[Node], detour: bool = False
) -> Iterator[RewriteStep]:
    held = _varying(tensors)
    if after is not node and node.dtype.holds(after.dtype) and not _may_wrap(node, after, held):
        yield RewriteStep(description, node, cast(after, node.dtype), held, detour)


def _varying(nodes: Iterable[Node]) -> tuple[Node, ...]:
    """A proof needs the values of constants and masks, so those are no leaves."""
    return tuple(node for node in dict.fromkeys(nodes) if _varies(node))


@lru_cache(maxsize=4096)
def _varies(node: Node) -> bool:
    return any(isinstance(part.operator, Input) for part in walk([node]))


def _may_wrap(before: Node, after: Node, leaves: tuple[Node, ...]) -> bool:
    """Whether it adds arithmetic in a type that a sum or product can leave."""
    new = set(walk([after], stop=leaves)).difference(walk([before], stop=leaves))
    arithmetic = (node for node in new if isinstance(node.operator, Map | Reduce | Contract))
    return any(
        node.dtype in (DType.BOOL, DType.I8, DType.U8) and _varies(node) for node in arithmetic
    )


def _name(op: LabelledOp) -> str:
    if op.kind is Map:
        return "rounding" if op.function in (*MARKED_AS, HELD, "in_f64") else op.function
    return "product" if op.kind is Contract else {"add": "sum"}.get(op.function, op.function)


def _choices(node: Node, outer: LabelledOp) -> Iterator[RewriteStep]:
    """`where(a < b, p, q)` may always choose the larger of `p` and `q`, or always the smaller."""
    test = opened(outer.operands[0], new_numbers()) if outer.function == "where" else None
    if test is None or outer.operands[1] == outer.operands[2]:
        return
    compared = [leaf.node for leaf in leaves(test)]
    branches = [
        o if isinstance(o, Leaf) and o.node in compared else opened(o, new_numbers()) or o
        for o in outer.operands[1:]
    ]
    for function in ("maximum", "minimum"):
        inputs = mapped("where", test, *branches)
        if look_equal(inputs, mapped(function, *branches)):
            proposal = mapped(function, *outer.operands[1:])
            yield from _step(f"write the choice as a {function}", node, proposal, inputs=inputs)


def _with(op: LabelledOp, position: int, operand: Expression) -> LabelledOp:
    operands = op.operands
    return op._replace(operands=(*operands[:position], operand, *operands[position + 1 :]))


def _exchanges(
    node: Node, outer: LabelledOp, inners: list[LabelledOp | None]
) -> Iterator[RewriteStep]:
    labels = frozenset(filter(None, axis_labels(node)))
    for description, before, after in (*_swaps(outer, inners), *_merges(outer, inners)):
        if is_well_formed(after, labels) and look_equal(before, after):
            # Only where a map crosses a product is there more to the order than the work.
            yield from _step(description, node, after, {outer.kind, after.kind} == {Map, Contract})


def _swaps(
    outer: LabelledOp, inners: list[LabelledOp | None]
) -> Iterator[tuple[str, LabelledOp, LabelledOp]]:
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
            yield description, _with(outer, position, inner), inner._replace(operands=operands)


def _rescaled(op: LabelledOp | None, numbers: Iterator[int]) -> Iterator[LabelledOp]:
    """`x / s * g` as `x * g / s`, whose last scale may then move past a product."""
    if op and op.kind is Map and op.function in _SCALES:
        for _, before, after in _swaps(op, [opened(operand, numbers) for operand in op.operands]):
            if after.kind is Map and after.function in _SCALES and look_equal(before, after):
                yield after


def _subsets(count: int) -> Iterator[tuple[int, ...]]:
    sizes = range(1, count + 1)
    return itertools.chain(*(itertools.combinations(range(count), size) for size in sizes))


def _merges(
    outer: LabelledOp, inners: list[LabelledOp | None]
) -> Iterator[tuple[str, LabelledOp, LabelledOp]]:
    """f(g(a, c), g(b, c)) becomes g(f(a, b), c), and f(g(a), g(b)) becomes g(f(a, b))."""
    first, *others = inners
    if first is None or not others:
        return
    clones = [_bound_like(first, op) for op in inners if op and op[:2] == first[:2]]
    for position in range(len(first.operands)) if len(clones) == len(inners) else ():
        rest = first.operands[:position] + first.operands[position + 1 :]
        differing = [_without(clone.operands, rest) for clone in clones]
        if all(len(operands) == 1 for operands in differing):
            merged = outer._replace(operands=tuple(operands[0] for operands in differing))
            before = outer._replace(operands=tuple(filter(None, inners)))
            description = f"factor the {_name(first)} out of the {_name(outer)}"
            yield description, before, _with(first, position, merged)


def _bound_like(model: LabelledOp, op: LabelledOp) -> LabelledOp:
    """The op over the model's bound labels, if its own have the same extents."""
    if list(map(extent, model.bound)) != list(map(extent, op.bound)):
        return op
    names = dict(zip(op.bound, indices(model.bound), strict=True))
    return op._replace(bound=model.bound, operands=tuple(moved(o, names) for o in op.operands))


def _without(operands: tuple[Expression, ...], shared: tuple[Expression, ...]) -> list[Expression]:
    left = list(operands)
    for operand in shared:
        if operand in left:
            left.remove(operand)
    return left
