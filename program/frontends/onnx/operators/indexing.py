"""Gathers and scatters. Where the indices are known and evenly spaced, a gather is only a view."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tilewright.program.builders.lookups import along_axis, gather, scatter
from tilewright.program.builders.movement import (
    Run,
    coordinates,
    iota,
    select,
    squeeze,
    view,
    with_extent,
)
from tilewright.program.errors import InputError
from tilewright.program.frontends.onnx.call import Call, reads
from tilewright.program.frontends.onnx.values import (
    Dense,
    Known,
    Tensor,
    affine,
    affordable,
    sliced,
)
from tilewright.program.interpreter.terms import grid
from tilewright.program.ir.dtypes import Array, compact
from tilewright.program.ir.graph import Node
from tilewright.program.ir.index import strides_of, total
from tilewright.program.ir.operators import Gather
from tilewright.program.ir.ranges import dims_in
from tilewright.program.ir.sizes import Size

_INDEX_GROWTH = 64  # how far broadcast indices may be written out to see whether they are regular


def _from_the_start(picks: Array, extent: int) -> Array:
    small = compact(picks).astype(np.int64)
    if outside := small[(small < -extent) | (small >= extent)][:1].tolist():
        cause = f"index {outside[0]} is outside an axis of {extent}"
        raise InputError("bad_index", cause, "Check the sizes given for the model's inputs.")
    return np.broadcast_to(np.where(small < 0, small + extent, small), picks.shape)


def taken(call: Call, table: Dense, axis: int, picks: Array) -> Dense:
    """`np.take` with known indices."""
    picks = _from_the_start(picks, table.shape[axis])
    shape = with_extent(table.shape, axis, *picks.shape)
    if not math.prod(shape):
        return Known(np.empty(shape, table.dtype))
    if isinstance(table, Known) and affordable(math.prod(shape), [table]):
        index: Any = *[slice(None)] * axis, picks
        return Known(np.asarray(table.array[index]), table.learned)
    node = call.weights.node(table)
    if (line := affine(picks)) is None:
        return Tensor(Node(Gather(axis), (node, call.weights.input(picks))), table.dtype)
    at, end = coordinates(len(shape)), axis + picks.ndim
    row = total(i * step for i, step in zip(at[axis:end], line[1], strict=True)) + line[0]
    return Tensor(view(node, shape, [*at[:axis], row, *at[end:]]), table.dtype)


def _known_indices(call: Call) -> Array | None:
    picks = call.value(1)
    if isinstance(picks, Tensor):
        picks = call.weights.folded(picks)
    if dims_in(call.shape()) or not isinstance(picks, Known) or picks.has_sizes:
        return None
    return picks.array if affordable(picks.array.size // _INDEX_GROWTH, [picks]) else None


def _digits(call: Call) -> list[Node]:
    """The indices, which lie along the last axis of the second input."""
    picks = call.weights.stored(call.value(1))
    last = len(picks.shape) - 1
    return [squeeze(select(picks, last, Run(n, 1)), [last]) for n in range(picks.shape[last])]


@reads("Gather")
def _gather(call: Call) -> Node | Dense:
    axis, picks = call.axis(0), call.value(1)
    if isinstance(picks, Known) and not (picks.has_sizes or type(call.shape()[axis]) is Size):
        return taken(call, call.value(0), axis, picks.array)
    if isinstance(picks, Known) and not picks.shape:
        at = picks.array.item()
        run = Run(at + call.shape()[axis] if at < 0 else at, 1)
        return squeeze(select(call.weight(0), axis, run), [axis])
    return Node(Gather(axis), (call.weight(0), call.weights.stored(picks)))


@reads("GatherElements")
def _gather_elements(call: Call) -> Node | Dense:
    shape, axis, picks = call.shape(), call.axis(0), _known_indices(call)
    if picks is None:
        table = call.weight(0)
        for other in (other for other in range(len(shape)) if other != axis):
            table = select(table, other, Run(0, call.shape(1)[other]))
        return along_axis(table, call.weights.stored(call.value(1)), axis)
    digits = list(grid(picks.shape))
    digits[axis] = _from_the_start(picks, shape[axis])
    flat = np.asarray(np.ravel_multi_index(digits, shape))
    return taken(call, call.reshaped(call.value(0), (math.prod(shape),)), 0, flat)


@reads("GatherND")
def _gather_nd(call: Call) -> Node | Dense:
    shape, batch, picks = call.shape(), call.attribute("batch_dims", 0), _known_indices(call)
    if picks is None:
        leading = [iota(call.shape(1)[:-1], axis) for axis in range(batch)]
        return gather(call.weight(0), 0, [*leading, *_digits(call)])
    depth = batch + picks.shape[-1]
    digits = list(grid(picks.shape[:-1])[:batch])
    digits += [_from_the_start(picks[..., n], e) for n, e in enumerate(shape[batch:depth])]
    flat = sum(digit * step for digit, step in zip(digits, strides_of(shape[:depth]), strict=True))
    rows = call.reshaped(call.value(0), (math.prod(shape[:depth]), *shape[depth:]))
    return taken(call, rows, 0, np.broadcast_to(flat, picks.shape[:-1]))


def _with_block(call: Call, whole: Dense, block: Dense, corner: list[int], axis: int = 0) -> Dense:
    if axis == len(corner):
        return block
    start, stop = corner[axis], corner[axis] + block.shape[axis]
    spans = range(start), range(start, stop), range(stop, whole.shape[axis])
    before, middle, after = (sliced(whole, axis, span) for span in spans)
    return call.joined([before, _with_block(call, middle, block, corner, axis + 1), after], axis)


@reads("ScatterND")
def _scatter_nd(call: Call) -> Node | Dense:
    adds = call.choice("reduction", "none", "add") == "add"
    if not adds and (assigned := _to_a_block(call)):
        return assigned
    table, values = (call.weights.stored(call.value(position)) for position in (0, 2))
    return scatter(table, 0, _digits(call), values, "add" if adds else "replace")


def _to_a_block(call: Call) -> Dense | None:
    """Exporters write an assignment to a slice as a scatter. It is a concatenation."""
    shape, picks = call.shape(), call.value(1)
    if not isinstance(picks, Known) or picks.has_sizes or dims_in(shape):
        return None
    if not (picks.array.size and affordable(picks.array.size // _INDEX_GROWTH, [picks])):
        return None
    rows = picks.array.reshape(-1, picks.shape[-1])
    digits = np.stack([_from_the_start(rows[:, n], shape[n]) for n in range(rows.shape[1])])
    corner = digits.min(axis=1)
    box = tuple((digits.max(axis=1) - corner + 1).tolist())
    order = np.ravel_multi_index(tuple(digits - corner[:, None]), box)
    if math.prod(box) != len(rows) or (order != np.arange(len(rows))).any():
        return None
    block = call.reshaped(call.value(2), (*box, *shape[len(box) :]))
    return _with_block(call, call.value(0), block, corner.tolist())
