"""Views, copies, joins, and tensors that are made from nothing."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tilewright.program.builders import formulas as f
from tilewright.program.builders import movement
from tilewright.program.builders.arithmetic import cast
from tilewright.program.builders.lookups import scatter
from tilewright.program.builders.movement import (
    Run,
    axis_of,
    broadcast,
    iota,
    permute,
    reshape,
    select,
)
from tilewright.program.frontends.aten.rules.registry import (
    converted,
    qualified,
    rounded,
    rule,
)
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import TensorType
from tilewright.program.ir.sizes import larger, smaller

_ZEROS, _ONES = "zeros zeros_like new_zeros", "ones ones_like new_ones"
_FULL = "full full_like new_full scalar_tensor"
FILLS = frozenset(qualified(f"{_ZEROS} {_ONES} {_FULL}"))  # they read only their operand's type
COPIES = frozenset(qualified("clone _unsafe_view lift_fresh_copy"))


@rule("clone alias detach lift_fresh_copy _to_copy prims.convert_element_type")
def _same(x: Node, *_: Any, out: TensorType) -> Node:
    return converted(x, out.dtype)


@rule("copy")
def _copy(_: Node, source: Node, non_blocking: bool = False, *, out: TensorType) -> Node:
    return broadcast(converted(source, out.dtype), out.shape)


@rule("view _unsafe_view unsqueeze squeeze squeeze.dim squeeze.dims")
def _reshape(x: Node, *_: Any, out: TensorType) -> Node:
    return reshape(x, out.shape)


@rule("expand")
def _expand(x: Node, _: Any, implicit: bool = False, *, out: TensorType) -> Node:
    return broadcast(x, out.shape)


@rule("prims.broadcast_in_dim")
def _broadcast_in(x: Node, shape: Sequence[int], kept: Sequence[int]) -> Node:
    return broadcast(movement.expand(x, {*range(len(shape))} - {*kept}), tuple(shape))


@rule("permute")
def _permute(x: Node, order: Sequence[int]) -> Node:
    return permute(x, movement.axes_of(order, len(x.shape)))


@rule("t transpose.int")
def transposed(x: Node, first: int = 0, second: int = -1) -> Node:
    order = list(range(len(x.shape)))
    if order:
        order[first], order[second] = order[second], order[first]
    return permute(x, order)


@rule("slice.Tensor")
def _slice(
    x: Node, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Node:
    return select(x, axis_of(dim, len(x.shape)), Run.sliced(x.shape[dim], slice(start, end, step)))


@rule("select.int")
def _select(x: Node, dim: int, index: int) -> Node:
    at = index + x.shape[dim] if index < 0 else index
    return movement.squeeze(_slice(x, dim, at, at + 1), [axis_of(dim, len(x.shape))])


@rule("slice_scatter")
def _with_slice(
    x: Node,
    part: Node,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Node:
    axis, run = axis_of(dim, len(x.shape)), Run.sliced(x.shape[dim], slice(start, end, step))
    if step != 1:
        places = f.add(f.multiply(iota((run.length,), 0), step), run.start)
        return scatter(x, axis, [places], part)
    before, after = Run(0, run.start), Run.between(run.last + 1, x.shape[axis])
    sides = [[select(x, axis, side)] if side.length else [] for side in (before, after)]
    return movement.concatenate([*sides[0], converted(part, x.dtype), *sides[1]], axis)


@rule("select_scatter")
def _with_row(x: Node, row: Node, dim: int, index: int) -> Node:
    at = index + x.shape[dim] if index < 0 else index
    return _with_slice(x, movement.expand(row, [axis_of(dim, len(x.shape))]), dim, at, at + 1)


@rule("unbind.int")
def _unbind(x: Node, dim: int = 0) -> list[Node]:
    return [_select(x, dim, index) for index in range(x.shape[dim])]


@rule("split.Tensor")
def split(x: Node, size: int, dim: int = 0) -> list[Node]:
    return [_slice(x, dim, start, start + size) for start in range(0, x.shape[dim], size)]


@rule("split_with_sizes")
def _split_with_sizes(x: Node, sizes: Sequence[int], dim: int = 0) -> list[Node]:
    return [_slice(x, dim, *ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@rule("flip")
def _flip(x: Node, dims: Sequence[int]) -> Node:
    for axis in movement.axes_of(dims, len(x.shape)):
        x = movement.flip(x, axis)
    return x


@rule("cat")
def _concatenate(parts: Sequence[Node], dim: int = 0, *, out: TensorType) -> Node:
    nodes = [converted(part, out.dtype) for part in parts]
    return movement.concatenate(nodes, axis_of(dim, len(out.shape)))


@rule("stack")
def _stack(parts: Sequence[Node], dim: int = 0, *, out: TensorType) -> Node:
    return movement.stack([converted(p, out.dtype) for p in parts], axis_of(dim, len(out.shape)))


@rule("constant_pad_nd")
def _pad(x: Node, pad: Sequence[int], value: float = 0) -> Node:
    """The last axis comes first in `pad`, and a negative width cuts."""
    widths = [(0, 0)] * len(x.shape)
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        x = _slice(x, -back, larger(-before, 0), larger(x.shape[-back] + smaller(after, 0), 0))
        widths[-back] = larger(before, 0), larger(after, 0)
    return movement.padded(x, widths, rounded(value, x.dtype))


@rule("tril")
def _lower(x: Node, diagonal: int = 0) -> Node:
    return f.where(f.band(x.shape[-2:], diagonal), x, rounded(0, x.dtype))


@rule("triu")
def _upper(x: Node, diagonal: int = 0) -> Node:
    return f.where(f.band(x.shape[-2:], diagonal - 1), rounded(0, x.dtype), x)


@rule(_ZEROS)
def _zeros(*_: Any, out: TensorType) -> Node:
    return _full(0, out=out)


@rule(_ONES)
def _ones(*_: Any, out: TensorType) -> Node:
    return _full(1, out=out)


@rule(_FULL)
def _full(*arguments: Any, out: TensorType) -> Node:
    return broadcast(rounded(arguments[-1], out.dtype), out.shape)


@rule("arange.start arange.start_step")
def _steps(start: float, _: float, step: float = 1, *, out: TensorType) -> Node:
    dtype = DType.F32 if out.dtype.is_float else out.dtype
    counts = cast(iota(out.shape, 0), dtype)
    return f.add(f.multiply(counts, converted(step, dtype)), converted(start, dtype))


@rule("arange")
def _count(_: float, *, out: TensorType) -> Node:
    return iota(out.shape, 0)
