"""Builders that index a tensor with other tensors, as NumPy's advanced indexing does."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tilewright.program.builders.arithmetic import cast, elementwise, exact_value, filled
from tilewright.program.builders.movement import (
    broadcast,
    common_shape,
    coordinates,
    iota,
    permute,
    view,
)
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node, walk
from tilewright.program.ir.integer_ranges import RANGES, Range, integer_ranges
from tilewright.program.ir.operators import Cast, Gather, Scatter, View
from tilewright.program.ir.operators.lookups import rows_of
from tilewright.program.ir.sizes import highest, lowest


def gather(table: Node, axis: int, picks: Sequence[Node], from_end: bool = True) -> Node:
    """Each of `picks` indexes one axis from `axis` on, and they broadcast together. Unless
    `from_end`, a negative index is an error."""
    shape, batch = common_shape(picks), 0
    while batch < min(len(picks) - 1, len(shape)) and shape[batch] == table.shape[axis + batch]:
        if _uncast(broadcast(picks[batch], shape)) is not iota(shape, batch):
            break
        batch += 1
    operator, (first, *others) = Gather(axis, batch, len(picks) - batch), picks[batch:]
    if others or not from_end:
        extents = table.shape[operator.picked]
        first = flat_rows(picks[batch:], extents, math.prod(extents), from_end)
    return Node(operator, (table, broadcast(first, shape)))


def along_axis(table: Node, picks: Node, axis: int, from_end: bool = True) -> Node:
    """`np.take_along_axis`."""
    rank = len(table.shape)
    order = [*range(axis), *range(axis + 1, rank), axis]
    table, picks = permute(table, order), permute(picks, order)
    units = (1,) * rank
    grid = [iota((*units[:n], table.shape[n], *units[n + 1 :]), n) for n in range(rank - 1)]
    return permute(gather(table, 0, [*grid, picks], from_end), [*map(order.index, range(rank))])


def scatter(
    table: Node,
    axis: int,
    picks: Sequence[Node],
    values: Node,
    function: str = "replace",
    from_end: bool = True,
) -> Node:
    """What `table[..., *picks] = values` leaves, or with `add` what `np.add.at` does."""
    operator = Scatter(axis, len(picks), function)
    # A chip checks only that a row lies in the tensor, so a stray one must lie beyond it all.
    beyond = math.prod(table.shape[: operator.picked.stop])
    rows = flat_rows(picks, table.shape[operator.picked], beyond, from_end)
    shape = table.shape[:axis] + rows.shape + table.shape[operator.picked.stop :]
    return Node(operator, (table, broadcast(cast(values, table.dtype), shape), rows))


def scattered_back(gathered: Node, values: Node) -> Node:
    """The transpose of a gather: each element of its table gets the sum of what was taken there."""
    operator, (table, picks) = gathered.operator, gathered.operands
    assert isinstance(operator, Gather)
    batch = [iota(picks.shape, axis) for axis in range(operator.batch)]
    extents = *picks.shape[: operator.batch], rows_of(operator, table.type)
    rows = flat_rows([*batch, picks], extents, math.prod(table.shape[: operator.picked.stop]))
    values = cast(values, DType.F64 if values.dtype is DType.F64 else DType.F32)
    adding = Scatter(operator.axis, operator.batch + operator.span, "add")
    return Node(adding, (filled(0, values.dtype, table.shape), values, rows))


def flat_rows(
    picks: Sequence[Node], extents: Sequence[int], beyond: int, from_end: bool = True
) -> Node:
    """The row-major position that the indices name, or `beyond` if one is outside its own axis."""
    dtype = DType.I32 if highest(beyond) < RANGES[DType.I32].high // 4 else DType.I64
    flat, strays = filled(0, dtype), []
    for pick, extent in zip(map(_uncast, picks), extents, strict=True):
        if not Range(0, lowest(extent) - 1).holds(_range(pick, extent)):
            pick = pick if pick.dtype is DType.I64 else cast(pick, dtype)
            # Bounded first, so that nothing later can overflow or round.
            pick = elementwise("maximum", pick, -extent - 1 if from_end else -1)
            pick = cast(elementwise("minimum", pick, extent), dtype)
            if from_end:
                behind = elementwise("multiply", cast(elementwise("less", pick, 0), dtype), extent)
                pick = elementwise("add", pick, behind)
            strays += [elementwise("less", pick, 0), elementwise("less_equal", extent, pick)]
        scaled = flat if exact_value(flat) == 0 else elementwise("multiply", flat, extent)
        flat = elementwise("add", scaled, cast(pick, dtype))
    for outside in strays:
        flat = elementwise("where", outside, beyond, flat)
    return flat


def _range(pick: Node, extent: int) -> Range:
    if isinstance(pick.operator, View):
        return _range(pick.operands[0], extent)
    counts = pick.shape == (extent,) and pick is iota(pick.shape, 0)  # whatever the run-time size
    return Range(0, 0) if counts else integer_ranges(walk([pick]), wrapping=True)[pick]


def _uncast(pick: Node) -> Node:
    """Without the casts that widen it."""
    if (
        isinstance(pick.operator, View)
        and (inner := _uncast(pick.operands[0])) is not pick.operands[0]
    ):
        return view(inner, pick.shape, pick.operator.source(coordinates(len(pick.shape))))
    if isinstance(pick.operator, Cast) and pick.dtype is DType.I64:
        return pick if pick.operands[0].dtype.record.kind != "int" else _uncast(pick.operands[0])
    return pick
