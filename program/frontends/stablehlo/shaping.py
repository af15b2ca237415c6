"""Operations that only move elements. A start that is out of range is clamped, as XLA does."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from jaxlib.mlir.dialects import stablehlo

from tilewright.program.builders import formulas as f
from tilewright.program.builders.arithmetic import cast
from tilewright.program.builders.lookups import gather, scatter
from tilewright.program.builders.movement import (
    Run,
    broadcast,
    concatenate,
    coordinates,
    expand,
    flip,
    iota,
    padded,
    permute,
    reshape,
    select,
    squeeze,
    view,
    with_extent,
)
from tilewright.program.frontends.stablehlo.call import Call, known, rule
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.index import ZERO
from tilewright.program.ir.operators import Concatenate

rule("reshape")(lambda call: reshape(call.operands[0], call.out.shape))
rule("transpose")(lambda call: permute(call.operands[0], call.integers("permutation")))
rule("concatenate")(lambda call: concatenate(call.operands, call.integer("dimension")))
rule("iota")(lambda call: iota(call.out.shape, call.integer("iota_dimension")))
rule("optimization_barrier")(lambda call: call.operands)


@rule("broadcast_in_dim")
def _broadcast(call: Call) -> Node:
    (x,), at = call.operands, coordinates(len(call.out.shape))
    axes = zip(call.integers("broadcast_dimensions"), x.shape, strict=True)
    return view(x, call.out.shape, [at[axis] if extent > 1 else ZERO for axis, extent in axes])


@rule("reverse")
def _reverse(call: Call) -> Node:
    (x,) = call.operands
    for axis in call.integers("dimensions"):
        x = flip(x, axis)
    return x


@rule("slice")
def _slice(call: Call) -> Node:
    (x,), names = call.operands, ("start_indices", "limit_indices", "strides")
    for axis, ends in enumerate(zip(*map(call.integers, names), strict=True)):
        x = select(x, axis, range(*ends))
    return x


@rule("pad")
def _pad(call: Call) -> Node:
    ends = zip(call.integers("edge_padding_low"), call.integers("edge_padding_high"), strict=True)
    return spaced(call.operands[0], [*ends], call.integers("interior_padding"), call.operands[1])


def spaced(x: Node, ends: Sequence[tuple[int, int]], gaps: Sequence[int], fill: Node | int) -> Node:
    """With gaps between its elements, and padding that may be negative."""
    for axis, gap in enumerate(gaps):
        if gap and (extent := x.shape[axis]) > 1:
            widths = [(0, gap * (own == axis + 1)) for own in range(len(x.shape) + 1)]
            apart = padded(expand(x, [axis + 1]), widths, fill)
            merged = reshape(apart, with_extent(x.shape, axis, extent * (gap + 1)))
            x = select(merged, axis, range(extent * (gap + 1) - gap))
    x = padded(x, [(max(before, 0), max(after, 0)) for before, after in ends], fill)
    for axis, (before, after) in enumerate(ends):
        x = select(x, axis, range(max(-before, 0), x.shape[axis] + min(after, 0)))
    return x


def _start(given: Node, extent: int, length: int) -> Node | int:
    if (value := 0 if length == extent else known(given)) is not None:
        return min(max(value, 0), extent - length)
    wide = given if given.dtype.bits >= 32 else cast(given, DType.I32)
    return f.clip(wide, 0, extent - length)


@rule("dynamic_slice")
def _dynamic_slice(call: Call) -> Node:
    x, *starts = call.operands
    for axis, length in enumerate(call.out.shape):
        if isinstance(start := _start(starts[axis], x.shape[axis], length), int):
            x = select(x, axis, Run(start, length))
        else:
            x = gather(x, axis, [f.add(iota((length,), 0), start)])
    return x


@rule("dynamic_update_slice")
def _dynamic_update(call: Call) -> Node:
    x, part, *given = call.operands
    return _updated(x, part, [*map(_start, given, x.shape, part.shape)])


def _updated(x: Node, part: Node, starts: Sequence[Node | int]) -> Node:
    if (axis := next((a for a, n in enumerate(part.shape) if n != x.shape[a]), None)) is None:
        return part
    start, length = starts[axis], part.shape[axis]
    if not isinstance(start, int):
        rows = [f.add(iota((length,), 0), start)]
        return scatter(x, axis, rows, _updated(gather(x, axis, rows), part, starts))
    middle = _updated(select(x, axis, Run(start, length)), part, starts)
    before, after = _pieces(x, axis, 0, start), _pieces(x, axis, start + length, x.shape[axis])
    return concatenate([*before, middle, *after], axis)


def _pieces(x: Node, axis: int, start: int, stop: int) -> Iterator[Node]:
    """Of a slice. Taking a concatenation apart keeps the results of a scan one concatenation."""
    for part in x.operands if x.operator == Concatenate(axis) else [x]:
        if kept := range(max(start, 0), min(stop, part.shape[axis])):
            yield select(part, axis, kept)
        start, stop = start - part.shape[axis], stop - part.shape[axis]


@rule("gather")
def _gather(call: Call) -> Node:
    (table, indices), lengths = call.operands, call.integers("slice_sizes")
    form = stablehlo.GatherDimensionNumbers(call.attribute("dimension_numbers"))
    vector, dropped = form.index_vector_dim, {*form.collapsed_slice_dims}
    indices = expand(indices, [vector]) if vector == len(indices.shape) else indices
    batch = with_extent(indices.shape, vector)
    shared = zip(form.operand_batching_dims, form.start_indices_batching_dims, strict=True)
    starts = {axis: iota(batch, own - (own > vector)) for axis, own in shared}
    dropped |= starts.keys()
    for digit, axis in enumerate(form.start_index_map):
        given = squeeze(select(indices, vector, Run(digit, 1)), [vector])
        if not isinstance(start := _start(given, table.shape[axis], lengths[axis]), int):
            starts[axis] = start
        elif start:
            table = select(table, axis, Run(start, lengths[axis]))
    runs = [axis for axis in starts if axis not in dropped]
    others = [axis for axis in range(len(lengths)) if axis not in starts]
    for axis in others:
        table = select(table, axis, Run(0, lengths[axis]))
    shape = *batch, *(lengths[axis] for axis in runs)
    picks = {
        a: broadcast(expand(s, range(len(batch), len(shape))), shape) for a, s in starts.items()
    }
    picks |= {a: f.add(picks[a], iota(shape, len(batch) + n)) for n, a in enumerate(runs)}
    table = permute(table, [*starts, *others])
    rows = (
        gather(table, 0, [*picks.values()]) if picks else broadcast(table, (*shape, *table.shape))
    )
    rows = squeeze(rows, [len(shape) + n for n, axis in enumerate(others) if axis in dropped])
    kept = [axis for axis in (*runs, *others) if axis not in dropped]
    offsets = iter(len(batch) + kept.index(axis) for axis in sorted(kept))
    batches, rank = iter(range(len(batch))), len(rows.shape)
    return permute(rows, [next(offsets if n in form.offset_dims else batches) for n in range(rank)])
