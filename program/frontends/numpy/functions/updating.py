"""Writes into a tensor, as the new tensor that they leave behind."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.program.builders import movement
from tilewright.program.builders.arithmetic import cast, elementwise
from tilewright.program.builders.lookups import scatter
from tilewright.program.builders.movement import Run
from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy.convert import as_node
from tilewright.program.frontends.numpy.functions.indexing import (
    Pick,
    are_adjacent,
    picks_of,
    pieces,
)
from tilewright.program.frontends.numpy.functions.joining import pad
from tilewright.program.frontends.numpy.functions.shaping import moveaxis
from tilewright.program.frontends.numpy.values import Tensor, Value, unsupported
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Shape
from tilewright.program.ir.sizes import Size


def _fitted(value: Node, dtype: DType, shape: Shape) -> Node:
    """The value as an array of this dtype and shape would hold it."""
    if dtype is DType.INT and not dtype.holds(value.dtype):
        dtype = DType.I64
    if not (dtype is DType.REAL and value.dtype.is_float):
        value = cast(value, dtype)
    spare = [axis for axis in range(len(value.shape) - len(shape)) if value.shape[axis] == 1]
    return movement.broadcast(movement.squeeze(value, spare) if spare else value, shape)


def overwritten(old: Node, result: Node) -> Node:
    """What `old += ...` or `out=old` leaves, where the operation gives `result`."""
    if result.dtype.is_float and not old.dtype.is_float:
        cause = f"cannot store the floats of {result.type} in place in {old.type}"
        raise InputError("bad_argument", cause, "Write `a = a + b` instead of `a += b`.")
    return _fitted(result, old.dtype, old.shape)


def assigned(old: Node, subscript: Value, value: Value) -> Node:
    """What `old[subscript] = value` leaves."""
    if (mask := _mask(old, subscript)) is not None:
        if as_node(value).type.size != 1:
            raise unsupported("assigning a tensor through a mask", "Select with `np.where`.")
        return elementwise("where", mask, _fitted(as_node(value), old.dtype, ()), old)
    picks = picks_of(old, subscript)
    if any(isinstance(pick, Node) for pick in picks):
        return scattered(old, subscript, value, "replace")
    runs = [
        p if isinstance(p, Run) else Run(p, 1) for p in picks if isinstance(p, int | Size | Run)
    ]
    if not all(run.length for run in runs):
        return old
    shape = tuple(p.length if p else 1 for p in picks if p is None or isinstance(p, Run))
    block = _fitted(as_node(value), old.dtype, shape)
    return _replaced(old, runs, movement.reshape(block, tuple(run.length for run in runs)), 0)


def scattered(old: Node, subscript: Value, value: Value, function: str) -> Node:
    """What a write through arrays of indices leaves. Between the first axis that is not taken
    whole and the last, every axis is indexed by an array."""
    picks = picks_of(old, subscript)
    arrays = {at: as_node(p) for at, p in enumerate(picks) if isinstance(p, Node | int | Size)}
    block = movement.common_shape([*arrays.values()]) if arrays else ()
    before, after = (
        [p for p in some if p is None or isinstance(p, Run)]
        for some in (picks[: min(arrays, default=0)], picks[min(arrays, default=0) :])
    )
    if not all(run.length for run in (*before, *after) if run):
        return old
    head, tail = (tuple(run.length if run else 1 for run in some) for some in (before, after))
    if are_adjacent(subscript):
        values = _fitted(as_node(value), old.dtype, head + block + tail)
    else:
        values = _fitted(as_node(value), old.dtype, block + head + tail)
        values = moveaxis(values, range(len(block)), range(len(head), len(head + block)))
    added = [at for at, p in enumerate([*before, *block, *after]) if p is None]
    values, ahead = movement.squeeze(values, added), len([*filter(None, before)])
    own = [pick for pick in picks if pick is not None]
    parts = [n for n, p in enumerate(own) if not isinstance(p, Run) or p != Run(0, old.shape[n])]
    first, stop = (parts[0], parts[-1] + 1) if parts else (0, 1)
    shape = values.shape[first : len(values.shape) - len(own[stop:])]
    in_block = range(ahead - first, ahead - first + len(block))
    places = (axis for axis in range(len(shape)) if axis not in in_block)

    def indices(pick: Pick) -> Node:
        if isinstance(pick, Run):
            steps = elementwise("multiply", movement.iota(shape, next(places)), pick.step)
            return elementwise("add", steps, pick.start)
        spread = movement.broadcast(as_node(pick), block)
        return movement.broadcast(
            movement.expand(spread, {*range(len(shape))} - {*in_block}), shape
        )

    table = (
        old if old.dtype.is_stored else cast(old, DType.F32 if old.dtype.is_float else DType.I64)
    )
    return scatter(table, first, [*map(indices, own[first:stop])], values, function)


def _mask(old: Node, subscript: Value) -> Node | None:
    """The subscript's one array of truths, if it has nothing else but `:` and `...`."""
    items = subscript if isinstance(subscript, tuple) else (subscript,)
    chosen = [at for at, item in enumerate(items) if item is not ... and item != slice(None)]
    if len(chosen) != 1 or not isinstance(items[chosen[0]], Tensor):
        return None
    at, mask = chosen[0], items[chosen[0]].node
    if mask.dtype is not DType.BOOL:
        return None
    first = len(old.shape) - len(mask.shape) - len(items[at + 1 :]) if ... in items[:at] else at
    if first < 0 or old.shape[first : first + len(mask.shape)] != mask.shape:
        cause = f"the mask {mask.type} does not fit {old.type}"
        raise movement.mismatch(cause, "Give it the shape of the axes that it selects from.")
    return movement.reshape(mask, mask.shape + (1,) * (len(old.shape) - first - len(mask.shape)))


def _replaced(old: Node, runs: Sequence[Run], block: Node, axis: int) -> Node:
    """`old` with the block at these runs of positions. The axes before `axis` are whole."""
    if axis == len(runs):
        return block
    run, extent = runs[axis], old.shape[axis]
    if run.step < 0:
        run, block = Run(run.last, run.length, -run.step), movement.flip(block, axis)
    if run.length != 1 and run.step > 1:
        return _interleaved(old, [*runs[:axis], run, *runs[axis + 1 :]], block, axis)
    inside = movement.concatenate(pieces(old, axis, run.start, run.last + 1), axis)
    before, after = pieces(old, axis, 0, run.start), pieces(old, axis, run.last + 1, extent)
    return movement.concatenate([*before, _replaced(inside, runs, block, axis + 1), *after], axis)


def _interleaved(old: Node, runs: Sequence[Run], block: Node, axis: int) -> Node:
    """A write with a step is a plain one, once the axis is folded into rows of that length."""
    run, extent = runs[axis], old.shape[axis]
    widths = [(0, -extent % run.step if n == axis else 0) for n in range(len(runs))]
    whole, (row, column) = pad(old, widths, False), divmod(run.start, run.step)
    folded = movement.reshape(
        whole, movement.with_extent(old.shape, axis, whole.shape[axis] // run.step, run.step)
    )
    both = [*runs[:axis], Run(row, run.length), Run(column, 1), *runs[axis + 1 :]]
    written = _replaced(folded, both, movement.expand(block, [axis + 1]), axis)
    return movement.select(movement.reshape(written, whole.shape), axis, Run(0, extent))
