"""What a target is: memories, engines, and instructions with their meanings, rules and costs."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from tilewright.hardware.formula import Facts, Formula
from tilewright.hardware.meaning import Choice, Meaning, Ranges, Restriction, read_meaning
from tilewright.program.dtypes import DType
from tilewright.program.index import Index
from tilewright.program.terms import Read, Term

# Where an operand may be, besides a memory: in the instruction itself, as a number or as an
# affine function of the position in the tile.
CONSTANT, INDEX = "constant", "index"
ABSENT = Facts("absent")


@dataclass(frozen=True)
class Memory:
    name: str
    print: str
    partitions: int = 0  # none: off the chip
    bytes: int = 0  # in each partition
    bank: int = 0  # if set, a buffer takes one whole bank of this many bytes
    align: int = 1  # a result starts at a multiple of this many bytes in its partitions

    @property
    def on_chip(self) -> bool:
        return self.partitions > 0


@dataclass(frozen=True)
class Engine:
    """Times are in its own cycles."""

    name: str
    ghz: float
    cycles: Formula  # what it makes of an instruction's `cycles`, given the widest `stride`
    issue: float = 0  # between the triggers of two instructions
    delay: float = 0  # from the trigger to the start; instructions overlap this wait
    latency: float = 0  # from the end until the result can be used
    interleaves: bool = False  # whether instructions can take turns on it, piece by piece


@dataclass(frozen=True)
class Port:
    """Of these engines, one at a time may use this memory, or with `per_bank` each bank of it."""

    name: str
    memory: str
    engines: tuple[str, ...]
    per_bank: bool = False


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
    selectable: bool = True  # by the search; if not, it is for hand-written kernels
    available: bool = True  # if not, the chip lacks it, and only the simulator runs it
    _meanings: dict[object, Meaning] = field(default_factory=dict, repr=False)

    @property
    def result(self) -> str:
        return next(iter(self.slots))

    @cached_property
    def axes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(axis for slot in self.slots.values() for axis in slot.axes))

    @cached_property
    def written(self) -> tuple[str, ...]:
        first = {option: next(iter(choices)) for option, choices in self.options.items()}
        return tuple(self.meaning(first, self.slots).results)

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


@dataclass(frozen=True)
class OperandLimits:
    """On any view of an on-chip buffer."""

    axes: int
    elements: int  # in one partition
    stride: int  # in elements, within a partition


@dataclass(frozen=True)
class Syntax:
    """The parts of a printed kernel that are not instructions."""

    imports: tuple[str, ...]
    modules: tuple[str, ...]  # the names that the imports bind
    decorator: str
    allocate: str
    dtypes: Mapping[DType, str]


@dataclass(frozen=True)
class VectorFunction:
    """A primitive of the term language, as a C function of vectors."""

    print: str
    cycles: float  # for each vector, with many in flight
    ulps: float = 0  # the most by which it is off


@dataclass(frozen=True, eq=False)
class Processor:
    """The machine on which a measured target's kernels are compiled and run."""

    model: str
    isa: str
    lanes: int  # of float32 in a vector
    registers: int  # vectors
    flags: tuple[str, ...]  # that the compiler needs for the ISA
    threads: int
    caches: tuple[int, int, int]  # bytes of a core's first two levels, and of the shared one
    functions: Mapping[str, VectorFunction]


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    description: str
    digest: str
    launch_us: float
    memories: Mapping[str, Memory]
    engines: Mapping[str, Engine]
    ports: tuple[Port, ...]
    instructions: Mapping[str, Instruction]
    operand_limits: OperandLimits
    peak_bytes_per_ns: float
    peak_multiply_adds_per_ns: Mapping[DType, float]
    syntax: Syntax
    processor: Processor | None = None  # none: the target is simulated

    @property
    def timing(self) -> str:
        return "measured" if self.processor else "simulated"

    @cached_property
    def available(self) -> dict[str, Instruction]:
        return {name: i for name, i in self.instructions.items() if i.available}

    @cached_property
    def selectable(self) -> tuple[Instruction, ...]:
        return tuple(i for i in self.instructions.values() if i.selectable)

    @cached_property
    def as_simulated(self) -> Target:
        """Without the rules that the simulator can do without. A stored kernel may be older than
        they are."""
        instructions = {
            name: replace(instruction, requires=(), align={}, available=True)
            for name, instruction in self.instructions.items()
        }
        memories = {name: replace(memory, align=1) for name, memory in self.memories.items()}
        return replace(self, instructions=instructions, memories=memories)

    @cached_property
    def main_memory(self) -> Memory:
        """Where arguments and results are."""
        return next(memory for memory in self.memories.values() if not memory.on_chip)

    @cached_property
    def work_memory(self) -> Memory:
        """The largest memory on the chip, where blocks are kept."""
        return max(self.memories.values(), key=lambda memory: memory.bytes * memory.partitions)
