"""Builds a chip from the tables of its target file."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache

from tilewright.hardware.accelerator.spec.checks import check_tables, check_target
from tilewright.hardware.accelerator.spec.schema import ChipFile, read_tables
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.isa.formula import Formula
from tilewright.hardware.isa.instruction import CONSTANT, INDEX, Engine, Instruction, Slot
from tilewright.hardware.isa.memory import Memory
from tilewright.hardware.isa.semantics import Choice
from tilewright.hardware.target_file import TargetFile, naming
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.terms import number

_SLOT = re.compile(r"([\w|]+)\[([\w, ]*)\](?:: *([\w|]+))?")


def load_chip(file: TargetFile) -> AcceleratorTarget:
    if file.installed:
        return _installed(file)
    check_tables(tables := read_tables(file.tables))
    check_target(target := _Builder(tables, file).target())
    return target


@cache
def _installed(file: TargetFile) -> AcceleratorTarget:
    """The tests check these files, so that a run need not."""
    return _Builder(read_tables(file.tables), file).target()


@dataclass(frozen=True)
class _Builder:
    file: ChipFile
    origin: TargetFile

    def target(self) -> AcceleratorTarget:
        file = self.file
        engines = {name: self._engine(name) for name in file.engines}
        return AcceleratorTarget(
            backend="accelerator",
            timing="simulated",
            dtypes=file.dtypes,
            name=file.name,
            description=file.description,
            digest=hashlib.sha256(file.model_dump_json().encode()).hexdigest(),
            launch_us=file.launch_us,
            memories={name: Memory(name, **dict(table)) for name, table in file.memories.items()},
            engines=engines,
            ports=file.ports,
            instructions={name: self._instruction(name, engines) for name in file.instructions},
            operand_limits=file.operand_limits,
            peak_bytes_per_ns=file.peak.bytes_per_ns,
            peak_multiply_adds_per_ns=file.peak.multiply_adds_per_ns,
            syntax=file.print,
            file=self.origin,
        )

    def _formula(self, key: str, text: str, names: Collection[str]) -> Formula:
        with naming(key):
            return Formula(text, names, self.file.constants, key, self.origin.place)

    def _engine(self, name: str) -> Engine:
        table = self.file.engines[name]
        cycles = self._formula(f"engines.{name}.cycles", table.cycles, ("cycles", "stride"))
        return Engine(name, cycles=cycles, **table.model_dump(exclude={"cycles"}))

    def _instruction(self, name: str, engines: Mapping[str, Engine]) -> Instruction:
        file, table, key = self.file, self.file.instructions[name], f"instructions.{name}"
        with naming(f"{key}.engine"):
            engine = engines[table.engine]
        with naming(f"{key}.options"):
            options = {
                option: {n: Choice(n, **dict(choice)) for n, choice in file.choices[kind].items()}
                for option, kind in table.options.items()
            }
        slots = {}
        for operand, text in table.operands.items():
            with naming(f"{key}.operands.{operand}"):
                slots[operand] = _slot(text, file)
        widths, names = _partition_limits(slots, file), [*slots, *options]
        axes = dict.fromkeys(axis for slot in slots.values() for axis in slot.axes)
        return Instruction(
            name=name,
            engine=engine,
            slots=slots,
            options=options,
            flags=table.flags,
            defaults={slot: number(Fraction(repr(n))) for slot, n in table.defaults.items()},
            limits=table.limits | {a: min(n, table.limits.get(a, n)) for a, n in widths.items()},
            partition_axes=frozenset(widths),
            single=frozenset(table.single),
            requires=tuple(self._formula(f"{key}.requires", r, names) for r in table.requires),
            valid=table.valid,
            lines=table.meaning,
            cycles=self._formula(f"{key}.cycles", table.cycles, [*names, *axes]),
            print=table.print,
            align=table.align,
            picks=table.picks,
            selectable=table.selectable and table.available,
            available=table.available,
        )


def _slot(text: str, file: ChipFile) -> Slot:
    found = _SLOT.fullmatch(text.strip())
    if not found:
        raise ValueError(f"{text!r} is not of the form 'memory[axes]' or 'memory[axes]: dtype'")
    memories, axes = tuple(found[1].split("|")), tuple(re.findall(r"\w+", found[2]))
    if unknown := set(memories) - {*file.memories, CONSTANT, INDEX}:
        raise KeyError(min(unknown))
    if not axes and memories != (CONSTANT,):
        raise ValueError("only a constant can be without axes")
    if len(set(axes)) < len(axes):
        raise ValueError("an axis is named twice")
    dtypes = tuple(map(DType, found[3].split("|"))) if found[3] else ()
    if DType.F64 in dtypes:
        raise ValueError("only the host has f64")
    return Slot(memories, axes, dtypes)


def _partition_limits(slots: Mapping[str, Slot], file: ChipFile) -> dict[str, int]:
    limits: dict[str, int] = {}
    for slot in slots.values():
        for memory in slot.memories:
            if memory in file.memories and (partitions := file.memories[memory].partitions):
                limits[slot.axes[0]] = min(partitions, limits.get(slot.axes[0], partitions))
    return limits
