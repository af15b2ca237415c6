"""Covers: how one instruction can produce a value of a stage from other values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from tilewright.hardware.accelerator.simulator.cost import tile_facts
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.isa.formula import Facts
from tilewright.hardware.isa.instruction import CONSTANT, INDEX, Slot
from tilewright.program.interpreter.terms import constant_value
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import MARKED_AS, ROUNDED_TO
from tilewright.program.ir.holding import overflows_early
from tilewright.program.ir.index import Index, flatten
from tilewright.program.ir.terms import (
    Apply,
    Case,
    Lookup,
    Position,
    Read,
    Reduction,
    Term,
    is_literal,
    subterms,
)
from tilewright.synthesis.fusion.axes import Store
from tilewright.synthesis.fusion.masks import guard_of, share_kept
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.instructions.table import Form, Match
from tilewright.synthesis.schedulers.accelerator.isel.layouts import (
    EVERY_PARTITION,
    Containment,
    Layout,
    Wanted,
    layouts,
    tile_count,
    transposes_freely,
)
from tilewright.synthesis.schedulers.accelerator.isel.matches import (
    Operation,
    operations,
    selections,
)
from tilewright.verifier.kernels.precision import Precision


class Value(NamedTuple):
    """A term in a memory. On the chip, `partition_axis` is the axis across the partitions, or None
    for partition 0 alone."""

    term: Term
    partition_axis: str | None
    memory: str
    dtype: DType | None


Goal = Value | Store
Sizes = Mapping[str, list[tuple[str, int]]]  # of a tile: the stage's axes in each instruction axis
_TYPICAL_RUN = 128  # elements


@dataclass(frozen=True, eq=False)
class Cover(Layout):
    operands: Mapping[str, Value]
    needs: tuple[Value, ...]  # the operands that other instructions must produce
    cost: float  # nanoseconds for the whole stage, in typical tiles
    resources: tuple[str, ...]  # its engine, and the ports that it holds

    @property
    def match(self) -> Match:
        return self.operation.match

    @property
    def form(self) -> Form:
        return self.operation.form

    @cached_property
    def side_result(self) -> tuple[Term, str | None] | None:
        """The term and partition axis of what it reduces, if it also writes that."""
        instruction, body = self.form.instruction, self.operation.body
        for name in (name for name in instruction.written if name != instruction.result):
            meaning = instruction.meaning(self.form.options, self.operands).results[name]
            slot = instruction.slots[name]
            needed = any(v.term is body and v.memory in slot.memories for v in self.needs)
            if meaning is self.form.body and not needed:
                return body, self.partitioned[slot.axes[0]]
        return None


def _unfused(covers: list[Cover]) -> list[Cover]:
    """Those that do one operation, or else the fewest."""
    fewest = max(1, min(map(_operations, covers), default=1))
    return [cover for cover in covers if _operations(cover) <= fewest]


def _operations(cover: Cover) -> int:
    """The products and sums of a matrix instruction count as one."""
    applied = sum(isinstance(t, Apply) and bool(t.tensors) for t in subterms(cover.match.shape))
    return applied + bool(cover.form.kind and not cover.form.accumulates)


class _Draft(NamedTuple):
    """A layout, with all that is the same whatever the result's dtype."""

    layout: Layout
    tile: Sizes
    sizes: Mapping[str, int]
    tiles: int
    sources: list[list[tuple[Value, Facts]]]  # for each input
    stacked: str | None  # the instruction's axis that can take several widths of the partition axis
    stacks: int


class Covers:
    def __init__(
        self,
        stage: Stage,
        target: AcceleratorTarget,
        narrow: bool,
        fused: bool,
        interrupt: Callable[[], None],
    ) -> None:
        """With `narrow`, tiles between instructions are kept in the program's storage dtype.
        Unless `fused`, each instruction does one operation. `interrupt` raises when time is up."""
        self.stage, self.target, self.narrow = stage, target, narrow
        self.precision = Precision(stage.storage, {name: t.dtype for name, t in stage.tensors})
        self._cached = cache(self._of if fused else lambda *goal: _unfused(self._of(*goal)))
        self._interrupt = interrupt
        self.layout = cache(self._layout)
        self._drafts, self._dtypes = cache(self._draft_all), cache(self._dtypes_for)
        self._drafts_of = cache(self._draft)
        self._containment = Containment(stage, target, self.precision)
        self._rank = _outermost_first(stage)

    def _address(self, term: Term) -> Index | None:
        if isinstance(term, Lookup):
            return term.spread
        term = term.then if isinstance(term, Case) else term
        if isinstance(term, Read) and term.tensor in self.stage.types:
            return self.stage.address(term.tensor, term.index)
        return None

    def _stored_at(self, store: Store) -> Index:
        """Stores that interleave leave as one, and cost what they would if each were dense."""
        address = self.stage.address(store.tensor, store.at)
        count = next(len(group) for group in self.stage.interleaved if store in group)
        return address.split(count)[0] if not address.split(count)[1].parts else address

    def _layout(self, term: Term) -> tuple[str, ...]:
        """The order of a value's axes on the chip, outermost first. A tensor keeps its own,
        but windows that are only copied take that of their copy. So does the result of a stage
        that is `transposing`."""
        follows = term in self.stage.halos or (isinstance(term, Apply) and self.transposing)
        copies = (s for s in self.stage.stores if s.term is term and follows)
        address = next(map(self._stored_at, copies), None) or self._address(term)
        return _by_stride(term.free, address) if address else self.in_order(term.free)

    @cached_property
    def transposing(self) -> bool:
        """Whether strided operands must do for transpositions: the chip has no fast ones, and
        tensors that span all the results' axes differ in the innermost."""
        loops = frozenset(self.stage.loops)
        spanning = (at for at in _addresses(self.stage) if at.free == loops)
        innermost = {_by_stride(loops, at)[-1:] for at in spanning}
        return len(innermost) > 1 and not transposes_freely(self.target)

    def in_order(self, axes: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(axes, key=lambda axis: (self._rank[axis], axis)))

    def of(self, goal: Goal, axes: tuple[str, ...] | None = None) -> list[Cover]:
        """`axes` are those of the result, if it is to have more than its term."""
        self._interrupt()
        return self._cached(goal, axes)

    def _of(self, goal: Goal, axes: tuple[str, ...] | None) -> list[Cover]:
        term, address = goal.term, None
        if isinstance(goal, Store):
            address = self._stored_at(goal)
            memory, dtype = self.target.main_memory.name, self.stage.types[goal.tensor].dtype
            wanted = Wanted(_by_stride(frozenset(self.stage.loops), address), False, None)
        else:
            assert goal.dtype is not None
            memory, dtype = goal.memory, goal.dtype
            wanted = Wanted(axes or self.layout(term), True, goal.partition_axis)
        drafts = list(self._drafts(term, wanted, memory))
        if isinstance(term, Case) and term not in self.stage.halos:  # a padded region is loaded
            drafts = list(self._padding(self._drafts(term.then, wanted, memory), term.then))
        if isinstance(term, Apply) and ROUNDED_TO.get(term.function) is dtype:  # writing it rounds
            unrounded = self._drafts(term.arguments[0], wanted, memory)
            drafts += [draft for draft in unrounded if not draft.layout.operation.form.kind]
        return [c for draft in drafts for c in self._finished(draft, memory, dtype, address)]

    def _padding(self, drafts: Iterable[_Draft], read: Term) -> Iterator[_Draft]:
        """Those that can write the inside of a padded block: a load, or a plain copy of one.
        Padding breaks a load into short runs, and the copy spares it that."""
        work = self.target.work_memory.name
        for draft in drafts:
            operation, (first, *others) = draft.layout.operation, draft.sources
            plain = len(draft.layout.partitioned) == 1 and not others
            usable = [
                (value, facts)
                for value, facts in first
                if not self._is_on_chip(value.memory) or (plain and value[::2] == (read, work))
            ]
            if usable and not operation.instruction.align:
                yield draft._replace(sources=[usable, *others])

    def _draft_all(self, term: Term, wanted: Wanted, memory: str) -> list[_Draft]:
        drafts = []
        for operation in (*operations(term, self.target), *selections(term, self.target)):
            instruction = operation.instruction
            if memory in instruction.slots[instruction.result].memories:
                drafts += self._drafts_of(operation, term, wanted)
        return drafts

    def _draft(self, operation: Operation, term: Term, wanted: Wanted) -> list[_Draft]:
        drafts, reduced = [], self.in_order(operation.reduced)
        extents = {axis: self.stage.extents[axis] for axis in (*wanted.axes, *reduced)}
        found = layouts(operation, wanted, reduced, self.target.work_memory.partitions)
        for layout in filter(self._containment.allows, found):
            tile = layout.typical_tile(extents)
            sources = [self._inputs(layout, name, term, tile) for name in operation.inputs]
            if all(sources):
                sizes = {own: math.prod(n for _, n in some) for own, some in tile.items()}
                tiles = tile_count(tile, extents)
                stacking = layout.stacking(sizes, extents, wanted.axes)
                drafts.append(_Draft(layout, tile, sizes, tiles, sources, *stacking))
        return drafts

    def _finished(
        self, draft: _Draft, memory: str, dtype: DType, address: Index | None
    ) -> Iterator[Cover]:
        layout, operation = draft.layout, draft.layout.operation
        instruction, options = operation.instruction, operation.form.options
        written = {}
        for name in instruction.written:
            where = memory if name == instruction.result else self.target.work_memory.name
            written[name] = self._facts(where, dtype, instruction.slots[name], draft.tile, address)
        for chosen in itertools.product(*draft.sources):
            values, facts = zip(*chosen, strict=True)
            known = dict(zip(operation.inputs, facts, strict=True)) | written
            if instruction.refusal(options, known) is None:
                held = self._duration(draft, known)
                bulk = sum(fact.bytes for fact in known.values())  # breaks ties
                operands = dict(zip(operation.inputs, values, strict=True))
                needs = tuple(dict.fromkeys(v for v in values if self._is_on_chip(v.memory)))
                cost = draft.tiles * held * (1 + bulk / 1000) * self._unmasked_share(layout)
                engine, memories = instruction.engine.name, {f.memory for f in known.values()}
                busy = engine, *self.target.shared_ports(engine, memories)
                yield Cover(
                    operation, layout.partitioned, layout.groups, operands, needs, cost, busy
                )

    def _unmasked_share(self, layout: Layout) -> float:
        """Of its elements, those that are computed. A mask itself is applied along its edge."""
        share, extents, term = 1.0, self.stage.extents, layout.operation.body
        for axis, guards in self.stage.supports.items():
            along = not layout.operation.reduced and axis not in layout.partitioned.values()
            if along and guard_of(term) in guards:
                share *= min(self.target.work_memory.partitions / extents[axis], 1)
            elif all(guard.free <= term.free for guard in guards):
                share *= self._kept[axis]
        return share

    @cached_property
    def _kept(self) -> dict[str, float]:
        stage = self.stage
        return {axis: share_kept(guards, stage.extents) for axis, guards in stage.supports.items()}

    def _duration(self, draft: _Draft, known: Mapping[str, Facts]) -> float:
        """Of the typical tile. A real one is smaller where an input must fit a bank, and larger
        where widths of the partition axis can lie side by side."""
        operation, memories, sizes = draft.layout.operation, self.target.memories, draft.sizes
        instruction, share = operation.instruction, 1.0
        own = draft.stacked or max(draft.layout.groups, key=sizes.__getitem__, default=None)
        if own:
            inputs = (known[name] for name in operation.inputs if known[name].memory in memories)
            rooms = (bank // f.bytes for f in inputs if (bank := memories[f.memory].bank))
            size = min([sizes[own] * draft.stacks, *rooms])
            if size != sizes[own]:
                known = {
                    name: f._replace(run=size)
                    if f.run == sizes[own] and self._is_on_chip(f.memory)
                    else f
                    for name, f in known.items()
                }
                share, sizes = sizes[own] / size, {**sizes, own: size}
        held = instruction.duration(operation.form.options, known, sizes)
        return share * max(held, instruction.engine.issue / instruction.engine.ghz)

    def _is_on_chip(self, memory: str) -> bool:
        return memory in self.target.memories and self.target.memories[memory].on_chip

    def _facts(self, memory: str, dtype: DType, slot: Slot, tile: Sizes, at: Index | None) -> Facts:
        """Without an address, the tile is taken to be contiguous."""
        place = self.target.memories[memory]
        members = [member for own in slot.axes[place.on_chip :] for member in tile[own]]
        if at:
            return tile_facts(place, dtype, [(at.factor(axis), n) for axis, n in members])
        return tile_facts(place, dtype, [(1, math.prod(n for _, n in members))])

    def _inputs(
        self, layout: Layout, name: str, result: Term, tile: Sizes
    ) -> list[tuple[Value, Facts]]:
        slot, found = layout.operation.instruction.slots[name], []
        term, instruction = layout.operation.inputs[name], layout.operation.instruction
        leaves = self.target.main_memory.name in instruction.slots[instruction.result].memories
        for value in self._sources(layout, name, result):
            facts = Facts(value.memory)
            if value.dtype:
                dense = value.term is term and self._is_on_chip(value.memory)
                dense &= not (leaves and is_literal(term))  # it fills a whole block
                address = self._dense(value, tile) if dense else self._address(term)
                facts = self._facts(value.memory, value.dtype, slot, tile, address)
            found.append((value, facts))
        return found

    def _dense(self, value: Value, tile: Sizes) -> Index:
        """Where the value's elements lie in a partition, if its block is just the tile. Where
        layouts cross, a block must also span the value's innermost axis."""
        sizes = dict(itertools.chain(*tile.values()))
        axes = [a for a in self.layout(value.term) if a in sizes and a != value.partition_axis]
        for axis in axes[-1:] if self.transposing else ():
            sizes[axis] = max(sizes[axis], min(self.stage.extents[axis], _TYPICAL_RUN))
        return _row_major(tuple(axes), tuple([sizes[axis] for axis in axes]))

    def _sources(self, layout: Layout, name: str, result: Term) -> Iterator[Value]:
        """Where an input may come from. A window may be read from its region, in place."""
        for value in self._own_sources(layout, name, result):
            yield value
            halo = self.stage.halos.get(value.term)
            if halo and value.memory == self.target.work_memory.name:
                summed = frozenset().union(*(position.free for _, position in halo.at))
                if value.partition_axis not in summed:
                    yield value._replace(term=halo.region)

    def _own_sources(self, layout: Layout, name: str, result: Term) -> Iterator[Value]:
        operation = layout.operation
        slot, term = operation.instruction.slots[name], operation.inputs[name]
        if CONSTANT in slot.memories and is_literal(term):
            yield Value(term, None, CONSTANT, None)
            return
        if INDEX in slot.memories and isinstance(term, Position):
            yield Value(term, None, INDEX, None)
        for memory in (m for m in self.target.memories.values() if m.name in slot.memories):
            if not memory.on_chip:
                if isinstance(term, Read) and term.tensor in self.stage.types:
                    yield Value(term, None, memory.name, self.stage.types[term.tensor].dtype)
            elif not memory.bank or self._may_be_banked(layout, name, result, memory.bank):
                axis = layout.partitioned[slot.axes[0]]
                axis = axis if axis is None or axis in term.free else EVERY_PARTITION
                dtypes = [d for d in self._dtypes(term) if d in (slot.dtypes or [d])]
                rules = operation.instruction.requires
                picky = term is result or any("dtype" in rule.attributes for rule in rules)
                for dtype in dtypes if picky else dtypes[:1]:
                    yield Value(term, axis, memory.name, dtype)

    def _may_be_banked(self, layout: Layout, name: str, result: Term, bank: int) -> bool:
        """A banked input is made afresh for every tile, so it must not be one that tiles share,
        and what is reduced along several axes at once must fit in the bank."""
        operation, instruction = layout.operation, layout.operation.instruction
        term, axis = operation.inputs[name], layout.partitioned[instruction.slots[name].axes[0]]
        spread = {axis} if isinstance(term, Read) and term.free else set()
        if name == instruction.result or term.free | spread != operation.body.free | spread:
            return False
        reduced = self._size(operation.reduced)
        return (len(operation.reduced) == 1 or reduced * DType.F32.bytes <= bank) and (
            term is result or isinstance(term, Reduction | Read)
        )

    def _size(self, axes: Iterable[str]) -> int:
        return math.prod(self.stage.extents[axis] for axis in axes)

    def _dtypes_for(self, term: Term) -> list[DType]:
        """Those that can hold the term on the chip, the most natural first."""
        storage, loops, exact = self.stage.storage, self.stage.loops, self.precision.exact(term)
        if isinstance(term, Read | Lookup | Apply | Case) and exact and not is_literal(term):
            natural = exact
        else:
            # Narrowing a statistic of a row would save nothing, and shift the whole row.
            tiled = isinstance(term, Apply) and self._size(term.free) >= self._size(loops) > 1
            narrows = self.narrow and tiled and not overflows_early(storage)
            natural = storage if narrows else DType.F32
        options = [natural, exact, DType.F32, storage]
        marked = isinstance(term, Apply) and term.function in MARKED_AS
        wide = isinstance(term, Read | Lookup) and exact is DType.F32
        wide |= any(
            store.term is term and self.stage.types[store.tensor].dtype is DType.F32
            for store in self.stage.stores
        )
        if marked or wide or term in self.stage.bit_exact:
            options = [exact, DType.F32]
        if is_literal(term):  # it must match whatever it is multiplied with
            options += [dtype for dtype in self.precision.dtypes.values() if dtype.is_float]
            value = DType.F32.round(np.asarray(constant_value(term)))
            options = [d for d in options if d and (d is DType.F32 or d.round(value) == value)]
        stored = (d for d in dict.fromkeys(options) if d and d in self.target.dtypes)
        return [dtype for dtype in stored if self.precision.keeps(term, dtype)]


@lru_cache(maxsize=4096)
def _row_major(axes: tuple[str, ...], shape: tuple[int, ...]) -> Index:
    return flatten(map(Index.of, axes), shape)


def _by_stride(axes: frozenset[str], address: Index) -> tuple[str, ...]:
    return tuple(sorted(axes, key=lambda axis: (-abs(address.factor(axis)), axis)))


def _addresses(stage: Stage) -> list[Index]:
    reads = [term for term in stage.terms if isinstance(term, Read)]
    addresses = [stage.address(read.tensor, read.index) for read in reads]
    return addresses + [stage.address(store.tensor, store.at) for store in stage.stores]


def _outermost_first(stage: Stage) -> dict[str, float]:
    """A rank for each axis: those with long strides in main memory go outside."""
    addresses, ranks = _addresses(stage), {}
    for axis in stage.extents:
        logs = [math.log(abs(stride)) for at in addresses if (stride := at.factor(axis))]
        ranks[axis] = -sum(logs) / max(len(logs), 1)
    return ranks
