"""The ways in which one instruction can produce a value of a stage from other values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from tilewright.hardware.cost import tile_facts
from tilewright.hardware.formula import Facts
from tilewright.hardware.target import CONSTANT, INDEX, Slot, Target
from tilewright.program.dtypes import DType
from tilewright.program.index import Index
from tilewright.program.terms import Apply, Fold, Position, Read, Term, substitute, subterms
from tilewright.synthesis.patterns import Pattern, is_literal, patterns
from tilewright.synthesis.repertoire import Kind, Match, repertoire_of
from tilewright.synthesis.stages import Stage, Store
from tilewright.verifier.precision import ROUNDED_TO, Precision

EVERY_LANE = "*"  # as a lane: the same value in every partition
_TYPICAL_TILE = 4096  # elements in a partition, for costing an instruction before it is tiled


class Value(NamedTuple):
    """A term in a memory. On the chip, `lane` is the axis across the partitions, or None for
    partition 0 alone."""

    term: Term
    lane: str | None
    memory: str
    dtype: DType | None


class Operation(NamedTuple):
    """A match for the top of a term, with the terms that its inputs then are."""

    match: Match
    inputs: Mapping[str, Term]
    reduced: tuple[str, ...]
    scanned: str | None
    body: Term  # what is reduced, or else the term itself


@dataclass(frozen=True, eq=False)
class Way:
    """`lanes` gives the stage's axis for each instruction axis that takes just one, and `groups`
    the axes that each other one may take, outermost first. The rest become loops."""

    operation: Operation
    operands: Mapping[str, Value]
    lanes: Mapping[str, str | None]
    groups: Mapping[str, tuple[str, ...]]
    cost: float  # nanoseconds for the whole stage, in typical tiles

    @cached_property
    def match(self) -> Match:
        return self.operation.match


class Ways:
    def __init__(self, stage: Stage, target: Target, narrow: bool) -> None:
        """With `narrow`, tiles between instructions are kept in the program's storage dtype."""
        self.stage, self.target, self.narrow = stage, target, narrow
        self.precision = Precision(stage.storage, {n: t.dtype for n, t in stage.tensors})
        self.operations = cache(self._operations)
        self.of = cache(self._of)
        self._rank = self._outermost_first()

    def _outermost_first(self) -> dict[str, float]:
        """Axes with long strides in main memory go outside those with short ones."""
        stage = self.stage
        reads = [t for t in subterms(*(s.term for s in stage.stores)) if isinstance(t, Read)]
        addresses = [stage.address(read.tensor, read.index) for read in reads]
        addresses += [stage.address(store.tensor, store.at) for store in stage.stores]
        strides = {
            a: [math.log(abs(f)) for at in addresses if (f := at.factor(a))] for a in stage.extents
        }
        return {axis: -sum(logs) / max(len(logs), 1) for axis, logs in strides.items()}

    def layout(self, term: Term, axes: frozenset[str] | None = None) -> list[str]:
        """The order of a value's axes on the chip. A tensor keeps its own."""
        if isinstance(term, Read) and term.tensor in self.stage.types and axes is None:
            address = self.stage.address(term.tensor, term.index)
            return sorted(term.free, key=lambda axis: (-abs(address.factor(axis)), axis))
        return sorted(term.free if axes is None else axes, key=lambda a: (self._rank[a], a))

    def _operations(self, term: Term) -> list[Operation]:
        found = self._matched(None, term, (), None)
        if isinstance(term, Fold) and (along := (term.stop - 1).variable):
            body = substitute(term.body, {term.variable: Index.of(along)})
            return found + self._matched((term.function, True), body, (), along)
        # A sum over no axis is an outer product, or with ones a broadcast.
        found += self._matched(("add", False), term, (), None, products_only=True)
        reduced: tuple[str, ...] = ()
        body = term
        while isinstance(body, Fold) and isinstance(term, Fold) and body.function == term.function:
            if body.stop.parts or body.variable in reduced:
                break
            reduced, body = (*reduced, body.variable), body.body
            found += self._matched((term.function, False), body, reduced, None)
        return found

    def _matched(
        self,
        kind: Kind,
        body: Term,
        reduced: tuple[str, ...],
        scanned: str | None,
        products_only: bool = False,
    ) -> list[Operation]:
        repertoire = repertoire_of(self.target)
        return [
            Operation(match, _inputs(match, pattern), reduced, scanned, body)
            for pattern in _patterns(body)
            for match in repertoire.matches(kind, pattern.shape)
            if not products_only or match.form.accumulates
        ]

    def _of(self, goal: Value | Store, axes: tuple[str, ...] | None = None) -> list[Way]:
        """`axes` are those of the result, if it is to have more than its term."""
        if isinstance(goal, Store):
            dtype, address = self.stage.types[goal.tensor].dtype, self.stage.address(*goal[:2])
            value = Value(goal.term, None, self.target.main_memory.name, dtype)
            order = sorted(self.stage.loops, key=lambda axis: -abs(address.factor(axis)))
        else:
            value, address, order = goal, Index(), list(axes or self.layout(goal.term))
        operations = list(self.operations(value.term))
        if isinstance(value.term, Apply) and ROUNDED_TO.get(value.term.function, "") is value.dtype:
            operations += [
                o for o in self.operations(value.term.arguments[0]) if not o.match.form.kind
            ]
        return [
            way
            for operation in operations
            if _accepts(_result_slot(operation), value)
            for lanes, groups in self._placements(operation, value, order)
            for way in self._with_operands(operation, value, address, order, lanes, groups)
        ]

    def _placements(
        self, operation: Operation, value: Value, order: Sequence[str]
    ) -> Iterator[tuple[dict[str, str | None], dict[str, tuple[str, ...]]]]:
        """Each assignment of the stage's axes to the instruction's."""
        form = operation.match.form
        instruction, reduced = (
            form.instruction,
            self.layout(value.term, frozenset(operation.reduced)),
        )

        def candidates(axis: str) -> list[str]:
            own = (
                ([operation.scanned] if operation.scanned else reduced)
                if axis == form.axis
                else order
            )
            own = [a for a in own if axis == form.axis or a != operation.scanned]
            without = [
                term
                for name, term in operation.inputs.items()
                if axis not in instruction.slots[name].axes
            ]
            return [a for a in own if not any(a in term.free for term in without)]

        choices: dict[str, list[str | None]] = {}
        for axis in instruction.axes:
            if axis in instruction.partition_axes | instruction.single:
                choices[axis] = [*candidates(axis), *([] if axis in instruction.single else [None])]
        if self.target.memories[value.memory].on_chip:
            first = _result_slot(operation).axes[0]
            wide = instruction.limits[first] >= self.target.work_memory.partitions
            usable = value.lane in choices[first] or (
                value.lane == EVERY_LANE and wide and None in choices[first]
            )
            choices[first] = (
                [value.lane] if usable and (instruction.limits[first] > 1 or not value.lane) else []
            )
        for chosen in itertools.product(*choices.values()):
            lanes = dict(zip(choices, chosen, strict=True))
            taken = [axis for axis in chosen if axis]
            if len(set(taken)) < len(taken):
                continue
            groups = {}
            for axis in (axis for axis in instruction.axes if axis not in lanes):
                groups[axis] = tuple(a for a in candidates(axis) if a not in taken)
                taken += groups[axis]
            if self._is_sensible(operation, value, order, lanes, taken):
                yield lanes, groups

    def _is_sensible(
        self,
        operation: Operation,
        value: Value,
        order: Sequence[str],
        lanes: Mapping[str, str | None],
        taken: list[str],
    ) -> bool:
        form, left = operation.match.form, set(order) - set(taken)
        if not (form.accumulates or set(operation.reduced) <= set(taken)):
            return False
        if operation.reduced and set(operation.reduced).isdisjoint(taken):
            return False
        if form.accumulates and not operation.reduced:  # an outer product must spread something
            return value.lane is not None and all(
                t is not value.term or value.lane == EVERY_LANE for t in operation.inputs.values()
            )
        if (
            len(lanes) > 1
            and left
            and None in lanes.values()
            and not operation.reduced
            and value.lane
        ):
            return False
        slots = form.instruction.slots
        by_element = any(
            len(slots[n].axes) < 2 and t.free >= set(order) for n, t in operation.inputs.items()
        )
        return not (left and by_element and not form.kind)

    def _with_operands(
        self,
        operation: Operation,
        value: Value,
        address: Index,
        order: Sequence[str],
        lanes: Mapping[str, str | None],
        groups: Mapping[str, tuple[str, ...]],
    ) -> Iterator[Way]:
        form = operation.match.form
        instruction = form.instruction
        tile, count = self._typical_tile(operation, order, lanes, groups)
        sizes = {axis: math.prod(n for _, n in members) for axis, members in tile.items()}
        sources = [self._sources(operation, name, value, lanes) for name in operation.inputs]
        facts = {
            name: self._facts(value, instruction.slots[name], address, tile)
            for name in instruction.written
        }
        for name in instruction.written:
            if name != instruction.result:
                facts[name] = facts[name]._replace(memory=self.target.work_memory.name)
        for chosen in itertools.product(*sources):
            operands = dict(zip(operation.inputs, chosen, strict=True))
            for name, operand in operands.items():
                if name != instruction.result:
                    facts[name] = self._facts(operand, instruction.slots[name], None, tile)
            if instruction.refusal(form.options, facts) is None:
                engine = instruction.engine
                held = max(
                    instruction.duration(form.options, facts, sizes), engine.issue / engine.ghz
                )
                bulk = sum(fact.bytes for fact in facts.values())  # breaks ties
                yield Way(operation, operands, lanes, groups, count * held * (1 + bulk / 1000))

    def _typical_tile(
        self,
        operation: Operation,
        order: Sequence[str],
        lanes: Mapping[str, str | None],
        groups: Mapping[str, tuple[str, ...]],
    ) -> tuple[dict[str, list[tuple[str, int]]], int]:
        """For each instruction axis the stage's axes with their sizes, and the number of tiles."""
        limits = operation.match.form.instruction.limits
        extents = self.stage.extents | {EVERY_LANE: self.target.work_memory.partitions}
        tile: dict[str, list[tuple[str, int]]] = {}
        for axis, members in (
            {a: (lane,) if lane else () for a, lane in lanes.items()} | dict(groups)
        ).items():
            room, tile[axis] = limits.get(axis, _TYPICAL_TILE), []
            for member in reversed(members):
                tile[axis].insert(0, (member, min(extents[member], room)))
                room = max(room // extents[member], 1)
        sizes = dict(itertools.chain(*tile.values()))
        return tile, math.prod(
            -(-extents[a] // sizes.get(a, 1)) for a in (*order, *operation.reduced)
        )

    def _facts(
        self,
        value: Value,
        slot: Slot,
        address: Index | None,
        tile: Mapping[str, list[tuple[str, int]]],
    ) -> Facts:
        if value.dtype is None:
            return Facts(value.memory)
        memory = self.target.memories[value.memory]
        members = [member for axis in slot.axes[memory.on_chip :] for member in tile[axis]]
        if memory.on_chip:
            size = math.prod(
                n for axis, n in members if axis in value.term.free or address is not None
            )
            return tile_facts(memory, value.dtype, [(1, size)])
        if address is None and isinstance(value.term, Read):
            address = self.stage.address(value.term.tensor, value.term.index)
        return tile_facts(
            memory, value.dtype, [((address or Index()).factor(a), n) for a, n in members]
        )

    def _sources(
        self, operation: Operation, name: str, value: Value, lanes: Mapping[str, str | None]
    ) -> list[Value]:
        """Where an input may come from."""
        instruction, term = operation.match.form.instruction, operation.inputs[name]
        slot, copies = instruction.slots[name], term is value.term
        if CONSTANT in slot.memories and is_literal(term):
            return [Value(term, None, CONSTANT, None)]
        found = (
            [Value(term, None, INDEX, None)]
            if INDEX in slot.memories and isinstance(term, Position)
            else []
        )
        for memory in (m for m in self.target.memories.values() if m.name in slot.memories):
            if not memory.on_chip:
                if isinstance(term, Read) and term.tensor in self.stage.types:
                    found.append(
                        Value(term, None, memory.name, self.stage.types[term.tensor].dtype)
                    )
            elif not memory.bank or (
                name != instruction.result and (copies or isinstance(term, Fold | Read))
            ):
                lane = lanes[slot.axes[0]]
                summed = lane is None or lane in term.free
                dtypes = [d for d in self._dtypes(term) if d in (slot.dtypes or [d])]
                picky = copies or any("dtype" in rule.attributes for rule in instruction.requires)
                found += [
                    Value(term, lane if summed else EVERY_LANE, memory.name, d)
                    for d in (dtypes if picky else dtypes[:1])
                ]
        return found

    def _dtypes(self, term: Term) -> list[DType]:
        """Those that can hold the term on the chip, the most natural first."""
        storage, exact = self.stage.storage, self.precision.exact(term)
        given = isinstance(term, Read) or (
            isinstance(term, Apply) and exact and not is_literal(term)
        )
        natural = (
            exact
            if given
            else storage
            if self.narrow and isinstance(term, Apply) and len(term.free) > 1
            else DType.F32
        )
        options = dict.fromkeys(
            d for d in (natural, exact, DType.F32, storage) if d in self.target.syntax.dtypes
        )
        if is_literal(term):  # it must match whatever it is multiplied with
            options |= dict.fromkeys(d for d in self.precision.dtypes.values() if d.is_float)
        return [dtype for dtype in options if dtype and self.precision.keeps(term, dtype)]


def _patterns(term: Term) -> list[Pattern]:
    return list(patterns(term))


def _inputs(match: Match, pattern: Pattern) -> dict[str, Term]:
    return {
        name: pattern.operands[b] if isinstance(b, int) else b for name, b in match.binding.items()
    }


def _result_slot(operation: Operation) -> Slot:
    instruction = operation.match.form.instruction
    return instruction.slots[instruction.result]


def _accepts(slot: Slot, value: Value) -> bool:
    return value.memory in slot.memories and value.dtype in (slot.dtypes or [value.dtype])
