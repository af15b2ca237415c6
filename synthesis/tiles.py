"""Fits one instruction's tile into the block that it works on."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from tilewright.hardware.kernel import tile_variable
from tilewright.hardware.target import Target
from tilewright.program.index import Index, least, options_of
from tilewright.synthesis.nest import Span
from tilewright.synthesis.stages import Infeasible
from tilewright.synthesis.ways import EVERY_LANE, Way


@dataclass
class Tile:
    """`steps` is the tile's size along each axis of the stage that it spans. `members` has, for
    each axis of the instruction, the stage's axes with the distance between their elements."""

    steps: dict[str, int] = field(default_factory=dict)
    members: dict[str, list[tuple[str, int]]] = field(default_factory=dict)

    def positions(self, spans: Mapping[str, Span]) -> dict[str, Index]:
        at = {axis: span.start for axis, span in spans.items()}
        for own, members in self.members.items():
            for number, (axis, distance) in enumerate(members):
                if axis != EVERY_LANE:
                    at[axis] += Index.of(tile_variable(own, number)) * distance
        return at

    def extents(self, spans: Mapping[str, Span], partitions: int) -> dict[str, tuple[Index, ...]]:
        stacks = {a: d for members in self.members.values() for a, d in members if d > 1}

        def extent(axis: str, distance: int) -> Index:
            if axis == EVERY_LANE or (axis in stacks and distance == 1):
                return Index.of(stacks.get(axis, partitions))
            return least(*(size // distance for size in options_of(spans[axis].size)))

        return {
            own: tuple(extent(*member) for member in some) for own, some in self.members.items()
        }


def fit(
    way: Way,
    spans: Mapping[str, Span],
    widths: Mapping[str, int],
    target: Target,
    bank_room: int | None,
    whole_lanes: set[str],
) -> Tile:
    """`widths` is the number of partitions that each lane axis takes. If an operand must fit one
    bank, `bank_room` is its elements; its producer wants whole widths of `whole_lanes`."""
    form, tile = way.match.form, Tile()
    instruction, limits = form.instruction, target.operand_limits
    room = {
        a: min(instruction.limits.get(a, limits.elements), limits.elements)
        for a in instruction.axes
    }
    for own, axis in way.lanes.items():
        tile.members[own] = [(axis, 1)] if axis else []
        if axis and axis != EVERY_LANE:
            tile.steps[axis] = widths[axis] if own in instruction.partition_axes else room[own]
    left, dims = min(bank_room or limits.elements, limits.elements), limits.axes - 1
    for own in sorted(way.groups, key=lambda own: own != form.axis):
        reduces = own == form.axis
        members = _group(
            way.groups[own],
            spans,
            min(room[own], left),
            dims,
            tile.steps,
            widths,
            whole_lanes,
            reduces,
        )
        size = math.prod(tile.steps[axis] for axis, _ in members)
        if (
            not reduces
            and len(members) < dims
            and all(spans[a].most <= tile.steps.get(a, 1) for a in way.groups[own])
        ):
            members = _stacked(way, own, spans, min(room[own], left) // size, tile.steps) + members
        tile.members[own] = members
        left, dims = left // size, dims - len(members)
    if not form.accumulates:
        scanned = [way.operation.scanned] if way.operation.scanned else []
        if any(spans[a].most > tile.steps.get(a, 1) for a in (*way.operation.reduced, *scanned)):
            raise Infeasible(f"{instruction.name} cannot cover its block")
    return tile


def _group(
    axes: tuple[str, ...],
    spans: Mapping[str, Span],
    room: int,
    dims: int,
    steps: dict[str, int],
    widths: Mapping[str, int],
    whole_lanes: set[str],
    keep_one: bool,
) -> list[tuple[str, int]]:
    """Take axes from the innermost outwards, as much of each as there is room for."""
    members: list[tuple[str, int]] = []
    for at in reversed(range(len(axes))):
        axis, most = axes[at], spans[axes[at]].most
        reserved = math.prod(min(widths[a], spans[a].most) for a in axes[:at] if a in whole_lanes)
        step = min(most, max(room // reserved, 1))
        if axis in whole_lanes and step < most:
            step = max(step // widths[axis], 1) * widths[axis]
        if (step > 1 or (keep_one and not members)) and len(members) < dims:
            members.insert(0, (axis, 1))
            steps[axis], room = step, room // step
    return members


def _stacked(
    way: Way, own: str, spans: Mapping[str, Span], room: int, steps: dict[str, int]
) -> list[tuple[str, int]]:
    """Several widths of the lane side by side, if they are all full and every input allows it."""
    slots = way.match.form.instruction.slots
    lane = next(iter(way.lanes.values()), None)
    if len(way.lanes) != 1 or lane is None or lane not in steps or lane in way.operation.reduced:
        return []
    width, span = steps[lane], spans[lane]
    inputs = way.operation.inputs.items()
    full = all(size.split(width)[1] == Index() for size in options_of(span.size))
    count = min(room, span.most // width)
    if count < 2 or not full or any(lane in t.free and own not in slots[n].axes for n, t in inputs):
        return []
    steps[lane] = width * count
    return [(lane, width)]
