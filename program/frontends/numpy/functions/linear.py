"""NumPy's products of tensors."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tilewright.program.builders import contractions, movement
from tilewright.program.builders.arithmetic import cast, elementwise
from tilewright.program.builders.contractions import Factor
from tilewright.program.frontends.numpy.convert import (
    as_axes,
    as_axis,
    as_integer,
    as_node,
    as_nodes,
    converted,
    flat_or_along,
)
from tilewright.program.frontends.numpy.functions.joining import pad
from tilewright.program.frontends.numpy.functions.registry import Table
from tilewright.program.frontends.numpy.values import Tensor, Value, expected
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node

TABLE = Table("numpy.")


def _as_numpy(result: Node, operands: Sequence[Node]) -> Node:
    """NumPy's product of truths is a truth, not a count."""
    truths = all(operand.dtype is DType.BOOL for operand in operands)
    return cast(result, DType.BOOL) if truths else result


@TABLE.define("matmul numpy.linalg.matmul")
def matmul(a: Value, b: Value, /, *, dtype: Value = None) -> Node:
    operands = [converted(as_node(operand), dtype) for operand in (a, b)]
    return _as_numpy(contractions.matmul(*operands), operands)


@TABLE.define("einsum")
def _einsum(
    subscripts: Value, /, *operands: Value, optimize: Value = False, dtype: Value = None
) -> Node | Tensor:
    if not isinstance(subscripts, str):
        raise expected("subscripts such as 'ij,jk->ik'", subscripts)
    nodes = [converted(node, dtype) for node in as_nodes(operands)]
    result = _as_numpy(contractions.einsum(subscripts, nodes), nodes)
    may_be_view = len(operands) == 1 and isinstance(operands[0], Tensor)
    return Tensor(result, operands[0].memory) if may_be_view else result


@TABLE.define("tensordot")
def _tensordot(a: Value, b: Value, axes: Value = 2) -> Node:
    left, right = as_node(a), as_node(b)
    if not isinstance(axes, list | tuple):
        axes = range(-as_integer(axes), 0), range(as_integer(axes))
    if len(axes) != 2:
        raise expected("a count, or the axes of each operand", axes)
    first, second = as_axes(axes[0], left), as_axes(axes[1], right)
    if [left.shape[n] for n in first] != [right.shape[n] for n in second]:
        cause = (
            f"cannot multiply {left.type} along {list(first)} by {right.type} along {list(second)}"
        )
        raise movement.mismatch(
            cause, "Give the axes that are multiplied together the same length."
        )
    own, shared = tuple(range(len(left.shape))), dict(zip(second, first, strict=True))
    other = tuple(shared.get(n, len(own) + n) for n in range(len(right.shape)))
    result = tuple(label for label in own + other if label not in first)
    product = contractions.product([Factor(left, own), Factor(right, other)], result)
    return _as_numpy(product, [left, right])


@TABLE.define("dot")
def _dot(a: Value, b: Value) -> Node:
    left, right = as_node(a), as_node(b)
    if not (left.shape and right.shape):
        return elementwise("multiply", left, right)
    return matmul(left, right) if len(right.shape) <= 2 else _tensordot(left, right, (-1, -2))


@TABLE.define("inner")
def _inner(a: Value, b: Value, /) -> Node:
    return _tensordot(a, b, (-1, -1) if as_node(a).shape and as_node(b).shape else 0)


@TABLE.define("outer numpy.linalg.outer")
def _outer(a: Value, b: Value) -> Node:
    return _tensordot(flat_or_along(a, None)[0], flat_or_along(b, None)[0], 0)


@TABLE.define("vdot")
def _vdot(a: Value, b: Value, /) -> Node:
    return matmul(flat_or_along(a, None)[0], flat_or_along(b, None)[0])


@TABLE.define("vecdot numpy.linalg.vecdot")
def _vecdot(a: Value, b: Value, /) -> Node:
    return contractions.einsum("...i,...i->...", as_nodes([a, b]))


@TABLE.define("numpy.linalg.multi_dot")
def _multi_dot(arrays: Value) -> Node:
    return functools.reduce(_dot, as_nodes(arrays))


@TABLE.define("kron")
def _kron(a: Value, b: Value) -> Node:
    rank = max(len(as_node(a).shape), len(as_node(b).shape))
    left, right = (movement.expand(n, range(rank - len(n.shape))) for n in as_nodes([a, b]))
    spread = (
        movement.expand(left, range(1, 2 * rank, 2)),
        movement.expand(right, range(0, 2 * rank, 2)),
    )
    shape = tuple(n * m for n, m in zip(left.shape, right.shape, strict=True))
    return movement.reshape(elementwise("multiply", *spread), shape)


@TABLE.define("correlate")
def _correlate(a: Value, v: Value, mode: Value = "valid") -> Node:
    signal, taps = as_node(a), as_node(v)
    if len(signal.shape) != 1 or len(taps.shape) != 1 or taps.shape > signal.shape:
        cause = f"cannot slide {taps.type} along {signal.type}"
        raise movement.mismatch(cause, "Give two vectors, the longer one first.")
    length = taps.shape[0]
    widths = {"valid": (0, 0), "same": (length // 2, (length - 1) // 2), "full": (length - 1,) * 2}
    if not isinstance(mode, str) or mode not in widths:
        raise expected("'valid', 'same' or 'full'", mode)
    return matmul(movement.windows(pad(signal, [widths[mode]]), 0, length), taps)


@TABLE.define("convolve")
def _convolve(a: Value, v: Value, mode: Value = "full") -> Node:
    signal, taps = sorted(as_nodes([a, v]), key=lambda node: -node.type.size)
    return _correlate(signal, movement.flip(taps, as_axis(0, taps)), mode)
