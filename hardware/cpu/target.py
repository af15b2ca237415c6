"""The processor on which kernels are compiled and run, and the keys of its target file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tilewright.hardware.target import Target
from tilewright.hardware.target_file import Table
from tilewright.program.ir.dtypes import DType

# Without contraction, the only fused multiply-adds are those that the code asks for.
FLAGS = ("-O2", "-ffp-contract=off", "-fno-math-errno", "-fPIC", "-shared")


class CorePeakTable(Table):
    ghz: PositiveFloat
    multiply_adds_per_cycle: PositiveFloat
    bytes_per_ns: PositiveFloat


class IsaTable(Table):
    features: tuple[str, ...]
    flags: tuple[str, ...]
    lanes: Literal[4, 8, 16]
    registers: PositiveInt
    registers_on: dict[str, PositiveInt] = Field(default_factory=dict)


class VectorFunction(Table):
    """A primitive of the term language, as a C function of vectors."""

    print: str
    cycles: NonNegativeFloat  # for each vector, with many in flight
    ulps: NonNegativeFloat = 0  # the most by which it is off


class DotTable(Table):
    """A dot-product instruction. Without its `flag`, the C for it is plain arithmetic."""

    dtypes: tuple[DType, ...]
    group: PositiveInt
    flag: str
    needs: dict[str, str]


class CpuFile(Table):
    version: Literal[1]
    name: str
    description: str
    launch_us: NonNegativeFloat
    peak: CorePeakTable
    dtypes: dict[DType, str]
    isas: dict[str, IsaTable]
    dots: dict[str, DotTable]
    functions: dict[str, VectorFunction]


@dataclass(frozen=True, eq=False, kw_only=True)
class CpuTarget(Target):
    threads: int
    model: str
    isa: str
    lanes: int  # of float32 in a vector
    registers: int  # vectors
    flags: tuple[str, ...]  # that the compiler needs for the ISA
    caches: tuple[int, int, int]  # bytes of a core's first two levels, and of the shared one
    functions: Mapping[str, VectorFunction]
    dots: Mapping[str, DotTable]  # those that it has

    def dot_group(self, *dtypes: DType) -> int | None:
        """Of the instruction that multiplies factors of these dtypes."""
        return next((d.group for d in self.dots.values() if {*dtypes} <= {*d.dtypes}), None)
