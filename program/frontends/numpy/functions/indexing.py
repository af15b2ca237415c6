"""Reading a tensor through a subscript: slices as views, and integer arrays as gathers."""

from __future__ import annotations

import itertools

from tilewright.program.builders import movement
from tilewright.program.builders.arithmetic import cast
from tilewright.program.builders.lookups import along_axis, gather
from tilewright.program.builders.movement import Run
from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy.convert import (
    as_integer,
    as_node,
    flat_or_along,
    known_values,
)
from tilewright.program.frontends.numpy.functions.registry import Table
from tilewright.program.frontends.numpy.functions.shaping import moveaxis
from tilewright.program.frontends.numpy.values import Tensor, Value, expected, unsupported
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Concatenate
from tilewright.program.ir.sizes import Size, larger, smaller

TABLE = Table("numpy.")
# What a subscript does to one axis. `None` adds an axis.
Pick = int | Run | Node | None
_MOST_ITEMS = 64


def as_slice(item: slice) -> slice:
    start, stop, step = (
        n if n is None else as_integer(n) for n in (item.start, item.stop, item.step)
    )
    if step == 0:
        raise expected("a step that is not zero", 0)
    return slice(start, stop, step)


def picks_of(node: Node, subscript: Value) -> list[Pick]:
    """One pick for each axis of the tensor, and for each that the subscript adds."""
    items = list(subscript) if isinstance(subscript, tuple) else [subscript]
    dots = [at for at, item in enumerate(items) if item is ...]
    spare = len(node.shape) - sum(item is not None and item is not ... for item in items)
    if spare < 0 or len(dots) > 1 or len(items) > _MOST_ITEMS:
        remedy = f"Index at most {len(node.shape)} axes, with at most one `...`."
        raise InputError("bad_index", f"too many indices for {node.type}", remedy)
    at = dots[0] if dots else len(items)
    items[at : at + 1] = [slice(None)] * spare
    extents = iter(node.shape)
    return [None if item is None else _pick(item, next(extents)) for item in items]


def _pick(item: Value, extent: int) -> Pick:
    if isinstance(item, slice):
        return Run.sliced(extent, as_slice(item))
    if type(item) in (int, Size):
        return _from_the_start(item, extent)
    node = as_node(item)
    if node.dtype is DType.BOOL:
        remedy = "The result's size would depend on data. Select with `np.where`."
        raise unsupported("indexing with a mask", remedy)
    if node.dtype.is_float:
        raise expected("an integer index", item)
    if (values := known_values(node)) is None:
        return node
    _require_inside(int(values.min()), int(values.max()), extent)
    return node if node.shape else _from_the_start(int(values), extent)


def _from_the_start(position: int, extent: int) -> int:
    _require_inside(position, position, extent)
    return position + extent if position < 0 else position


def _require_inside(low: int, high: int, extent: int) -> None:
    if low < -extent or high >= extent:
        cause = f"index {high if high >= extent else low} is outside an axis of {extent}"
        raise InputError("bad_index", cause, f"Use an index from {-extent} to {extent - 1}.")


def pieces(node: Node, axis: int, start: int, stop: int) -> list[Node]:
    """The parts that make up a run of positions, without the concatenation that joined them."""
    parts = node.operands if node.operator == Concatenate(axis) else (node,)
    ends = itertools.accumulate(part.shape[axis] for part in parts)
    found = []
    for part, end in zip(parts, ends, strict=True):
        extent = part.shape[axis]
        run = Run.between(larger(start - end + extent, 0), smaller(stop - end + extent, extent))
        if run.length:
            found.append(part if run.length == extent else movement.select(part, axis, run))
    return found


def _sliced(node: Node, axis: int, run: Run, written: bool) -> Node:
    if run == Run(0, node.shape[axis]):
        return node
    if written and run.length and run.step == 1:
        parts = pieces(node, axis, run.start, run.last + 1)
        return cast(movement.concatenate(parts, axis), node.dtype)
    return movement.select(node, axis, run)


def index(tensor: Tensor, subscript: Value) -> Tensor:
    node, picks = tensor.node, picks_of(tensor.node, subscript)
    for axis, pick in enumerate(pick for pick in picks if pick is not None):
        if not isinstance(pick, Node):
            run = pick if isinstance(pick, Run) else Run(pick, 1)
            node = _sliced(node, axis, run, tensor.memory.writes > 0)
    node = movement.expand(node, [at for at, pick in enumerate(picks) if pick is None])
    node = movement.squeeze(
        node, [at for at, pick in enumerate(picks) if isinstance(pick, int | Size)]
    )
    kept = [pick for pick in picks if not isinstance(pick, int | Size)]
    arrays = {axis: pick for axis, pick in enumerate(kept) if isinstance(pick, Node)}
    if not arrays:
        return Tensor(node, tensor.memory if node.shape else None)
    return Tensor(_gathered(node, arrays, are_adjacent(subscript)))


def are_adjacent(subscript: Value) -> bool:
    """If a slice parts the integers and arrays of a subscript, NumPy puts their axes first."""
    items = subscript if isinstance(subscript, tuple) else (subscript,)
    basic = (item is None or item is ... or isinstance(item, slice) for item in items)
    return [is_basic for is_basic, _ in itertools.groupby(basic)].count(False) == 1


def _gathered(node: Node, arrays: dict[int, Node], adjacent: bool) -> Node:
    axes, first = list(arrays), min(arrays) if adjacent else 0
    return gather(moveaxis(node, axes, range(first, first + len(axes))), first, [*arrays.values()])


@TABLE.define("take")
def _take(a: Value, indices: Value, axis: Value = None) -> Node:
    node, along = flat_or_along(a, axis)
    return index(Tensor(node), (*[slice(None)] * along, as_node(indices))).node


@TABLE.define("take_along_axis")
def _take_along_axis(arr: Value, indices: Value, axis: Value = -1) -> Node:
    (node, along), picks = flat_or_along(arr, axis), as_node(indices)
    rank = len(node.shape)
    if len(picks.shape) != rank:
        raise expected(f"indices of rank {rank}", indices)
    _pick(indices, node.shape[along])  # which checks those that are known
    return along_axis(node, picks, along)
