"""Tunes one stage by local search over instructions, block sizes and loop order together."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

from tilewright.hardware.estimate import Estimate, estimate
from tilewright.hardware.kernel import Buffer
from tilewright.hardware.rules import body_violations
from tilewright.program.dtypes import DType
from tilewright.synthesis.lowering import Schedule, lane_widths, lower
from tilewright.synthesis.nest import Namer
from tilewright.synthesis.selection import BANNED_NS, Goal, Plan, Selector
from tilewright.synthesis.stages import Infeasible
from tilewright.synthesis.ways import Way

_ALTERNATIVES = 5  # ways tried for each value
_GAIN = 0.998  # a step must bring the score below this share


@dataclass(frozen=True, eq=False)
class Tuned:
    schedule: Schedule
    pins: Plan
    estimate: Estimate | None  # none if it cannot be built
    score: float

    @property
    def fits(self) -> bool:
        return self.estimate is not None and not self.estimate.overflow


class Tuner:
    """`selector(narrow)` gives the stage's selector, and `tick` hears of each candidate and
    answers whether there is time for more."""

    def __init__(self, selector: Callable[[bool], Selector], tick: Callable[[], bool]) -> None:
        self.selector, self.tick = cache(selector), tick
        self.stage, self.target = self.selector(False).stage, self.selector(False).target
        memory = self.target.main_memory.name
        self.buffers = {name: Buffer(name, memory, *type_) for name, type_ in self.stage.tensors}
        self.tried: dict[object, Tuned] = {}
        self.in_time = True
        self._first: Tuned | None = None
        self._thorough = False

    def first(self) -> Tuned:
        """A schedule that fits, found quickly."""
        if self._first is None:
            selector = self.selector(False)
            best = self._tiled(selector, {})
            for pins in [] if best.fits else self._other_lanes(best):
                best = min(best, self._tiled(selector, pins), key=_score)
            if not best.fits:
                raise Infeasible("has too little memory on the chip for one of the operators")
            self._first = best
        return self._first

    def best(self, count: int) -> list[Tuned]:
        """The best schedules after a thorough search, no two with the same estimate."""
        if not self._thorough:
            self._thorough, first = True, self.first()
            starts = [
                self._tiled(self.selector(False), p)
                for p in self._other_lanes(first)
                if self.in_time
            ]
            if self.stage.storage is not DType.F32 and self.in_time:
                starts.append(self._tiled(self.selector(True), {}))
            for start in sorted([first, *starts], key=_score)[:2]:
                if start.fits and start.score < 2 * min(map(_score, self.tried.values())):
                    self._climb(start, self._reselected, self._retiled)
        distinct = {round(t.score, 3): t for t in reversed(self.tried.values()) if t.fits}
        return sorted(distinct.values(), key=_score)[:count]

    def _other_lanes(self, tuned: Tuned) -> Iterator[Plan]:
        """Pins that lay another axis of the results across the partitions."""
        selector, stores = tuned.schedule.selector, self.stage.stores
        used = set(tuned.schedule.plan[stores[0]].lanes.values())
        longest = sorted(self.stage.loops, key=self.stage.extents.__getitem__, reverse=True)
        for axis in [axis for axis in longest if axis not in used][:2]:
            options = {
                s: [w for w in selector.ranked(s, {}) if axis in w.lanes.values()] for s in stores
            }
            yield {store: ways[0] for store, ways in options.items() if ways}

    def _tiled(self, selector: Selector, pins: Plan) -> Tuned:
        plan = selector.plan(pins)
        seeds = (self._try(Schedule(selector, plan, *seed), pins) for seed in self._seeds(plan))
        start = min(seeds, key=_score)
        return start if start.fits else self._climb(start, self._retiled, until_fits=True)

    def _seeds(self, plan: Plan) -> Iterator[tuple[dict[str, int], tuple[str, ...]]]:
        """Whole reductions; and of the results a few lane widths by a stretch of one other axis."""
        loops, extents, widths = self.stage.loops, self.stage.extents, lane_widths(plan)
        way = plan[self.stage.stores[0]]
        lanes, others = set(way.lanes.values()), [a for group in way.groups.values() for a in group]
        for tall, wide in ((1, 4096), (4, 1024), (2, 512), (1, 128)):
            blocks, room = dict(extents), wide
            for axis in reversed(others):
                blocks[axis], room = max(room, widths.get(axis, 1)), max(room // extents[axis], 1)
            blocks |= {axis: widths[axis] * tall for axis in loops if axis in lanes}
            yield blocks, loops
            yield blocks, tuple(sorted(loops, key=lambda axis: axis in lanes))
        yield {axis: widths.get(axis, 1) for axis in extents}, loops

    def _climb(
        self, best: Tuned, *moves: Callable[[Tuned], Iterable[Tuned]], until_fits: bool = False
    ) -> Tuned:
        stale = 0
        for move in itertools.cycle(moves):
            if stale == len(moves) or (best.fits and (until_fits or not self.in_time)):
                break
            better = move(best)
            stale += 1
            while (found := min(better, key=_score, default=best)).score < best.score * _GAIN:
                best, stale = found, 1
                if best.fits and (until_fits or not self.in_time):
                    break
                better = move(best)
        return best

    def _retiled(self, tuned: Tuned) -> Iterator[Tuned]:
        schedule, widths = tuned.schedule, lane_widths(tuned.schedule.plan)
        steps: dict[str, tuple[list[int], list[int]]] = {}
        for axis, extent in self.stage.axes:
            sizes, now = _block_sizes(extent, widths.get(axis)), schedule.blocks[axis]
            steps[axis] = [s for s in reversed(sizes) if s < now], [s for s in sizes if s > now]
        changes = [
            {axis: size}
            for axis, (less, more) in steps.items()
            for size in {*less[:2], *less[3:4], *more[:2], *more[-1:]}
        ]
        for (one, (less, _)), (other, (_, more)) in itertools.permutations(steps.items(), 2):
            changes += [{one: a, other: b} for a, b in zip(less[:2], more[:2], strict=False)]
        for change in changes:
            yield self._try(replace(schedule, blocks={**schedule.blocks, **change}), tuned.pins)
        for axis in schedule.order:
            rest = tuple(a for a in schedule.order if a != axis)
            yield self._try(replace(schedule, order=(axis, *rest)), tuned.pins)
            yield self._try(replace(schedule, order=(*rest, axis)), tuned.pins)

    def _reselected(self, tuned: Tuned) -> Iterator[Tuned]:
        """Each value in turn takes the best of a few other ways."""
        selector = tuned.schedule.selector
        for goal in reversed(list(tuned.schedule.plan)):
            if goal in tuned.schedule.plan and self.in_time:
                others = [
                    self._pinned(tuned, goal, way)
                    for way in _alternatives(selector, goal, tuned.schedule.plan)
                ]
                tuned = min([tuned, *filter(None, others)], key=_score)
        yield tuned

    def _pinned(self, tuned: Tuned, goal: Goal, way: Way) -> Tuned | None:
        pins = {**tuned.pins, goal: way}
        try:
            plan = tuned.schedule.selector.plan(pins)
        except Infeasible:
            return None
        return self._try(replace(tuned.schedule, plan=plan), pins)

    def _try(self, schedule: Schedule, pins: Plan) -> Tuned:
        blocks = legal_blocks(schedule.plan, schedule.blocks, self.stage.extents)
        schedule = replace(schedule, blocks=blocks)
        looped = tuple(axis for axis in schedule.order if blocks[axis] < self.stage.extents[axis])
        key = frozenset(schedule.plan.values()), tuple(blocks.values()), looped
        if key not in self.tried:
            self.in_time = self.tick()
            self.tried[key] = Tuned(schedule, pins, *self._scored(schedule))
        return self.tried[key]

    def _scored(self, schedule: Schedule) -> tuple[Estimate | None, float]:
        """Besides the time, a little of all work counts, so that a step can pay off later."""
        try:
            body = lower(schedule, self.buffers, Namer()).body
        except Infeasible:
            return None, math.inf
        found = estimate(body, self.target)
        if found.overflow:
            return found, BANNED_NS * 1e3 * (1 + found.overflow)
        if any(body_violations(body, self.target, {})):
            return None, BANNED_NS * 1e3
        bans = sum(schedule.selector.own_cost(g, w) >= BANNED_NS for g, w in schedule.plan.items())
        return found, (found.time + 0.03 * found.work + 1e-4 * found.instructions) * 1000**bans


def _score(tuned: Tuned) -> float:
    return tuned.score


def _alternatives(selector: Selector, goal: Goal, plan: Plan) -> list[Way]:
    """The cheapest few that differ from each other in instruction, lanes or operands."""
    distinct: dict[object, Way] = {}
    for way in (plan[goal], *selector.ranked(goal, plan)):
        sources = frozenset(value[:3] for value in way.operands.values())
        distinct.setdefault(
            (way.match.form.instruction.engine.name, tuple(way.lanes.values()), sources), way
        )
    return list(distinct.values())[1 : 1 + _ALTERNATIVES]


def legal_blocks(
    plan: Plan, blocks: Mapping[str, int], extents: Mapping[str, int]
) -> dict[str, int]:
    """The nearest sizes that the plan's instructions can work on."""
    legal = {axis: min(blocks.get(axis, extent), extent) for axis, extent in extents.items()}
    widths = lane_widths(plan)
    for axis, width in widths.items():
        if width < legal[axis] < extents[axis]:
            legal[axis] -= legal[axis] % width
    for way in plan.values():
        form = way.match.form
        if way.operation.scanned:
            legal[way.operation.scanned] = extents[way.operation.scanned]
        elif form.axis and not form.accumulates:
            most = form.instruction.limits.get(form.axis, _LONGEST_REDUCTION)
            for axis in reversed(way.groups.get(form.axis) or way.operation.reduced):
                legal[axis] = min(legal[axis], widths[axis] if form.axis in way.lanes else most)
                if widths.get(axis, extents[axis]) < legal[axis] < extents[axis]:
                    legal[axis] -= legal[axis] % widths[axis]
                most = max(most // legal[axis], 1)
    return legal


_LONGEST_REDUCTION = 2**15


@cache
def _block_sizes(extent: int, width: int | None) -> list[int]:
    """Powers of two, and the sizes that cut the axis into a few equal blocks."""
    unit = width or (128 if extent > 512 else 1)
    even = (-(-extent // (parts * unit)) * unit for parts in (2, 3, 4, 6, 8))
    powers = (2**n for n in range(extent.bit_length()) if not width or 2**n >= width // 4)
    sizes = (size - size % unit if size > unit else size for size in (*even, *powers))
    return sorted({extent, *(size for size in sizes if size < extent)})
