"""The ways in which one instruction can produce a value of a stage from other values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from tilewright.hardware.cost import tile_facts
from tilewright.hardware.formula import Facts
from tilewright.hardware.target import CONSTANT, INDEX, Slot, Target
from tilewright.program.dtypes import DType
from tilewright.program.index import Index
from tilewright.program.terms import Apply, Case, Fold, Position, Read, Term, subterms
from tilewright.synthesis.operations import LONGEST_WHOLE_SCAN, Operation, operations
from tilewright.synthesis.patterns import is_literal
from tilewright.synthesis.placements import EVERY_LANE, Placement, Wanted, placements, tile_count
from tilewright.synthesis.repertoire import Form, Match
from tilewright.synthesis.stages import Stage, Store
from tilewright.verifier.precision import ROUNDED_TO, Precision


class Value(NamedTuple):
    """A term in a memory. On the chip, `lane` is the axis across the partitions, or None for
    partition 0 alone."""

    term: Term
    lane: str | None
    memory: str
    dtype: DType | None


Goal = Value | Store


@dataclass(frozen=True, eq=False)
class Way(Placement):
    operands: Mapping[str, Value]
    needs: tuple[Value, ...]  # the operands that other instructions must produce
    cost: float  # nanoseconds for the whole stage, in typical tiles

    @property
    def match(self) -> Match:
        return self.operation.match

    @property
    def form(self) -> Form:
        return self.operation.form


class _Draft(NamedTuple):
    """A placement, with all that is the same whatever the result's dtype."""

    placement: Placement
    tile: Mapping[str, list[tuple[str, int]]]
    sizes: Mapping[str, int]
    tiles: int
    sources: list[list[tuple[Value, Facts]]]  # for each input


class Ways:
    def __init__(self, stage: Stage, target: Target, narrow: bool) -> None:
        """With `narrow`, tiles between instructions are kept in the program's storage dtype."""
        self.stage, self.target, self.narrow = stage, target, narrow
        self.precision = Precision(stage.storage, {name: t.dtype for name, t in stage.tensors})
        self.of, self.layout = cache(self._of), cache(self._layout)
        self._drafts, self._dtypes = cache(self._draft_all), cache(self._dtypes_for)
        self._rank = _outermost_first(stage)

    def _address(self, term: Term) -> Index | None:
        term = term.then if isinstance(term, Case) else term
        if isinstance(term, Read) and term.tensor in self.stage.types:
            return self.stage.address(term.tensor, term.index)
        return None

    def _layout(self, term: Term) -> tuple[str, ...]:
        """The order of a value's axes on the chip, outermost first. A tensor keeps its own."""
        address = self._address(term)
        return _by_stride(term.free, address) if address else self.in_order(term.free)

    def in_order(self, axes: Iterable[str]) -> tuple[str, ...]:
        return tuple(sorted(axes, key=lambda axis: (self._rank[axis], axis)))

    def _of(self, goal: Goal, axes: tuple[str, ...] | None = None) -> list[Way]:
        """`axes` are those of the result, if it is to have more than its term."""
        term, address = goal.term, None
        if isinstance(goal, Store):
            address = self.stage.address(goal.tensor, goal.at)
            memory, dtype = self.target.main_memory.name, self.stage.types[goal.tensor].dtype
            wanted = Wanted(_by_stride(frozenset(self.stage.loops), address), False, None)
        else:
            assert goal.dtype is not None
            memory, dtype = goal.memory, goal.dtype
            wanted = Wanted(axes or self.layout(term), True, goal.lane)
        drafts = list(self._drafts(term, wanted, memory))
        if isinstance(term, Case) and term not in self.stage.halos:  # a padded region is loaded
            inner = self._drafts(term.then, wanted, memory)
            drafts = [
                draft for draft in inner if not self._is_on_chip(draft.sources[0][0][0].memory)
            ]
        if isinstance(term, Apply) and ROUNDED_TO.get(term.function) is dtype:  # writing it rounds
            unrounded = self._drafts(term.arguments[0], wanted, memory)
            drafts += [draft for draft in unrounded if not draft.placement.operation.form.kind]
        return [way for draft in drafts for way in self._finished(draft, memory, dtype, address)]

    def _draft_all(self, term: Term, wanted: Wanted, memory: str) -> list[_Draft]:
        drafts, partitions = [], self.target.work_memory.partitions
        for operation in operations(term, self.target):
            instruction = operation.instruction
            if memory not in instruction.slots[instruction.result].memories:
                continue
            carries = self.stage.extents.get(operation.scanned or "", 0) > LONGEST_WHOLE_SCAN
            if carries and operation.body not in operation.inputs.values():
                continue  # the carry is reduced from the scan's input, so that must be a tile
            reduced = self.in_order(operation.reduced)
            extents = {axis: self.stage.extents[axis] for axis in (*wanted.axes, *reduced)}
            for placement in placements(operation, wanted, reduced, partitions):
                tile = placement.typical_tile(extents)
                sources = [self._inputs(placement, name, term, tile) for name in operation.inputs]
                if all(sources):
                    sizes = {own: math.prod(n for _, n in some) for own, some in tile.items()}
                    drafts.append(
                        _Draft(placement, tile, sizes, tile_count(tile, extents), sources)
                    )
        return drafts

    def _finished(
        self, draft: _Draft, memory: str, dtype: DType, address: Index | None
    ) -> Iterator[Way]:
        placement, operation = draft.placement, draft.placement.operation
        instruction, options = operation.instruction, operation.form.options
        written = {}
        for name in instruction.written:
            where = memory if name == instruction.result else self.target.work_memory.name
            written[name] = self._facts(where, dtype, instruction.slots[name], draft.tile, address)
        least = instruction.engine.issue / instruction.engine.ghz
        for chosen in itertools.product(*draft.sources):
            values, facts = zip(*chosen, strict=True)
            known = dict(zip(operation.inputs, facts, strict=True)) | written
            if instruction.refusal(options, known) is None:
                held = max(instruction.duration(options, known, draft.sizes), least)
                bulk = sum(fact.bytes for fact in known.values())  # breaks ties
                operands = dict(zip(operation.inputs, values, strict=True))
                needs = tuple(dict.fromkeys(v for v in values if self._is_on_chip(v.memory)))
                cost = draft.tiles * held * (1 + bulk / 1000)
                yield Way(operation, placement.lanes, placement.groups, operands, needs, cost)

    def _is_on_chip(self, memory: str) -> bool:
        return memory in self.target.memories and self.target.memories[memory].on_chip

    def _facts(
        self,
        memory: str,
        dtype: DType,
        slot: Slot,
        tile: Mapping[str, list[tuple[str, int]]],
        address: Index | None,
    ) -> Facts:
        """On the chip a tile is taken to be contiguous."""
        place = self.target.memories[memory]
        members = [member for own in slot.axes[place.on_chip :] for member in tile[own]]
        if address and not place.on_chip:
            return tile_facts(place, dtype, [(address.factor(axis), n) for axis, n in members])
        return tile_facts(place, dtype, [(1, math.prod(n for _, n in members))])

    def _inputs(
        self,
        placement: Placement,
        name: str,
        result: Term,
        tile: Mapping[str, list[tuple[str, int]]],
    ) -> list[tuple[Value, Facts]]:
        slot, found = placement.operation.instruction.slots[name], []
        for value in self._sources(placement, name, result):
            facts = Facts(value.memory)
            if value.dtype:
                own = {
                    o: [m for m in some if m[0] in placement.operation.inputs[name].free]
                    for o, some in tile.items()
                }
                spanned = own if self._is_on_chip(value.memory) else tile
                facts = self._facts(
                    value.memory, value.dtype, slot, spanned, self._address(value.term)
                )
            found.append((value, facts))
        return found

    def _sources(self, placement: Placement, name: str, result: Term) -> Iterator[Value]:
        """Where an input may come from. A window may be read from its region, in place."""
        for value in self._own_sources(placement, name, result):
            yield value
            halo = self.stage.halos.get(value.term)
            if halo and value.memory == self.target.work_memory.name:
                summed = frozenset().union(*(position.free for _, position in halo.at))
                if value.lane not in summed:
                    yield value._replace(term=halo.region)

    def _own_sources(self, placement: Placement, name: str, result: Term) -> Iterator[Value]:
        operation = placement.operation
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
            elif not memory.bank or self._may_be_banked(operation, name, result, memory.bank):
                lane = placement.lanes[slot.axes[0]]
                lane = lane if lane is None or lane in term.free else EVERY_LANE
                dtypes = [d for d in self._dtypes(term) if d in (slot.dtypes or [d])]
                rules = operation.instruction.requires
                picky = term is result or any("dtype" in rule.attributes for rule in rules)
                yield from (
                    Value(term, lane, memory.name, d) for d in dtypes[: None if picky else 1]
                )

    def _may_be_banked(self, operation: Operation, name: str, result: Term, bank: int) -> bool:
        """A banked input is made afresh for every tile, so it must not be one that tiles share,
        and all that one instruction reduces must fit in the bank."""
        term = operation.inputs[name]
        if name == operation.instruction.result or term.free != operation.body.free:
            return False
        reduced = self._size(operation.reduced)
        return reduced * DType.F32.bytes <= bank and (
            term is result or isinstance(term, Fold | Read)
        )

    def _size(self, axes: Iterable[str]) -> int:
        return math.prod(self.stage.extents[axis] for axis in axes)

    def _dtypes_for(self, term: Term) -> list[DType]:
        """Those that can hold the term on the chip, the most natural first."""
        storage, exact = self.stage.storage, self.precision.exact(term)
        if isinstance(term, Read | Apply | Case) and exact and not is_literal(term):
            natural = exact
        else:
            # Narrowing a statistic of a row would save nothing, and shift the whole row.
            tiled = (
                isinstance(term, Apply)
                and self._size(term.free) >= self._size(self.stage.loops) > 1
            )
            natural = storage if self.narrow and tiled else DType.F32
        options = [natural, exact, DType.F32, storage]
        if is_literal(term):  # it must match whatever it is multiplied with
            options += [dtype for dtype in self.precision.dtypes.values() if dtype.is_float]
        stored = (d for d in dict.fromkeys(options) if d and d in self.target.syntax.dtypes)
        return [dtype for dtype in stored if self.precision.keeps(term, dtype)]


def _by_stride(axes: frozenset[str], address: Index) -> tuple[str, ...]:
    return tuple(sorted(axes, key=lambda axis: (-abs(address.factor(axis)), axis)))


def _outermost_first(stage: Stage) -> dict[str, float]:
    """A rank for each axis: those with long strides in main memory go outside."""
    reads = [t for t in subterms(*(store.term for store in stage.stores)) if isinstance(t, Read)]
    addresses = [stage.address(read.tensor, read.index) for read in reads]
    addresses += [stage.address(store.tensor, store.at) for store in stage.stores]
    ranks = {}
    for axis in stage.extents:
        logs = [math.log(abs(stride)) for at in addresses if (stride := at.factor(axis))]
        ranks[axis] = -sum(logs) / max(len(logs), 1)
    return ranks
