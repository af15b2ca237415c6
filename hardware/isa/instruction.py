"""What a `Call` calls: an instruction that is described by its meaning, rules and cost."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tilewright.hardware.isa.formula import Facts, Formula
from tilewright.hardware.isa.memory import Memory
from tilewright.hardware.isa.semantics import Choice, Meaning, Ranges, Restriction, read_meaning
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Case, Read, Term, subterms

# Where an operand may be, besides a memory: in the instruction itself, as a number or as an
# affine function of the position in the tile.
CONSTANT, INDEX = "constant", "index"
ABSENT = Facts("absent")


@dataclass(frozen=True)
class Engine:
    """Times are in its own cycles."""

    name: str
    ghz: float
    cycles: Formula  # what it makes of an instruction's `cycles`, given the widest `stride`
    issue: float = 0  # between the triggers of two instructions
    delay: float = 0  # from the trigger to the start; instructions overlap this wait
    latency: float = 0  # from the end until the result can be used
    interleaves: bool = False  # whether instructions can share it, piece by piece


@dataclass(frozen=True)
class Slot:
    """An operand's rules. On the chip, its first axis lies across the partitions."""

    memories: tuple[str, ...]
    axes: tuple[str, ...]
    dtypes: tuple[DType, ...]  # none: any


@dataclass(frozen=True, eq=False)
class Instruction:
    """The first slot holds the main result."""

    name: str
    engine: Engine
    slots: Mapping[str, Slot]
    options: Mapping[str, Mapping[str, Choice]]
    flags: tuple[str, ...]
    defaults: Mapping[str, Term]
    limits: Mapping[str, int]
    partition_axes: frozenset[str]
    single: frozenset[str]  # axes that are exactly one axis of each operand's view
    requires: tuple[Formula, ...]
    valid: Mapping[str, Ranges]
    lines: tuple[str, ...]
    cycles: Formula
    print: str
    align: Mapping[str, int]  # by operand, as a memory's
    picks: Mapping[str, str]  # operands that are moved by rows, each with that which counts them
    selectable: bool = True  # by the search; if not, it is for hand-written kernels
    available: bool = True  # if not, the chip lacks it, and only the simulator runs it
    _meanings: dict[object, Meaning] = field(default_factory=dict, repr=False)

    @cached_property
    def result(self) -> str:
        return next(iter(self.slots))

    @cached_property
    def axes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(axis for slot in self.slots.values() for axis in slot.axes))

    @cached_property
    def written(self) -> tuple[str, ...]:
        return tuple(self.meaning(next(self.settings()), self.slots).results)

    def settings(self) -> Iterator[dict[str, str]]:
        """Every choice of every option, with the other options at their first."""
        first = {option: next(iter(choices)) for option, choices in self.options.items()}
        yield first
        for option, choices in self.options.items():
            yield from (first | {option: choice} for choice in list(choices)[1:])

    def meaning(self, options: Mapping[str, str], operands: Collection[str]) -> Meaning:
        """What it computes with these options, when only these operands are given."""
        absent = tuple(name for name in self.defaults if name not in operands)
        key = tuple(options[option] for option in self.options), absent
        if key not in self._meanings:
            self._meanings[key] = self._read(options, absent)
        return self._meanings[key]

    def _read(self, options: Mapping[str, str], absent: tuple[str, ...]) -> Meaning:
        axes = {name: slot.axes for name, slot in self.slots.items()}
        choices = {option: table[options[option]] for option, table in self.options.items()}
        fixed = {name: self.defaults[name] for name in absent}
        results, restrictions = read_meaning(self.lines, axes, choices, self.flags, fixed)
        on_operands = tuple(
            Restriction(self.name, Read(name, tuple(map(Index.of, axes[name]))), valid)
            for name, valid in self.valid.items()
        )
        return Meaning(results, restrictions + on_operands)

    def alignment(self, operand: str, memory: Memory, dtype: DType) -> int:
        """The operand starts at a multiple of this many elements in its partitions."""
        of_memory = memory.align if operand in self.written else 1
        size = math.lcm(self.align.get(operand, 1), of_memory, dtype.bytes)
        return size // dtype.bytes if memory.on_chip else 1

    def refusal(self, options: Mapping[str, str], facts: Mapping[str, Facts]) -> str | None:
        """The operand rule that these operands break, if any."""
        for name, slot in self.slots.items():
            fact = facts.get(name, ABSENT)
            if fact is ABSENT and name in self.defaults:
                continue
            if fact.memory not in slot.memories:
                return f"{name} must be in {' or '.join(slot.memories)}"
            if fact.dtype and slot.dtypes and fact.dtype not in slot.dtypes:
                return f"{name} must be {' or '.join(slot.dtypes)}"
        if not self.requires:
            return None
        values = {**dict.fromkeys(self.defaults, ABSENT), **options, **facts}
        return next((rule.text for rule in self.requires if not rule(values)), None)

    def duration(
        self, options: Mapping[str, str], facts: Mapping[str, Facts], sizes: Mapping[str, int]
    ) -> float:
        """Nanoseconds for which one tile of these sizes holds the engine."""
        values = {**dict.fromkeys(self.defaults, ABSENT), **options, **facts, **sizes}
        cycles = self.cycles.amount(values)
        stride = max(fact.stride for fact in facts.values())
        return self.engine.cycles.amount({"cycles": cycles, "stride": stride}) / self.engine.ghz


def accumulation_flag(instruction: Instruction, options: Mapping[str, str]) -> str | None:
    """The flag, if there is one, that makes the instruction build on its result's old value."""
    result = instruction.meaning(options, instruction.slots).results[instruction.result]
    for term in (term for term in subterms(result) if isinstance(term, Case)):
        if instruction.result in term.then.tensors - term.otherwise.tensors:
            return term.guards[0].variable
    return None
