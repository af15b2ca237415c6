"""Activations, normalisations and attention for every front end, in forms that lower well."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

from tilewright.program.builders import formulas as f
from tilewright.program.builders.arithmetic import cast, elementwise, mean, reduce
from tilewright.program.builders.contractions import einsum
from tilewright.program.builders.movement import (
    broadcast,
    constant,
    expand,
    iota,
    permute,
    reshape,
    with_extent,
)
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.holding import overflows_early
from tilewright.program.ir.sizes import highest


def relu(x: Node) -> Node:
    return f.maximum(x, 0)


def leaky_relu(x: Node, slope: Node) -> Node:
    return f.where(f.less(x, 0), f.multiply(x, slope), x)


def sigmoid(x: Node) -> Node:
    return f.divide(1, f.add(1, f.exp(f.negative(x))))


def softplus(x: Node) -> Node:
    return f.add(f.maximum(x, 0), f.log1p(f.exp(f.negative(f.absolute(x)))))


def mish(x: Node) -> Node:
    return f.multiply(x, f.tanh(softplus(x)))


def gelu(x: Node) -> Node:
    return f.multiply(f.multiply(f.HALF, x), f.add(1, elementwise("erf", f.divide(x, f.sqrt(2)))))


def tanh_gelu(x: Node) -> Node:
    inner = f.add(x, f.multiply(Fraction("0.044715"), f.multiply(f.square(x), x)))
    scaled = f.multiply(f.sqrt(f.divide(2, constant("pi"))), inner)
    return f.multiply(f.multiply(f.HALF, x), f.add(1, f.tanh(scaled)))


def widened(x: Node) -> Node:
    """Squares and sums leave the range of float16 where a norm or a mean of them does not."""
    return cast(x, DType.F32) if overflows_early(x.dtype) else x


def kept(function: str, x: Node, axes: Sequence[int]) -> Node:
    """A reduction, or the `mean`, that leaves its axes with length 1."""
    return expand(mean(widened(x), axes) if function == "mean" else reduce(function, x, axes), axes)


def place_of_extreme(function: str, x: Node, axis: int, last: bool = False) -> Node:
    """Where along the axis the `maximum` or `minimum` first is. A NaN counts as it, as in NumPy."""
    extent, hit = x.shape[axis], elementwise("equal", x, kept(function, x, [axis]))
    places = iota(with_extent((1,) * len(x.shape), axis, extent), axis)
    missed = constant(0 if last else extent - 1)
    if x.dtype.is_float:
        missed = f.where(elementwise("isnan", x), places, missed)
    found = reduce("maximum" if last else "minimum", f.where(hit, places, missed), [axis])
    return as_places(found, extent)


def as_places(found: Node, extent: int) -> Node:
    """In int64, but by way of int32 if that holds them, since a chip can store only that."""
    return cast(
        cast(found, DType.I32) if highest(extent) in DType.I32.integers else found, DType.I64
    )


def softmax(x: Node, axes: Sequence[int]) -> Node:
    powers = f.exp(f.subtract(x, kept("maximum", x, axes)))
    return f.divide(powers, kept("add", powers, axes))


def log_softmax(x: Node, axes: Sequence[int]) -> Node:
    shifted = f.subtract(x, kept("maximum", x, axes))
    return f.subtract(shifted, f.log(kept("add", f.exp(shifted), axes)))


def fully_masked(scores: Node, axes: Sequence[int]) -> Node:
    """Whether a row is `-inf` throughout."""
    return elementwise("equal", kept("maximum", scores, axes), f.LOWEST)


def root_mean_square(x: Node, axes: Sequence[int], epsilon: Node) -> Node:
    return f.sqrt(f.add(kept("mean", f.square(widened(x)), axes), epsilon))


def standardized(x: Node, axes: Sequence[int], epsilon: Node) -> Node:
    centred = f.subtract(widened(x), kept("mean", x, axes))
    return f.divide(centred, root_mean_square(centred, axes, epsilon))


def affine(x: Node, scale: Node | None, shift: Node | None) -> Node:
    scaled = f.multiply(x, scale) if scale else x
    return f.add(scaled, shift) if shift else scaled


def per_channel(x: Node, scale: Node | None, shift: Node | None) -> Node:
    rank = len(x.shape)
    return affine(x, *(f.along(v, min(1, rank - 1), rank) if v else None for v in (scale, shift)))


def standardized_groups(x: Node, groups: int, epsilon: Node) -> Node:
    grouped = reshape(x, (x.shape[0], groups, x.type.size // (x.shape[0] * groups)))
    return reshape(standardized(grouped, [2], epsilon), x.shape)


def split_heads(x: Node, heads: int) -> Node:
    """[batch, tokens, heads * size] as [batch, heads, tokens, size]."""
    batch, tokens, width = x.shape
    return permute(reshape(x, (batch, tokens, heads, width // heads)), (0, 2, 1, 3))


def merge_heads(x: Node) -> Node:
    batch, heads, tokens, size = x.shape
    return reshape(permute(x, (0, 2, 1, 3)), (batch, tokens, heads * size))


def _by_group(x: Node, groups: int) -> Node:
    """A tensor whose second axis is heads, or has length 1, with that axis split in two."""
    batch, heads, *rest = x.shape
    return reshape(x, (batch, *((groups, heads // groups) if heads != 1 else (1, 1)), *rest))


def attend(
    query: Node,
    key: Node,
    value: Node,
    scale: Node | None,
    masks: list[Node],
    softcap: Node | None = None,
    may_be_empty: bool = False,
) -> Node:
    """Each operand is [batch, heads, tokens, size]. A mask is a truth, or is added to the scores.

    Heads that share keys get an axis, and no copies of them.
    With `may_be_empty`, a query that is left no key gives zeros."""
    batch, heads, tokens, size = query.shape
    groups = key.shape[1]
    shared = groups != heads
    rows = "bgrq" if shared else "bgq"
    scores = einsum(f"{rows}d,bgkd->{rows}k", [_by_group(query, groups) if shared else query, key])
    scores = f.multiply(scores, scale or f.divide(1, f.sqrt(size)))
    if softcap:
        scores = f.multiply(f.tanh(f.divide(scores, softcap)), softcap)
    for mask in masks:
        mask = broadcast(mask, (1,) * (4 - len(mask.shape)) + mask.shape)
        mask = _by_group(mask, groups) if shared else mask
        scores = f.add(scores, f.where(mask, 0, f.LOWEST) if mask.dtype is DType.BOOL else mask)
    shares = softmax(scores, [len(rows)])
    if may_be_empty:
        shares = f.where(fully_masked(scores, [len(rows)]), 0, shares)
    result = einsum(f"{rows}k,bgkd->{rows}d", [shares, value])
    return reshape(result, (batch, heads, tokens, value.shape[3]))
