"""Lowers a stage to compute statements. A kept value is computed a block at a time, in the
outermost loop that fixes its block; everything else is inlined where it is used."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tilewright.hardware.ir.kernel import Access, Body, Buffer, Compute, Hints
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.sizes import highest, usual
from tilewright.program.ir.terms import IDENTITIES, Case, Lookup, Read, Reduction, Term, apply, case
from tilewright.synthesis.fusion.axes import Store
from tilewright.synthesis.fusion.masks import unmasked
from tilewright.synthesis.fusion.spans import Span, Spans
from tilewright.synthesis.schedulers.cpu.analysis import is_leaf
from tilewright.synthesis.schedulers.cpu.prefetch import hinted
from tilewright.synthesis.schedulers.cpu.schedule import CpuSchedule, Microkernel
from tilewright.synthesis.schedulers.cpu.vectorize import Lanes
from tilewright.synthesis.schedulers.loop_nest import (
    ADDENDS_IN_PART,
    MOST_ADDENDS,
    Namer,
    Scope,
    cut,
    trips_over,
)
from tilewright.synthesis.schedulers.loops.blocks import CACHE, Block, Frame, frame, region_of
from tilewright.synthesis.schedulers.loops.chains import Chain

_WORTH_SHARING = 2**15  # elements, from which a value outside all loops is made by all threads
_SHARES = 16
_LONG_REDUCTION = 32  # elements, beside which a scalar epilogue costs little
_MOST_UNROLLED = 9

Places = Mapping[str, Index]


def lower(schedule: CpuSchedule, buffers: Mapping[str, Buffer], namer: Namer) -> Body:
    """`buffers` has the buffer in main memory for each of the stage's tensors."""
    lowering, top = _Lowering(schedule, buffers, namer), Scope({})
    steps = [(axis, schedule.blocks[axis]) for axis in schedule.looped]
    shared, own = steps[: schedule.parallel], steps[schedule.parallel :]

    def nest(scope: Scope, spans: Spans, steps: Sequence[tuple[str, int]]) -> None:
        if not steps:
            for store in schedule.stage.stores:
                lowering.store(store, scope, spans)
            return
        with cut(scope, spans, dict(steps[:1]), namer) as inside:
            nest(*inside, steps[1:])

    with cut(top, lowering.whole, dict(shared), namer, parallel=True) as inside:
        nest(*inside, own)
    return hinted(tuple(top.body), schedule)


class _Goal(NamedTuple):
    """A term to compute over `axes`, outermost first, and where each element goes."""

    root: object
    term: Term
    axes: tuple[str, ...]
    lanes: str | None  # along which the result is contiguous
    at: Callable[[Places], Access]
    panels: tuple[str, int] | None = None


class _Lowering:
    def __init__(self, schedule: CpuSchedule, buffers: Mapping[str, Buffer], namer: Namer):
        self.schedule, self.analysis, self.buffers = schedule, schedule.analysis, buffers
        self.namer, self.lanes = namer, Lanes(schedule)
        self.blocks: dict[object, Block] = {}
        self.whole = {axis: Span.whole(extent) for axis, extent in self.analysis.lengths.items()}

    def store(self, store: Store, scope: Scope, spans: Spans) -> None:
        def at(places: Places) -> Access:
            index = tuple(digit.substitute(places) for digit in store.at)
            return Access(self.buffers[store.tensor], index)

        stage = self.schedule.stage
        address = stage.address(store.tensor, store.at)
        axes = tuple(sorted(stage.loops, key=lambda axis: -abs(address.factor(axis))))
        lanes = self.lanes.of_store(store, spans)
        self._compute(_Goal(store, store.term, axes, lanes, at), scope, spans)

    def block(self, term: Term, scope: Scope, spans: Spans) -> Block:
        """The term with its own lanes last."""
        own = self._own(term, self.lanes.layout(term), spans)
        if isinstance(term, Reduction) and (along := Chain.of(term).scanned):
            own[along] = self.whole[along]

        def make(home: Scope) -> Block:
            block = Block.allocated(self._name(term), self.analysis.dtype(term), own)
            goal = _Goal(term, term, tuple(own), self.lanes.of(term), block.at)
            return self._filled(block, goal, home, own)

        return self._known((term, "block"), own, scope, make)

    def panels(self, term: Term, chain: Chain, scope: Scope, spans: Spans) -> Block:
        """A product's factor, in the order in which its microkernel reads it."""
        microkernel = self.schedule.microkernel_of[chain.term]
        lanes, reduced = str(microkernel.lanes), self.lanes.reduced(chain)
        width, axes = dict(microkernel.tile)[lanes], self.analysis.in_order(term, term.free)
        outer = [axis for axis in axes if axis != lanes and axis not in reduced]
        own = self._own(term, (*outer, *reduced, lanes), spans)

        def make(home: Scope) -> Block:
            dtype = self.analysis.dtype(term)
            block = Block.in_panels(self._name(term), dtype, own, width, len(outer))
            root = term if len(self.analysis.uses[term]) == 1 else None
            goal = _Goal(root, term, axes, lanes, block.at, (lanes, width))
            return self._filled(block, goal, home, own)

        return self._known((term, width), own, scope, make)

    def region(self, term: Term, scope: Scope, spans: Spans) -> Block:
        """A copy in float32 of what a read takes of its tensor, with any padding."""
        own = self._own(term, sorted(term.free), spans)

        def make(home: Scope) -> Block:
            region = region_of(term, own)
            axes = self.analysis.in_order(region.term, region.spans)
            ordered = {axis: region.spans[axis] for axis in axes}
            block = Block.allocated(self._name(term), self.analysis.dtype(term), ordered)
            goal = _Goal(None, region.term, axes, axes[-1] if axes else None, block.at)
            self._filled(block, goal, home, region.spans)
            return replace(block, digits=tuple(region.digits[axis] for axis in axes))

        return self._known((term, "region"), own, scope, make)

    def _own(self, term: Term, axes: Sequence[str], spans: Spans) -> dict[str, Span]:
        """A value that no mask touches is computed whole, so that it can be hoisted."""
        masks = self.schedule.stage.supports
        whole = {a for a, guards in masks.items() if any(g.free - term.free for g in guards)}
        return {a: (self.whole if a in whole else spans)[a] for a in axes if a in term.free}

    def _needed(self, axis: str, spans: Spans) -> Span:
        """All of a reduced axis that is not masked for these spans of the others."""
        if not (guards := self.schedule.stage.supports.get(axis)):
            return self.whole[axis]
        starts_late = any(guard.factor(axis) > 0 for guard in guards)
        tiles = (dict(own.tile).get(axis, 1) for own in self.schedule.microkernels if starts_late)
        extent, trips = self.whole[axis].most, self.namer.trips
        span = unmasked(axis, extent, guards, spans, math.lcm(*tiles), trips)
        return span if span.size.free else self.whole[axis]

    def _name(self, term: Term) -> str:
        read = term.then if isinstance(term, Case) else term
        stem = f"{self.buffers[read.tensor].name}_block" if isinstance(read, Read) else "block"
        return self.namer(stem)

    def _known(
        self, what: object, spans: Spans, scope: Scope, make: Callable[[Scope], Block]
    ) -> Block:
        home, key = scope.home_of(spans), (what, *spans.items())
        if (home, key) not in self.blocks:
            self.blocks[home, key] = make(home)
        return self.blocks[home, key]

    def _filled(self, block: Block, goal: _Goal, home: Scope, spans: Spans) -> Block:
        home.body.append(block.buffer)
        steps = {} if home.parent else self._shares(goal, spans)
        with cut(home, {**self.whole, **spans}, steps, self.namer, parallel=True) as inside:
            self._compute(goal, *inside)
        return block

    def _shares(self, goal: _Goal, spans: Spans) -> dict[str, int]:
        """How to cut a value that no loop encloses among the threads."""
        reduction = self.analysis.reduction_of(goal.root)
        chain, tile = reduction and Chain.of(reduction), dict([goal.panels] if goal.panels else [])
        work = math.prod(spans[axis].most for axis in goal.axes)
        if reduction and chain:
            microkernel = self.schedule.microkernel_of[reduction]
            work, tile = self.analysis.work(chain), dict(microkernel.tile) | tile
            if self._step(chain):
                return {}
        if work < _WORTH_SHARING:
            return {}
        for axis in (axis for axis in goal.axes if not chain or axis != chain.scanned):
            unit = tile.get(axis, 2 * self.schedule.target.lanes if axis == goal.lanes else 1)
            if (count := -(-usual(spans[axis].most) // unit)) >= 4:
                return {axis: -(-count // _SHARES) * unit}
        return {}

    def _compute(self, goal: _Goal, scope: Scope, spans: Spans) -> None:
        reduction = self.analysis.reduction_of(goal.root)
        if reduction and self._takes_in(goal, reduction, spans):
            self._reduction(goal, Chain.of(reduction), scope, spans)
            return
        variables = frame(goal.axes, spans, self.namer, goal.panels)
        inliner = _Inliner(self, scope, spans, variables.places)
        own = goal.root is goal.term and not isinstance(goal.term, Reduction)
        value = inliner.opened(goal.term) if own else inliner.of(goal.term)
        compute = inliner.compute(variables, goal.at(variables.places), value, goal.lanes)
        scope.body.append(self.lanes.transposing(compute, self.namer.trips))

    def _takes_in(self, goal: _Goal, reduction: Reduction, spans: Spans) -> bool:
        """Whether the goal can be the epilogue of the reduction's own compute statement."""
        chain, microkernel = Chain.of(reduction), self.schedule.microkernel_of[reduction]
        if goal.panels:
            return False
        if chain.scanned:
            return spans[chain.scanned] == self.whole[chain.scanned]
        if goal.root is reduction:
            return True
        if microkernel.lanes in reduction.free:
            return microkernel.lanes == goal.lanes and not self._step(chain)
        long = goal.term is reduction or self.analysis.size(chain.axes) >= _LONG_REDUCTION
        return long and not self._step(chain)

    def _step(self, chain: Chain) -> int:
        """The block size of the outermost reduced axis, or 0 if it is one block."""
        outermost, *others = self.lanes.reduced(chain)
        depth = self.schedule.microkernel_of[chain.term].depth
        if outermost in self.schedule.stage.supports:
            return 0
        step = depth and max(depth // self.analysis.size(others), 1)
        return step if step < highest(self.whole[outermost].most) else 0

    def _reduction(self, goal: _Goal, chain: Chain, scope: Scope, spans: Spans) -> None:
        microkernel = self.schedule.microkernel_of[chain.term]
        inner = {**spans, **{axis: self._needed(axis, spans) for axis in chain.axes}}
        if chain.scanned:
            self._scan(goal, chain, microkernel, scope, inner)
        elif not (step := self._step(chain)):
            self._reduce(goal, chain, scope, inner)
        elif scope.parent and not self._has_many_blocks(chain, step):
            self._accumulate(goal, chain, step, scope, inner)
        else:
            self._in_parts(goal, chain, step, scope, inner)

    def _has_many_blocks(self, chain: Chain, depth: int) -> bool:
        """Whether one accumulator for all of them would lose digits."""
        rounds = chain.term.function == "add" and self.analysis.dtype(chain.term).is_float
        return (
            rounds and highest(self.whole[self.lanes.reduced(chain)[0]].most) > depth * MOST_ADDENDS
        )

    def _scan(
        self, goal: _Goal, chain: Chain, microkernel: Microkernel, scope: Scope, spans: Spans
    ) -> None:
        along, step = str(chain.scanned), chain.term.variable
        variables = frame([*(a for a in goal.axes if a != along), along], spans, self.namer)
        inliner = _Inliner(self, scope, spans, {**variables.places, step: Index.of(step)}, True)
        body = inliner.of(chain.body)
        value = Reduction(chain.term.function, step, ZERO, Index.of(along) + 1, body)
        result = goal.at(variables.places)
        scope.body.append(inliner.compute(variables, result, value, *microkernel[:2]))

    def _accumulate(
        self, goal: _Goal, chain: Chain, depth: int, scope: Scope, spans: Spans
    ) -> None:
        with cut(scope, spans, {self.lanes.reduced(chain)[0]: depth}, self.namer) as inside:
            (counter,) = inside[0].loops
            self._reduce(goal, chain, *inside, earlier=Index.of(counter))

    def _in_parts(self, goal: _Goal, chain: Chain, depth: int, scope: Scope, spans: Spans) -> None:
        """The parts are reduced apart, and then in order. Outside all loops, each is one block
        and the threads share them."""
        axis, shared = self.lanes.reduced(chain)[0], not scope.parent
        length = depth if shared else depth * ADDENDS_IN_PART
        count = trips_over(spans[axis], length, self.namer)
        shape = (count.offset, *(spans[own].most for own in goal.axes))
        parts = Buffer(self.namer("parts"), CACHE, self.analysis.dtype(chain.term), shape)
        scope.body.append(parts)

        def part(number: Index, places: Places) -> Access:
            return Access(parts, (number, *(places[own] - spans[own].start for own in goal.axes)))

        with cut(scope, spans, {axis: length}, self.namer, parallel=shared) as inside:
            (counter,) = inside[0].loops
            own = goal._replace(at=lambda at: part(Index.of(counter), at))
            if shared:
                self._reduce(own, chain, *inside)
            else:
                self._accumulate(own, chain, depth, *inside)
        variables = frame(goal.axes, spans, self.namer)
        inliner = _Inliner(self, scope, spans, variables.places)
        each = inliner.read(part(Index.of("part"), variables.places))
        value = Reduction(chain.term.function, "part", ZERO, count, each)
        scope.body.append(inliner.compute(variables, goal.at(variables.places), value, goal.lanes))

    def _reduce(
        self, goal: _Goal, chain: Chain, scope: Scope, spans: Spans, earlier: Index | None = None
    ) -> None:
        """`earlier` is above 0 where earlier blocks have begun the result."""
        microkernel = self.schedule.microkernel_of[chain.term]
        lanes, tile, function = microkernel.lanes, dict(microkernel.tile), chain.term.function
        packed = self.lanes.packed(chain)
        panels = (str(lanes), tile[str(lanes)]) if packed else None
        variables = frame(self.lanes.tile_order(chain, goal.axes), spans, self.namer, panels)
        reduced = frame(self.lanes.reduced(chain), spans, self.namer)
        inside = _Inliner(self, scope, spans, variables.places | reduced.places, True)
        for factor in chain.factors:
            if factor in packed:
                inside.given(factor, self.panels(factor, chain, scope, spans))
            elif factor in self.lanes.copied(chain):
                inside.given(factor, self.region(factor, scope, spans))
        value, unrolled = inside.of(chain.body), 1
        for name, extent in reversed(reduced.extents.items()):
            value = Reduction(function, name, ZERO, extent, value)
            unrolled *= spans[name].most
            short = not extent.parts and unrolled <= _MOST_UNROLLED
            if chain.factors and short and name not in tile:
                tile[name] = extent.constant
        outside = _Inliner(self, scope, spans, variables.places, sources=inside.sources)
        result = goal.at(variables.places)
        if earlier is not None:
            old = case([earlier - 1], outside.read(result), IDENTITIES[function])
            value = apply(function, old, value)
        outside.done[chain.term] = value
        if goal.term is not chain.term:
            value = outside.opened(goal.term)
        scope.body.append(outside.compute(variables, result, value, lanes, tuple(tile.items())))


@dataclass
class _Inliner:
    """Writes terms in one statement's variables, and reads kept values from their blocks."""

    lowering: _Lowering
    scope: Scope
    spans: Spans
    places: Places
    reduced: bool = False
    sources: dict[str, Buffer] = field(default_factory=dict)
    done: dict[Term, Term] = field(default_factory=dict)

    def read(self, access: Access) -> Term:
        self.sources[access.buffer.name] = access.buffer
        return Read(access.buffer.name, access.index)

    def given(self, term: Term, block: Block) -> Term:
        self.done[term] = self.read(block.at(self.places))
        return self.done[term]

    def of(self, term: Term) -> Term:
        lowering = self.lowering
        if term in self.done:
            return self.done[term]
        if isinstance(term, Reduction) or term in lowering.analysis.kept:
            return self.given(term, lowering.block(term, self.scope, self.spans))
        if isinstance(term, Case) and self.reduced and not self._pads_once(term):
            return self.given(term, lowering.region(term, self.scope, self.spans))
        return self.done.setdefault(term, self.opened(term))

    def _pads_once(self, term: Case) -> bool:
        """Whether it is a padded read that takes no element twice, so that a copy saves nothing."""
        if not (isinstance(term.then, Read) and term.otherwise.is_constant):
            return False
        moving = {axis for axis, place in self.places.items() if axis in place.free}
        return moving <= term.free == region_of(term, self.spans).spans.keys()

    def opened(self, term: Term) -> Term:
        if term.is_constant and is_leaf(term):
            return term
        indices = tuple(index.substitute(self.places) for index in term.indices)
        if isinstance(term, Read):
            return self.read(Access(self.lowering.buffers[term.tensor], indices))
        if isinstance(term, Lookup):
            return term.rebuilt((self.opened(term.start), self.of(term.pick)), indices)
        return term.rebuilt(tuple(map(self.of, term.children)), indices)

    def compute(
        self,
        variables: Frame,
        result: Access,
        value: Term,
        lanes: str | None,
        tile: Sequence[tuple[str, int]] = (),
    ) -> Compute:
        """A block of one element has no variable, and so neither lanes nor a tile."""
        sources = tuple(buffer for name, buffer in self.sources.items() if name in value.tensors)
        compute = Compute(variables.extents, result, value, sources)
        names = {*variables.extents, *(reduction.variable for reduction in compute.reductions)}
        kept = {name: size for name, size in tile if name in names and (name != lanes or size > 1)}
        return replace(compute, hints=Hints(lanes if lanes in names else None, kept))
