"""A chip: engines that run described instructions on tiles in partitioned memories."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from tilewright.hardware.isa.instruction import Engine, Instruction
from tilewright.hardware.target import Target


@dataclass(frozen=True)
class Port:
    """Of these engines, one at a time may use this memory, or with `per_bank` each bank of it."""

    name: str
    memory: str
    engines: tuple[str, ...]
    per_bank: bool = False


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


@dataclass(frozen=True, eq=False, kw_only=True)
class AcceleratorTarget(Target):
    engines: Mapping[str, Engine]
    ports: tuple[Port, ...]
    operand_limits: OperandLimits
    syntax: Syntax

    @cached_property
    def available(self) -> dict[str, Instruction]:
        return {name: i for name, i in self.instructions.items() if i.available}

    @cached_property
    def as_simulated(self) -> AcceleratorTarget:
        """Without the rules that the simulator can do without. A stored kernel may be older than
        they are."""
        instructions = {
            name: replace(instruction, requires=(), align={}, available=True)
            for name, instruction in self.instructions.items()
        }
        memories = {name: replace(memory, align=1) for name, memory in self.memories.items()}
        return replace(self, instructions=instructions, memories=memories)
