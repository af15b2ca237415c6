"""The keys of a chip's target file."""

from __future__ import annotations

from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tilewright.hardware.accelerator.target import OperandLimits, Port, Syntax
from tilewright.hardware.isa.semantics import Ranges
from tilewright.hardware.target_file import Table, Toml, merged
from tilewright.program.ir.dtypes import DType


class MemoryTable(Table):
    print: str
    partitions: PositiveInt = 0
    bytes: PositiveInt = 0
    bank: PositiveInt = 0
    align: PositiveInt = 1


class EngineTable(Table):
    ghz: PositiveFloat
    cycles: str = "cycles"
    issue: NonNegativeFloat = 0
    delay: NonNegativeFloat = 0
    latency: NonNegativeFloat = 0
    interleaves: bool = False


class ChoiceTable(Table):
    meaning: str
    print: str
    valid: Ranges = ()


class InstructionSchema(Table):
    engine: str
    operands: dict[str, str]
    meaning: tuple[str, ...]
    cycles: str
    print: str
    options: dict[str, str] = Field(default_factory=dict)
    flags: tuple[str, ...] = ()
    defaults: dict[str, float] = Field(default_factory=dict)
    limits: dict[str, PositiveInt] = Field(default_factory=dict)
    single: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    valid: dict[str, Ranges] = Field(default_factory=dict)
    align: dict[str, PositiveInt] = Field(default_factory=dict)
    picks: dict[str, str] = Field(default_factory=dict)
    selectable: bool = True
    available: bool = True


class PeakTable(Table):
    bytes_per_ns: PositiveFloat
    multiply_adds_per_ns: dict[DType, PositiveFloat]


class ChipFile(Table):
    version: Literal[1]
    name: str
    description: str
    launch_us: NonNegativeFloat
    constants: dict[str, float] = Field(default_factory=dict)
    operand_limits: OperandLimits
    peak: PeakTable
    print: Syntax
    dtypes: dict[DType, str]
    memories: dict[str, MemoryTable]
    engines: dict[str, EngineTable]
    ports: dict[str, Port] = Field(default_factory=dict)
    choices: dict[str, dict[str, ChoiceTable]] = Field(default_factory=dict)
    instructions: dict[str, InstructionSchema]


def read_tables(tables: Toml) -> ChipFile:
    """With `like` carried out."""
    if isinstance(instructions := tables.get("instructions"), dict):
        tables = tables | {"instructions": _spelt_out(instructions)}
    return ChipFile.model_validate(tables)


def _spelt_out(instructions: Toml) -> Toml:
    done: Toml = {}
    for name, table in instructions.items():
        done[name] = table
        if isinstance(table, dict) and "like" in table:
            own = dict(table)
            model = str(own.pop("like"))
            if model == name or not isinstance(done.get(model), dict):
                raise ValueError(f"instructions.{name}.like: '{model}' is not defined above it")
            done[name] = merged(done[model], own)
    return done
