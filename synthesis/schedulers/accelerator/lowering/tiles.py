"""Fits one instruction's tile into the block that it works on, and writes its call."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.ir.kernel import Access, Buffer, Call, Operand, Picked, tile_variable
from tilewright.program.ir.index import ZERO, Index, least, options_of
from tilewright.program.ir.operators import At
from tilewright.program.ir.terms import Lookup, Position, Read, Term
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.axes import Store
from tilewright.synthesis.fusion.spans import Span
from tilewright.synthesis.schedulers.accelerator.isel.covers import Cover, Goal
from tilewright.synthesis.schedulers.accelerator.isel.layouts import EVERY_PARTITION
from tilewright.synthesis.schedulers.accelerator.lowering.blocks import Placed

_Member = tuple[str, int]  # an axis of the stage, and the distance between its elements


@dataclass
class Tile:
    """`steps` is the tile's size along each axis of the stage that it spans, and `members` says
    which of them make up each axis of the instruction."""

    cover: Cover
    partitions: int
    steps: dict[str, int] = field(default_factory=dict)
    members: dict[str, list[_Member]] = field(default_factory=dict)
    parted: str | None = None  # a reduced axis along which each tile has a result of its own

    def steps_along(self, axes: Iterable[str]) -> dict[str, int]:
        return {axis: self.steps.get(axis, 1) for axis in axes}

    def call(
        self,
        goal: Goal,
        spans: Mapping[str, Span],
        blocks: Mapping[str, Placed],
        tensors: Mapping[str, Buffer],
        earlier: Index,
    ) -> Call:
        """`earlier` is above 0 where earlier tiles have begun the same result."""
        form, body, at = self.cover.form, self.cover.operation.body, self._positions(spans)

        def off_chip(tensor: str, index: At) -> Access:
            return Access(tensors[tensor], tuple(digit.substitute(at) for digit in index))

        def unplaced(term: Term) -> Operand:
            if isinstance(term, Read):
                return off_chip(term.tensor, term.index)
            return term.index.substitute(at) if isinstance(term, Position) else term

        operands: dict[str, Operand] = {}
        for name, slot in form.instruction.slots.items():
            if name in blocks:
                across = slot.axes[0]
                partition = Index.of(tile_variable(across, 0)) if self.members[across] else ZERO
                operands[name] = blocks[name].at(at, partition)
            elif name == form.instruction.result and isinstance(goal, Store):
                operands[name] = off_chip(goal.tensor, goal.at)
            elif name in form.instruction.picks and isinstance(body, Lookup):
                start, picked = body.start, Picked(body.stride.offset, body.rows.offset)
                operands[name] = replace(off_chip(start.tensor, start.index), picked=picked)
            elif name in self.cover.operands:
                operands[name] = unplaced(self.cover.operands[name].term)
        flags = {**form.flags, **({form.accumulates: earlier - 1} if form.accumulates else {})}
        return Call(form.instruction.name, self._extents(spans), operands, form.options, flags)

    def _positions(self, spans: Mapping[str, Span]) -> dict[str, Index]:
        at = {axis: span.start for axis, span in spans.items()}
        for own, members in self.members.items():
            for number, (axis, distance) in enumerate(members):
                if axis != EVERY_PARTITION:
                    at[axis] += Index.of(tile_variable(own, number)) * distance
        return at

    def _extents(self, spans: Mapping[str, Span]) -> dict[str, tuple[Index, ...]]:
        stacks = {a: d for members in self.members.values() for a, d in members if d > 1}

        def extent(axis: str, distance: int) -> Index:
            if axis == EVERY_PARTITION or (axis in stacks and distance == 1):
                return Index.of(stacks.get(axis, self.partitions))
            size = spans[axis].size
            return size if distance == 1 else least(*(n // distance for n in options_of(size)))

        return {own: tuple(extent(*m) for m in members) for own, members in self.members.items()}


def fit(
    cover: Cover,
    spans: Mapping[str, Span],
    widths: Mapping[str, int],
    target: AcceleratorTarget,
    bank_room: int | None,
    units: Mapping[str, int],
) -> Tile:
    """`widths` is the number of partitions that each partition axis takes. If an operand must fit
    one bank, `bank_room` is its elements, and its producer needs multiples of these `units`."""
    form, limits = cover.form, target.operand_limits
    instruction, tile = form.instruction, Tile(cover, target.work_memory.partitions)
    room = {own: instruction.limits.get(own, limits.elements) for own in instruction.axes}
    for own, axis in cover.partitioned.items():
        tile.members[own] = [(axis, 1)] if axis else []
        if axis and axis != EVERY_PARTITION:
            tile.steps[axis] = widths[axis] if own in instruction.partition_axes else room[own]
    fitter = _Fitter(tile, spans, units, limits.axes - 1)
    left = min(bank_room or limits.elements, limits.elements)
    for own in sorted(cover.groups, key=lambda own: own != form.axis):
        left //= fitter.fill(own, min(room[own], left))
    along = [cover.operation.scanned] if cover.operation.scanned else cover.operation.reduced
    if not form.accumulates and any(spans[a].most > tile.steps.get(a, 1) for a in along):
        if not (bank_room and cover.operation.reduced == (*along,) == (along[0],)):
            raise Infeasible(f"cannot cover a block with {instruction.name}")
        tile.parted = along[0]
    return tile


@dataclass
class _Fitter:
    tile: Tile
    spans: Mapping[str, Span]
    units: Mapping[str, int]  # steps along these axes are multiples of this
    spare_axes: int

    def fill(self, own: str, room: int) -> int:
        """Give `own` axes from the innermost outwards, as much of each as there is room for.
        Returns the number of elements."""
        cover, steps = self.tile.cover, self.tile.steps
        axes, reduces, size = cover.groups[own], own == cover.form.axis, 1
        members = self.tile.members[own] = []
        for at in reversed(range(len(axes))):
            step = self._step(axes[at], room // size, axes[:at])
            if self.spare_axes and (step > 1 or (reduces and not members)):
                members.insert(0, (axes[at], 1))
                steps[axes[at]], size, self.spare_axes = step, size * step, self.spare_axes - 1
        whole = all(self.spans[axis].most <= steps.get(axis, 1) for axis in axes)
        return size * self._stack(own, room // size) if whole and not reduces else size

    def _step(self, axis: str, room: int, outer: tuple[str, ...]) -> int:
        reserved = math.prod(min(self.units.get(a, 1), self.spans[a].most) for a in outer)
        most, unit = self.spans[axis].most, self.units.get(axis, 1)
        return most if most <= room // reserved else max(room // reserved // unit, 1) * unit

    def _stack(self, own: str, room: int) -> int:
        """Take several widths of the partition axis side by side, if all are full and the inputs
        allow it."""
        cover, steps = self.tile.cover, self.tile.steps
        partition_axis = next(iter(cover.partitioned.values()), None)
        if partition_axis is None or not cover.stackable(own):
            return 1
        width, span = steps[partition_axis], self.spans[partition_axis]
        full = all(size.split(width)[1] == ZERO for size in options_of(span.size))
        count = min(room, span.most // width)
        if count < 2 or not (self.spare_axes and full):
            return 1
        self.tile.members[own].insert(0, (partition_axis, width))
        steps[partition_axis], self.spare_axes = width * count, self.spare_axes - 1
        return count
