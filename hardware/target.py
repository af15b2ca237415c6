"""What all targets have. Each back end has a subclass, with what only its own code reads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from tilewright.hardware.isa.instruction import Instruction
from tilewright.hardware.isa.memory import Memory
from tilewright.program.ir.dtypes import DType

Timing = Literal["simulated", "estimated", "measured"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Target:
    backend: str
    name: str
    description: str
    digest: str  # part of every cache key
    timing: Timing
    launch_us: float
    memories: Mapping[str, Memory]
    dtypes: Mapping[DType, str]  # those that it stores, as a kernel's source spells them
    peak_bytes_per_ns: float
    peak_multiply_adds_per_ns: Mapping[DType, float]
    instructions: Mapping[str, Instruction] = field(default_factory=dict)
    threads: int | None = None  # of this machine, if its kernels run on them

    @cached_property
    def selectable(self) -> tuple[Instruction, ...]:
        return tuple(i for i in self.instructions.values() if i.selectable)

    @cached_property
    def main_memory(self) -> Memory:
        """Where arguments and results are."""
        return next(memory for memory in self.memories.values() if not memory.on_chip)

    @cached_property
    def work_memory(self) -> Memory:
        """The largest memory, where blocks are kept."""
        return max(self.memories.values(), key=lambda memory: memory.bytes * memory.partitions)

    def peak_for(self, dtype: DType) -> float:
        """Multiply-adds in a nanosecond. A dtype without a rate is multiplied as a float."""
        rates = self.peak_multiply_adds_per_ns
        return (
            rates.get(dtype) or rates.get(DType.F16) or rates.get(DType.F32) or max(rates.values())
        )
