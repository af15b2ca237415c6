"""How a stage runs, and which block sizes its instructions allow."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property

from tilewright.synthesis.operations import LONGEST_WHOLE_SCAN
from tilewright.synthesis.placements import EVERY_LANE
from tilewright.synthesis.selection import Plan, Selector

_LONGEST_REDUCTION = 2**15  # elements that one instruction reduces, unless it has its own limit


@dataclass(frozen=True, eq=False)
class Schedule:
    """The instructions, the block size of each axis, and the order of the results' loops."""

    selector: Selector
    plan: Plan
    blocks: Mapping[str, int]
    order: tuple[str, ...]

    @cached_property
    def widths(self) -> dict[str, int]:
        """How many partitions each lane takes."""
        return {a: min(width, self.blocks[a]) for a, width in lane_widths(self.plan).items()}


def lane_widths(plan: Plan) -> dict[str, int]:
    """For each axis that lies across the partitions somewhere: the most that all its uses allow."""
    widths: dict[str, int] = {}
    for way in plan.values():
        instruction = way.form.instruction
        for own, axis in way.lanes.items():
            if axis and axis != EVERY_LANE and own in instruction.partition_axes:
                limit = instruction.limits[own]
                widths[axis] = min(limit, widths.get(axis, limit))
    return widths


def scheduled(
    selector: Selector, plan: Plan, blocks: Mapping[str, int], order: tuple[str, ...]
) -> Schedule:
    """With the nearest block sizes that the plan's instructions can work on."""
    extents, widths = selector.stage.extents, lane_widths(plan)
    legal = {axis: min(blocks.get(axis, extent), extent) for axis, extent in extents.items()}
    legal |= dict(selector.stage.halo_axes)
    for way in plan.values():
        form = way.form
        if way.operation.scanned:
            if extents[axis := way.operation.scanned] <= LONGEST_WHOLE_SCAN:
                legal[axis] = extents[axis]
            order = tuple(sorted(order, key=axis.__eq__))  # a carry needs its loop innermost
        elif form.axis and not form.accumulates:
            room = form.instruction.limits.get(form.axis, _LONGEST_REDUCTION)
            for axis in reversed(way.groups.get(form.axis) or way.operation.reduced):
                legal[axis] = min(legal[axis], widths[axis] if form.axis in way.lanes else room)
                room = max(room // legal[axis], 1)
    for axis, width in widths.items():
        if width < legal[axis] < extents[axis]:
            legal[axis] -= legal[axis] % width
    return Schedule(selector, plan, legal, order)


@cache
def block_sizes(extent: int, width: int | None, partitions: int) -> list[int]:
    """Powers of two, and the sizes that cut the axis into a few equal blocks."""
    unit = width or (partitions if extent > 4 * partitions else 1)
    even = (-(-extent // (parts * unit)) * unit for parts in (2, 3, 4, 6, 8))
    powers = (2**n for n in range(extent.bit_length()) if not width or 2**n >= width // 4)
    sizes = (size - size % unit if size > unit else size for size in (*even, *powers))
    return sorted({extent, *(size for size in sizes if size < extent)})
