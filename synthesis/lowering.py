"""Lowers a stage to kernel IR. Each value is computed a block at a time, in the outermost loop
that fixes its block; a value in a banked memory is computed tile by tile where it is used."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.hardware.kernel import Body, Buffer, Call
from tilewright.hardware.target import CONSTANT
from tilewright.program.dtypes import DType
from tilewright.program.index import ZERO, Index
from tilewright.program.terms import IDENTITIES, Case, Fold, Read, Term, apply
from tilewright.synthesis.blocks import Allocator, Placed
from tilewright.synthesis.halos import unpadded
from tilewright.synthesis.nest import Namer, Scope, Span, loops
from tilewright.synthesis.schedule import Schedule
from tilewright.synthesis.stages import Infeasible, Store
from tilewright.synthesis.tiles import Tile, fit
from tilewright.synthesis.ways import Goal, Value, Way

# Where an operand comes from, if not from the plan: a block, or the part of a reduction that
# the current block contributes.
_Given = Mapping[Term, Placed | Value]


@dataclass(frozen=True)
class Lowered:
    body: Body
    origins: Mapping[Call, tuple[Goal, Way]]


def lower(schedule: Schedule, buffers: Mapping[str, Buffer], namer: Namer) -> Lowered:
    """`buffers` has the buffer in main memory for each of the stage's tensors."""
    lowering = _Lowering(schedule, buffers, namer)
    top = Scope(lowering.whole)
    steps = {axis: schedule.blocks[axis] for axis in schedule.order}
    with loops(top, steps, {}, namer, blocks=True) as scope:
        for store in schedule.selector.stage.stores:
            lowering.issue(store, schedule.plan[store], scope, {}, {})
    return Lowered(tuple(top.body), lowering.origins)


class _Lowering:
    def __init__(self, schedule: Schedule, buffers: Mapping[str, Buffer], namer: Namer) -> None:
        self.schedule, self.plan, self.ways = schedule, schedule.plan, schedule.selector.ways
        self.target, self.buffers, self.namer = self.ways.target, buffers, namer
        self.whole = {axis: Span.whole(extent) for axis, extent in self.ways.stage.extents.items()}
        self.allocate = Allocator(self.target, schedule.widths, buffers, namer)
        self.unborn: set[str] = set()  # buffers that are allocated just before their first write
        self.placed: dict[tuple[Scope, Value], Placed] = {}
        self.origins: dict[Call, tuple[Goal, Way]] = {}

    def _is_blocked(self, axis: str) -> bool:
        return self.schedule.blocks[axis] < self.whole[axis].most

    def _in_bank(self, value: Value) -> bool:
        return self.target.memories[value.memory].bank > 0

    def _spans_blocks(self, value: Value) -> bool:
        return any(map(self._is_blocked, self.plan[value].operation.reduced))

    def _new(self, value: Value, scope: Scope, axes: tuple[str, ...] | None = None) -> Placed:
        block = self.allocate(value, axes or self.ways.layout(value.term), scope.spans)
        self.unborn.add(block.buffer.name)
        return block

    def _block(self, value: Value, scope: Scope) -> Placed:
        home = scope.home(value.term.free)
        if (home, value) not in self.placed:
            make = self._accumulate if self._spans_blocks(value) else self._compute
            self.placed[home, value] = make(value, home)
        return self.placed[home, value]

    def _compute(self, value: Value, scope: Scope) -> Placed:
        way, result = self.plan[value], self._new(value, scope)
        if way.operation.scanned and self._is_blocked(way.operation.scanned):
            return self._scan_on(value, scope, result)
        inside = {}
        if isinstance(value.term, Case) and not way.needs:  # fill the padding, and load the rest
            self._assign(result, value.term.otherwise, scope, {})
            box = unpadded(value.term, self.ways.stage.extents)
            inside = {
                a: Span.whole(len(r))._replace(start=Index.of(r.start)) for a, r in box.items()
            }
        with loops(scope, {}, inside, self.namer) as narrowed:
            self.issue(value, way, narrowed, {way.form.instruction.result: result}, {})
        return result

    def _scan_on(self, value: Value, scope: Scope, result: Placed) -> Placed:
        """One block of a longer scan. It starts from the reduction of all blocks before it."""
        way, term = self.plan[value], value.term
        operation, axis = way.operation, way.operation.scanned
        data = [v for v in way.needs if v.term is operation.body]
        initial = sorted(way.form.element.tensors - way.form.body.tensors)
        if not (
            isinstance(term, Fold)
            and axis
            and scope.parent
            and scope.block == axis
            and data
            and initial
        ):
            raise Infeasible("cannot carry a scan from block to block")
        others = Fold(
            term.function, axis, ZERO, Index.of(self.whole[axis].most), _stand_in("block", result)
        )
        running = Value(others, value.lane, self.target.work_memory.name, DType.F32)
        carry, part = self._new(running, scope.parent), self._new(running, scope)
        self._assign(carry, IDENTITIES[term.function], scope.parent, {})
        self.issue(value, way, scope, {way.form.instruction.result: result, initial[0]: carry}, {})
        self._assign(part, others, scope, {others.body: self._block(data[0], scope)})
        so_far, more = _stand_in("so far", carry), _stand_in("part", carry)
        self._assign(carry, apply(term.function, so_far, more), scope, {so_far: carry, more: part})
        return result

    def _accumulate(self, value: Value, scope: Scope) -> Placed:
        """A reduction over several blocks: a running value, and a loop that combines each part."""
        assert isinstance(value.term, Fold)
        running = self._new(
            value._replace(memory=self.target.work_memory.name, dtype=DType.F32), scope
        )
        self._assign(running, IDENTITIES[value.term.function], scope, {})
        so_far, part = _stand_in("so far", running), _stand_in("part", running)
        steps = {axis: self.schedule.blocks[axis] for axis in self.plan[value].operation.reduced}
        spans = {axis: self.whole[axis] for axis in steps}
        with loops(scope, steps, spans, self.namer, blocks=True) as inner:
            combined = apply(value.term.function, so_far, part)
            self._assign(running, combined, inner, {so_far: running, part: value})
        return running

    def _assign(self, result: Placed, term: Term, scope: Scope, given: _Given) -> None:
        """Issue the cheapest single instruction that computes `term` from what is given."""
        memories = {t: (s.buffer if isinstance(s, Placed) else s).memory for t, s in given.items()}
        goal = Value(term, result.lane, result.buffer.memory, result.buffer.dtype)
        for way in sorted(self.ways.of(goal, result.spanned), key=lambda way: way.cost):
            direct = all(memories.get(v.term, CONSTANT) == v.memory for v in way.operands.values())
            plain = len(way.lanes) == len(way.form.instruction.written) == 1
            if direct and plain and self.schedule.selector.is_proved(way.match):
                return self.issue(goal, way, scope, {way.form.instruction.result: result}, given)
        raise Infeasible("has no instruction to fill, copy or combine blocks")

    def issue(
        self, goal: Goal, way: Way, scope: Scope, results: dict[str, Placed], given: _Given
    ) -> None:
        """Cover the goal's block with the instruction's tiles."""
        reduced, main = way.operation.reduced, way.form.instruction.result
        unblocked = {axis: self.whole[axis] for axis in reduced if not self._is_blocked(axis)}
        blocks, banked = self._operands(way, scope, given)
        if old := blocks.get(main):  # the instruction only updates its result
            source = _stand_in("old", results[main])
            self._assign(results[main], source, scope, {source: old})
        tile = self._fit(way, {**scope.spans, **unblocked}, banked)
        axes = self.ways.stage.loops if isinstance(goal, Store) else results[main].spanned
        with loops(scope, tile.steps_along(axes), unblocked, self.namer) as outer:
            inner_steps = tile.steps_along(sorted(reduced, key=lambda axis: axis in tile.steps))
            with loops(outer, inner_steps, {}, self.namer) as inner:
                made = {
                    value: self._compute(value, inner) for value in dict.fromkeys(banked.values())
                }
                results |= self._side_results(goal, way, scope)
                blocks |= {name: made[value] for name, value in banked.items()} | results
                for block in results.values():
                    if block.buffer.name in self.unborn:
                        self.unborn.remove(block.buffer.name)
                        scope.body.append(block.buffer)
                call = tile.call(goal, inner.spans, blocks, self.buffers, inner.trips_since(outer))
                inner.body.append(call)
                self.origins[call] = goal, way

    def _operands(
        self, way: Way, scope: Scope, given: _Given
    ) -> tuple[dict[str, Placed], dict[str, Value]]:
        """The blocks that are ready, and the values to compute for each tile.

        Reductions go first, since they may leave behind blocks that other operands need."""
        blocks, banked = {}, {}
        needed = [item for item in way.operands.items() if item[1] in way.needs]
        for name, value in sorted(needed, key=lambda item: len(item[1].term.free)):
            source = given.get(value.term, value)
            if isinstance(source, Placed):
                blocks[name] = source
            elif self._in_bank(source) and (value.term in given or not self._spans_blocks(source)):
                banked[name] = source
            else:
                blocks[name] = (self._compute if value.term in given else self._block)(
                    source, scope
                )
            if (term := way.operation.inputs[name]) is not value.term:
                blocks[name] = replace(blocks[name], halo=self.ways.stage.halos[term].at)
        return blocks, banked

    def _side_results(self, goal: Goal, way: Way, scope: Scope) -> dict[str, Placed]:
        """An instruction that reduces may also write what it reduced, which the plan may want."""
        instruction, body, found = way.form.instruction, way.operation.body, {}
        for name in (name for name in instruction.written if name != instruction.result):
            lane = way.lanes[instruction.slots[name].axes[0]]
            side = Value(body, lane, self.target.work_memory.name, self.ways.stage.storage)
            axes = goal.term.free.union(way.operation.reduced)
            meaning = instruction.meaning(way.form.options, way.operands).results[name]
            usable = scope.home(axes) is scope and axes == body.free and meaning is way.form.body
            alike = (v for v in self.plan if isinstance(v, Value) and v[:3] == side[:3])
            wanted = [v for v in alike if usable and (scope, v) not in self.placed][:1]
            whole = {a: self.whole[a] for a in way.operation.reduced if not self._is_blocked(a)}
            layout = self.ways.layout(body) if wanted else self.ways.in_order(axes)
            found[name] = self._new([*wanted, side][0], Scope({**scope.spans, **whole}), layout)
            self.placed.update({(scope, value): found[name] for value in wanted})
        return found

    def _fit(self, way: Way, spans: Mapping[str, Span], banked: Mapping[str, Value]) -> Tile:
        widths, memories = self.schedule.widths, self.target.memories
        rooms = [memories[v.memory].bank // v.dtype.bytes for v in banked.values() if v.dtype]
        producers = [self.plan[value] for value in banked.values()]
        lanes = {a for p in producers for a in p.lanes.values() if a not in p.operation.reduced}
        return fit(way, spans, widths, self.target, min(rooms, default=None), widths.keys() & lanes)


def _stand_in(name: str, block: Placed) -> Term:
    return Read(name, tuple(map(Index.of, block.spanned)))
