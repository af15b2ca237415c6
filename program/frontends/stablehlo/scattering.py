"""`scatter`. An update whose window is not wholly inside the operand is dropped, as XLA does."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from tilewright.program.builders import formulas as f
from tilewright.program.builders.arithmetic import cast, elementwise, filled
from tilewright.program.builders.lookups import scatter
from tilewright.program.builders.movement import (
    Run,
    expand,
    iota,
    padded,
    permute,
    reshape,
    select,
    squeeze,
    with_extent,
)
from tilewright.program.frontends.stablehlo.call import Call, Declined, rule
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node, input_node


@rule("scatter")
def _scatter(call: Call) -> Node:
    """The operand is taken as rows: those of the axes in which windows move, or do not fill it."""
    if len(call.operands) != 3:
        raise Declined("only a scatter into one tensor is supported")
    form = stablehlo.ScatterDimensionNumbers(call.attribute("scatter_dimension_numbers"))
    (table, indices, _), (function, values) = call.operands, _updates(call, form)
    starts, batch = _starts(indices, form), len(values.shape) - len(table.shape)
    lengths = values.shape[batch:]
    moving = [a for a, n in enumerate(table.shape) if a in starts or lengths[a] < n]
    order = [*moving, *(axis for axis in range(len(lengths)) if axis not in moving)]
    values = permute(values, [*range(batch), *(batch + axis for axis in order)])
    shape, rest = values.shape[: batch + len(moving)], values.shape[batch + len(moving) :]
    starts = {axis: expand(s, range(batch, len(shape))) for axis, s in starts.items()}
    row, inside = _rows(shape, [(table.shape[a], starts.get(a)) for a in moving])
    count, turned = math.prod(table.shape[axis] for axis in moving), permute(table, order)
    rows = reshape(turned, (count, *rest))
    if function == "add":
        kept = f.where(expand(inside, range(len(shape), len(values.shape))), values, 0)
        rows = scatter(rows, 0, [row], kept, "add")
    else:  # a spare row takes what is dropped
        spare = padded(rows, [(0, 1), *[(0, 0)] * len(rest)])
        rows = select(scatter(spare, 0, [f.where(inside, row, count)], values), 0, Run(0, count))
    return permute(reshape(rows, turned.shape), [*map(order.index, range(len(order)))])


def _updates(call: Call, form: Any) -> tuple[str, Node]:
    """How they are applied, and the updates with their batch axes and then all the operand's."""
    table, _, updates = call.operands
    windows, rank = [*form.update_window_dims], len(updates.shape)
    updates = permute(updates, [*(axis for axis in range(rank) if axis not in windows), *windows])
    lacking = (*form.inserted_window_dims, *form.input_batching_dims)
    updates = expand(updates, [rank - len(windows) + axis for axis in lacking])
    old, new = (input_node(position, table.dtype, ()) for position in range(2))
    (result,) = call.run(call.operation.regions[0], [old, new])
    if result in (new, f.add(old, new), f.add(new, old)):
        return "replace" if result is new else "add", updates
    if result is f.subtract(old, new):
        return "add", f.negative(updates)
    raise Declined("only one that sets, adds or subtracts is supported")


def _starts(indices: Node, form: Any) -> Mapping[int, Node]:
    """Of the windows, by the operand's axis."""
    vector = form.index_vector_dim
    indices = expand(indices, [vector]) if vector == len(indices.shape) else indices
    indices = indices if indices.dtype.bits >= 32 else cast(indices, DType.I32)
    batch = with_extent(indices.shape, vector)
    shared = zip(form.input_batching_dims, form.scatter_indices_batching_dims, strict=True)
    return {axis: iota(batch, own - (own > vector)) for axis, own in shared} | {
        axis: squeeze(select(indices, vector, Run(digit, 1)), [vector])
        for digit, axis in enumerate(form.scattered_dims_to_operand_dims)
    }


def _rows(shape: tuple[int, ...], axes: Sequence[tuple[int, Node | None]]) -> tuple[Node, Node]:
    """Each update's row, and whether its window is inside. `shape` ends with a window's lengths
    along `axes`, each of which has an extent and perhaps a start."""
    row, tests = filled(0, DType.I32, shape), [filled(1, DType.BOOL, shape)]
    for axis, (extent, start) in enumerate(axes, start=len(shape) - len(axes)):
        row = f.add(f.multiply(row, extent), iota(shape, axis))
        if start is not None:
            clamped = f.clip(start, 0, extent - shape[axis])
            tests.append(elementwise("equal", clamped, start))
            row = f.add(row, clamped)
    return row, reduce(partial(elementwise, "logical_and"), tests)
