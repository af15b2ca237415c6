"""Builders that move a tensor's elements about without changing them. Each rearrangement has
one canonical node."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from fractions import Fraction

from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.operators import (
    At,
    Concatenate,
    Constant,
    Iota,
    Pad,
    Reshape,
    Shape,
    View,
)


def mismatch(cause: str, remedy: str) -> InputError:
    return InputError("shape_mismatch", cause, remedy)


def axis_of(axis: int, rank: int) -> int:
    """An axis that may count from the end."""
    if not -rank <= axis < rank:
        remedy = f"Use an axis from {-rank} to {rank - 1}." if rank else "A scalar has no axes."
        raise InputError("bad_axis", f"a tensor of rank {rank} has no axis {axis}", remedy)
    return axis % rank


def axes_of(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    found = tuple(axis_of(axis, rank) for axis in axes)
    if len(set(found)) < len(found):
        raise InputError("bad_axis", "an axis is named twice", "Name each axis once.")
    return found


def with_extent(shape: Shape, axis: int, *extents: int) -> Shape:
    """The shape with one axis replaced by any number of others."""
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def repeated_scalar(node: Node) -> Node | None:
    """The scalar that the node is, or is a broadcast of."""
    scalar = node.operands[0] if isinstance(node.operator, View) else node
    return None if scalar.shape else scalar


def common_shape(nodes: Sequence[Node]) -> Shape:
    """The shape that NumPy broadcasts these to."""
    shape = [1] * max(len(node.shape) for node in nodes)
    for node in nodes:
        for axis, extent in enumerate(node.shape, len(shape) - len(node.shape)):
            if extent != 1 and shape[axis] not in (1, extent):
                types = " with ".join(str(node.type) for node in nodes[:4])
                remedy = "Counting from the last axis, lengths must be equal or 1."
                raise mismatch(f"cannot broadcast {types}: {shape[axis]} != {extent}", remedy)
            shape[axis] = max(shape[axis], extent)
    return tuple(shape)


def broadcast(node: Node, shape: Shape) -> Node:
    if node.shape == shape:
        return node
    added = len(shape) - len(node.shape)
    if added < 0 or any(n not in (1, m) for n, m in zip(node.shape, shape[added:], strict=True)):
        remedy = "Counting from the last axis, each length must be the new one or 1."
        raise mismatch(f"cannot broadcast {node.type} to {list(shape)}", remedy)
    at = coordinates(len(shape))[added:]
    return view(node, shape, [ZERO if n == 1 else i for i, n in zip(at, node.shape, strict=True)])


def permute(node: Node, order: Sequence[int]) -> Node:
    """Axis `a` of the result is axis `order[a]` of the operand."""
    if sorted(order) != list(range(len(node.shape))):
        cause = f"{list(order)} is not an order of the axes of {node.type}"
        raise InputError("bad_axis", cause, "Name every axis once.")
    at = coordinates(len(order))
    shape = tuple(node.shape[axis] for axis in order)
    return view(node, shape, [at[order.index(axis)] for axis in range(len(order))])


def reshape(node: Node, shape: Shape) -> Node:
    if math.prod(shape) == node.type.size:
        if scalar := repeated_scalar(node):
            return broadcast(scalar, shape)
        if isinstance(node.operator, Reshape):
            node = node.operands[0]
    if [n for n in shape if n != 1] != [n for n in node.shape if n != 1]:
        return Node(Reshape(shape), (node,))
    long = (i for i, n in zip(coordinates(len(shape)), shape, strict=True) if n != 1)
    return view(node, shape, [ZERO if n == 1 else next(long) for n in node.shape])


def expand(node: Node, axes: Collection[int]) -> Node:
    """Add axes of length 1, at these positions of the result."""
    kept = iter(node.shape)
    shape = tuple(1 if axis in axes else next(kept) for axis in range(len(node.shape) + len(axes)))
    at = [i for axis, i in enumerate(coordinates(len(shape))) if axis not in axes]
    return view(node, shape, at)


def squeeze(node: Node, axes: Collection[int]) -> Node:
    """Keep only the first position of these axes, and drop them."""
    shape = tuple(n for axis, n in enumerate(node.shape) if axis not in axes)
    at = iter(coordinates(len(shape)))
    return view(node, shape, [ZERO if a in axes else next(at) for a in range(len(node.shape))])


def select(node: Node, axis: int, positions: range) -> Node:
    """A slice along one axis."""
    if not positions:
        cause = f"the slice keeps nothing of axis {axis} of {node.type}"
        raise InputError("bad_size", cause, "Tensors cannot be empty: keep at least one element.")
    at = list(coordinates(len(node.shape)))
    at[axis] = at[axis] * positions.step + positions.start
    return view(node, with_extent(node.shape, axis, len(positions)), at)


def flip(node: Node, axis: int) -> Node:
    return select(node, axis, range(node.shape[axis])[::-1])


def windows(node: Node, axis: int, length: int) -> Node:
    """Every run of `length` elements along the axis, each laid along a new last axis."""
    if not 1 <= length <= node.shape[axis]:
        cause = f"a window of {length} does not fit axis {axis} of {node.type}"
        raise mismatch(cause, f"Use a window of 1 to {node.shape[axis]}.")
    *at, within = coordinates(len(node.shape) + 1)
    at[axis] += within
    return view(node, (*with_extent(node.shape, axis, node.shape[axis] - length + 1), length), at)


def padded(node: Node, widths: Sequence[tuple[int, int]], fill: Node | int = 0) -> Node:
    if not any(map(any, widths)):
        return node
    return Node(Pad(tuple(widths)), (node, fill if isinstance(fill, Node) else constant(fill)))


def iota(shape: Shape, axis: int) -> Node:
    """Each element's own position along the axis."""
    return view(Node(Iota(shape[axis]), ()), shape, [Index.of(f"i{axis}")])


def concatenate(nodes: Sequence[Node], axis: int) -> Node:
    return nodes[0] if len(nodes) == 1 else Node(Concatenate(axis), tuple(nodes))


def stack(nodes: Sequence[Node], axis: int) -> Node:
    if other := next((node for node in nodes if node.shape != nodes[0].shape), None):
        raise mismatch(f"cannot stack {nodes[0].type} and {other.type}", "Give them one shape.")
    expanded = {node: expand(node, [axis]) for node in dict.fromkeys(nodes)}
    return concatenate([expanded[node] for node in nodes], axis)


def coordinates(rank: int) -> At:
    """The variables `i0, i1, ...` that stand for the position of a result's element."""
    return tuple(Index.of(f"i{axis}") for axis in range(rank))


def constant(value: Fraction | int | str) -> Node:
    """An exact scalar, which takes the dtype of whatever it is combined with."""
    if isinstance(value, int):
        return Node(Constant(Fraction(value), DType.INT), ())
    return Node(Constant(value, DType.REAL), ())


def view(operand: Node, shape: Shape, source: Sequence[Index]) -> Node:
    """The tensor whose element at `coordinates(len(shape))` is `operand[source]`.

    Views of views are merged, and a view that changes nothing is left out."""
    if isinstance(operand.operator, View):
        source, operand = operand.operator.source(tuple(source)), operand.operands[0]
    units = {f"i{axis}": ZERO for axis, extent in enumerate(shape) if extent == 1}
    source = [digit.substitute(units) for digit in source]
    if shape == operand.shape and source == [i.substitute(units) for i in coordinates(len(shape))]:
        return operand
    steps = tuple(tuple(digit.factor(f"i{a}") for a in range(len(shape))) for digit in source)
    return Node(View(shape, tuple(digit.constant for digit in source), steps), (operand,))
