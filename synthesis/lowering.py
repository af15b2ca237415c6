"""Lowers a stage to kernel IR. Each value is computed a block at a time, in the outermost loop
that fixes its block; a value in a banked memory is computed tile by tile where it is used."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.hardware.kernel import Access, Body, Buffer, Call, Operand, tile_variable
from tilewright.hardware.target import CONSTANT
from tilewright.program.dtypes import DType
from tilewright.program.index import ZERO, Index, total
from tilewright.program.terms import IDENTITIES, Apply, Fold, Position, Read, Term, apply
from tilewright.synthesis.nest import Namer, Placed, Scope, Span, loops
from tilewright.synthesis.selection import Goal, Plan, Selector
from tilewright.synthesis.stages import Infeasible, Store
from tilewright.synthesis.tiles import Tile, fit
from tilewright.synthesis.ways import EVERY_LANE, Value, Way


@dataclass(frozen=True, eq=False)
class Schedule:
    """How a stage runs: its instructions, the block size of each axis, and the order of the
    loops over its results' blocks."""

    selector: Selector
    plan: Plan
    blocks: Mapping[str, int]
    order: tuple[str, ...]


@dataclass(frozen=True)
class Lowered:
    body: Body
    origins: Mapping[Call, tuple[Goal, Way]]


def lane_widths(plan: Plan) -> dict[str, int]:
    """For each axis that lies across the partitions somewhere: the most that all its uses allow."""
    widths: dict[str, int] = {}
    for way in plan.values():
        instruction = way.match.form.instruction
        for own, axis in way.lanes.items():
            if axis and axis != EVERY_LANE and own in instruction.partition_axes:
                widths[axis] = min(
                    instruction.limits[own], widths.get(axis, instruction.limits[own])
                )
    return widths


def lower(schedule: Schedule, buffers: Mapping[str, Buffer], namer: Namer) -> Lowered:
    lowering = _Lowering(schedule, buffers, namer)
    top = Scope(lowering.whole)
    steps = {axis: schedule.blocks[axis] for axis in schedule.order}
    with loops(top, steps, {}, namer, blocks=True) as scope:
        for store in schedule.selector.stage.stores:
            lowering.issue(store, schedule.plan[store], scope, store)
    return Lowered(tuple(top.body), lowering.origins)


# Where an operand comes from, if not from the plan: a block, or the part of a reduction that
# the current block contributes.
_Given = Mapping[Term, Placed | Value]


class _Lowering:
    def __init__(self, schedule: Schedule, buffers: Mapping[str, Buffer], namer: Namer) -> None:
        self.selector, self.plan, self.blocks = schedule.selector, schedule.plan, schedule.blocks
        self.stage, self.target, self.ways = (
            self.selector.stage,
            self.selector.target,
            self.selector.ways,
        )
        self.buffers, self.namer = buffers, namer
        self.whole = {axis: Span.whole(extent) for axis, extent in self.stage.axes}
        self.widths = {a: min(width, self.blocks[a]) for a, width in lane_widths(self.plan).items()}
        self.origins: dict[Call, tuple[Goal, Way]] = {}

    def _is_blocked(self, axis: str) -> bool:
        return self.blocks[axis] < self.whole[axis].most

    def _in_bank(self, value: Value) -> bool:
        return value.memory in self.target.memories and self.target.memories[value.memory].bank > 0

    def _spans_blocks(self, value: Value) -> bool:
        return any(map(self._is_blocked, self.plan[value].operation.reduced))

    def _block(self, value: Value, scope: Scope) -> Placed:
        home = scope.home(value.term.free)
        if value not in home.placed:
            make = self._accumulate if self._spans_blocks(value) else self._compute
            home.placed[value] = make(value, home)
        return home.placed[value]

    def _compute(self, value: Value, scope: Scope) -> Placed:
        result = self._allocate(value, scope.spans)
        self.issue(value, self.plan[value], scope, result)
        return result

    def _allocate(
        self, value: Value, spans: Mapping[str, Span], axes: list[str] | None = None
    ) -> Placed:
        others = tuple(a for a in axes or self.ways.layout(value.term) if a != value.lane)
        shape = [self.target.work_memory.partitions if value.lane else 1]
        if value.lane and value.lane != EVERY_LANE:
            most = spans[value.lane].most
            width = min(self.widths[value.lane], most)
            shape = [width, -(-most // width)] if most > width else [width]
        stacked = len(shape) > 1
        shape += [spans[axis].most for axis in others]
        assert value.dtype is not None
        name = self.namer(self._stem(value))
        buffer = Buffer(name, value.memory, value.dtype, (*shape, 1)[: max(len(shape), 2)])
        return Placed(buffer, value.lane, stacked, others, spans)

    def _stem(self, value: Value) -> str:
        match value.term:
            case _ if self._in_bank(value):
                return value.memory
            case Read(tensor):
                return f"{self.buffers[tensor].name}_tile"
            case Apply(function) if value.term.tensors:
                return function.replace("_", "").rstrip("0123456789")
            case Fold(function):
                return "sum" if function == "add" else function[:3]
        return "index" if value.term.free else "constant"

    def _accumulate(self, value: Value, scope: Scope) -> Placed:
        """A reduction over several blocks: a running value, and a loop that combines each part."""
        way, axes = self.plan[value], tuple(self.ways.layout(value.term))
        assert isinstance(value.term, Fold)
        running = value._replace(memory=self.target.work_memory.name, dtype=DType.F32)
        result = self._allocate(running, scope.spans)
        self._helper(IDENTITIES[value.term.function], running, axes, scope, result, {})
        so_far, part = (Read(name, tuple(map(Index.of, axes))) for name in ("so far", "part"))
        steps = {axis: self.blocks[axis] for axis in way.operation.reduced}
        with loops(
            scope, steps, {a: self.whole[a] for a in steps}, self.namer, blocks=True
        ) as inner:
            combined = apply(value.term.function, so_far, part)
            self._helper(combined, running, axes, inner, result, {so_far: result, part: value})
        return result

    def _helper(
        self,
        term: Term,
        like: Value,
        axes: tuple[str, ...],
        scope: Scope,
        result: Placed,
        given: _Given,
    ) -> None:
        """Issue the cheapest single instruction that computes `term` from what is given."""
        memories = {
            t: s.buffer.memory if isinstance(s, Placed) else s.memory for t, s in given.items()
        }
        goal = like._replace(term=term)
        usable = [
            way
            for way in self.ways.of(goal, axes)
            if len(way.lanes) == 1
            and not way.match.form.kind
            and all(memories.get(v.term, CONSTANT) == v.memory for v in way.operands.values())
        ]
        for way in sorted(usable, key=lambda way: way.cost):
            if self.selector.is_proved(way.match):
                return self.issue(goal, way, scope, result, given)
        raise Infeasible("has no instruction to start or combine a reduction")

    def issue(
        self, goal: Goal, way: Way, scope: Scope, result: Placed | Store, given: _Given = {}
    ) -> None:
        """Cover the result's block with the instruction's tiles."""
        form, reduced = way.match.form, way.operation.reduced
        if way.operation.scanned and self._is_blocked(way.operation.scanned):
            raise Infeasible("cannot scan an axis that is longer than its memory holds")
        spans = {**scope.spans, **{a: self.whole[a] for a in reduced if not self._is_blocked(a)}}
        blocks, banked = self._operands(way, scope, given)
        blocks |= self._side_results(goal, way, scope, spans)
        if isinstance(result, Placed):
            self._prepare(way, scope, result, blocks)
            blocks[form.instruction.result] = result
        axes = self.stage.loops if isinstance(result, Store) else (result.lane or "", *result.axes)
        tile = self._fit(way, spans, banked)
        outer = {axis: tile.steps.get(axis, 1) for axis in axes if axis in spans}
        inner = {a: tile.steps.get(a, 1) for a in sorted(reduced, key=lambda a: a in tile.steps)}
        with (
            loops(scope, outer, spans, self.namer) as tiled,
            loops(tiled, inner, {}, self.namer) as last,
        ):
            computed = {
                value: self._compute(value, last) for value in dict.fromkeys(banked.values())
            }
            blocks |= {name: computed[value] for name, value in banked.items()}
            flags = dict(form.flags)
            if form.accumulates:
                flags[form.accumulates] = total(_counters(last, tiled)) - 1
            operands = self._tiles(way, tile, last, blocks, result)
            extents = tile.extents(last.spans, self.target.work_memory.partitions)
            call = Call(form.instruction.name, extents, operands, form.options, flags)
            last.body.append(call)
            self.origins[call] = goal, way

    def _operands(
        self, way: Way, scope: Scope, given: _Given
    ) -> tuple[dict[str, Placed], dict[str, Value]]:
        """The blocks that are ready, and the values to compute for each tile.

        Reductions go first, since they may leave behind tiles that other operands need."""
        blocks, banked, needed = {}, {}, self.selector.needs(way)
        for name, value in sorted(way.operands.items(), key=lambda item: len(item[1].term.free)):
            source = given.get(value.term)
            if isinstance(source, Placed):
                blocks[name] = source
            elif source and not self._in_bank(source):
                blocks[name] = self._compute(source, scope)
            elif source or (self._in_bank(value) and not self._spans_blocks(value)):
                banked[name] = source or value
            elif value in needed:
                blocks[name] = self._block(value, scope)
        return blocks, banked

    def _side_results(
        self, goal: Goal, way: Way, scope: Scope, spans: Mapping[str, Span]
    ) -> dict[str, Placed]:
        """An instruction that reduces may also write what it reduced, which the plan may want."""
        instruction, body, found = way.match.form.instruction, way.operation.body, {}
        for name in (name for name in instruction.written if name != instruction.result):
            lane, home = way.lanes[instruction.slots[name].axes[0]], scope.home(body.free)
            side = Value(body, lane, self.target.work_memory.name, self.stage.storage)
            axes = goal.term.free.union(way.operation.reduced)
            meaning = instruction.meaning(way.match.form.options, way.operands).results
            usable = home is scope and axes == body.free and meaning[name] is way.match.form.body
            wanted = [
                value
                for value in self.plan
                if usable
                and isinstance(value, Value)
                and value[:3] == side[:3]
                and value not in home.placed
                and value not in way.operands.values()
            ]
            layout = None if wanted else self.ways.layout(body, axes)
            found[name] = self._allocate(wanted[0] if wanted else side, spans, layout)
            scope.body.append(found[name].buffer)
            home.placed.update(dict.fromkeys(wanted[:1], found[name]))
        return found

    def _prepare(
        self, way: Way, scope: Scope, result: Placed, blocks: Mapping[str, Placed]
    ) -> None:
        """Allocate the result. If the instruction only updates it, copy the old value in."""
        buffer = result.buffer
        if buffer.name not in self.namer.allocated:
            self.namer.allocated.add(buffer.name)
            scope.body.append(buffer)
        if old := blocks.get(way.match.form.instruction.result):
            axes = tuple(
                axis for axis in (result.lane, *result.axes) if axis in self.whole and axis
            )
            source = Read("old", tuple(map(Index.of, axes)))
            like = Value(source, result.lane, buffer.memory, buffer.dtype)
            self._helper(source, like, axes, scope, result, {source: old})

    def _fit(self, way: Way, spans: Mapping[str, Span], banked: Mapping[str, Value]) -> Tile:
        memories = self.target.memories
        rooms = [memories[v.memory].bank // v.dtype.bytes for v in banked.values() if v.dtype]
        producers = [self.plan[value] for value in banked.values()]
        lanes = {
            a
            for p in producers
            for a in p.lanes.values()
            if a in self.widths and a not in p.operation.reduced
        }
        return fit(
            way, spans, self.widths, self.target, min(rooms, default=None), set(filter(None, lanes))
        )

    def _tiles(
        self,
        way: Way,
        tile: Tile,
        scope: Scope,
        blocks: Mapping[str, Placed],
        result: Placed | Store,
    ) -> dict[str, Operand]:
        instruction, at = way.match.form.instruction, tile.positions(scope.spans)
        operands: dict[str, Operand] = {}
        for name, slot in instruction.slots.items():
            if name in blocks:
                first = slot.axes[0]
                partition = Index.of(tile_variable(first, 0)) if tile.members[first] else ZERO
                operands[name] = blocks[name].at(at, partition)
            elif name == instruction.result and isinstance(result, Store):
                operands[name] = self._in_main_memory(result.tensor, result.at, at)
            elif name in way.operands:
                operands[name] = self._immediate(way.operands[name].term, at)
        return operands

    def _immediate(self, term: Term, at: Mapping[str, Index]) -> Operand:
        if isinstance(term, Read):
            return self._in_main_memory(term.tensor, term.index, at)
        return term.index.substitute(at) if isinstance(term, Position) else term

    def _in_main_memory(
        self, tensor: str, index: tuple[Index, ...], at: Mapping[str, Index]
    ) -> Access:
        return Access(self.buffers[tensor], tuple(digit.substitute(at) for digit in index))


def _counters(scope: Scope, outer: Scope) -> list[Index]:
    if scope is outer or scope.parent is None:
        return []
    return [scope.counter, *_counters(scope.parent, outer)]
