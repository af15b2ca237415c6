"""Reads a target from its TOML file."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from pathlib import Path

from tilewright.hardware.formula import Formula, bad_target
from tilewright.hardware.meaning import Choice
from tilewright.hardware.native.host import host_target
from tilewright.hardware.target import (
    CONSTANT,
    INDEX,
    Engine,
    Instruction,
    Memory,
    OperandLimits,
    Port,
    Slot,
    Syntax,
    Target,
)
from tilewright.hardware.target_checks import check_tables, check_target
from tilewright.hardware.target_tables import (
    HOST,
    INSTALLED,
    TargetFile,
    installed_targets,
    naming,
    read_tables,
)
from tilewright.program.dtypes import DType
from tilewright.program.errors import InputError, Place
from tilewright.program.terms import number

__all__ = ["installed_targets", "load_target"]

_SLOT = re.compile(r"([\w|]+)\[([\w, ]*)\](?:: *([\w|]+))?")


def load_target(name_or_path: str, threads: int | None = None) -> Target:
    if name_or_path == HOST:
        return host_target(threads)
    target = _simulated(name_or_path)
    if threads is not None:
        cause = f"{target.name} is simulated, and has no threads"
        raise InputError("bad_threads", cause, f"Leave out threads, or choose the target {HOST}.")
    return target


def is_target_file(name_or_path: str) -> bool:
    return name_or_path.lower().endswith(".toml")


def _simulated(name_or_path: str) -> Target:
    if name_or_path in installed_targets():
        return _installed(name_or_path)
    if is_target_file(name_or_path):
        return _checked(Path(name_or_path))
    remedy = f"Use {', '.join(installed_targets())}, or the path of a .toml target file."
    raise InputError("unknown_target", f"unknown target {name_or_path!r}", remedy)


@cache
def _installed(name: str) -> Target:
    """The tests check these files, so that a run need not."""
    path = INSTALLED / f"{name}.toml"
    return _Builder(read_tables(path), Place(path.name)).target()


def _checked(path: Path) -> Target:
    place = Place(str(path))
    try:
        file = read_tables(path)
        check_tables(file)
        target = _Builder(file, place).target()
        check_target(target)
    except OSError as error:
        cause = f"cannot read the target file: {error.strerror}"
        raise InputError("unknown_target", cause, "Check the path.", place) from None
    except InputError:
        raise
    except ValueError as error:
        raise bad_target(str(error), place) from None
    return target


@dataclass(frozen=True)
class _Builder:
    file: TargetFile
    place: Place

    def target(self) -> Target:
        file = self.file
        engines = {name: self._engine(name) for name in file.engines}
        return Target(
            name=file.name,
            description=file.description,
            digest=hashlib.sha256(file.model_dump_json().encode()).hexdigest(),
            launch_us=file.launch_us,
            memories={name: Memory(name, **dict(table)) for name, table in file.memories.items()},
            engines=engines,
            ports=tuple(Port(name, **dict(table)) for name, table in file.ports.items()),
            instructions={name: self._instruction(name, engines) for name in file.instructions},
            operand_limits=OperandLimits(**dict(file.operand_limits)),
            peak_bytes_per_ns=file.peak.bytes_per_ns,
            peak_multiply_adds_per_ns=file.peak.multiply_adds_per_ns,
            syntax=Syntax(**dict(file.print), dtypes=file.dtypes),
        )

    def _formula(self, key: str, text: str, names: Collection[str]) -> Formula:
        with naming(key):
            return Formula(text, names, self.file.constants, key, self.place)

    def _engine(self, name: str) -> Engine:
        table = self.file.engines[name]
        cycles = self._formula(f"engines.{name}.cycles", table.cycles, ("cycles", "stride"))
        return Engine(name, cycles=cycles, **table.model_dump(exclude={"cycles"}))

    def _slots(self, key: str, operands: Mapping[str, str]) -> dict[str, Slot]:
        slots = {}
        for operand, text in operands.items():
            with naming(f"{key}.operands.{operand}"):
                slots[operand] = _slot(text, self.file)
        return slots

    def _instruction(self, name: str, engines: Mapping[str, Engine]) -> Instruction:
        file, table, key = self.file, self.file.instructions[name], f"instructions.{name}"
        with naming(f"{key}.engine"):
            engine = engines[table.engine]
        with naming(f"{key}.options"):
            options = {
                option: {n: Choice(n, **dict(choice)) for n, choice in file.choices[kind].items()}
                for option, kind in table.options.items()
            }
        slots = self._slots(key, table.operands)
        lanes, names = _partition_limits(slots, file), [*slots, *options]
        axes = dict.fromkeys(axis for slot in slots.values() for axis in slot.axes)
        return Instruction(
            name=name,
            engine=engine,
            slots=slots,
            options=options,
            flags=table.flags,
            defaults={slot: number(Fraction(repr(n))) for slot, n in table.defaults.items()},
            limits=table.limits | {a: min(n, table.limits.get(a, n)) for a, n in lanes.items()},
            partition_axes=frozenset(lanes),
            single=frozenset(table.single),
            requires=tuple(self._formula(f"{key}.requires", r, names) for r in table.requires),
            valid=table.valid,
            lines=table.meaning,
            cycles=self._formula(f"{key}.cycles", table.cycles, [*names, *axes]),
            print=table.print,
            align=table.align,
            selectable=table.selectable and table.available,
            available=table.available,
        )


def _slot(text: str, file: TargetFile) -> Slot:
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


def _partition_limits(slots: Mapping[str, Slot], file: TargetFile) -> dict[str, int]:
    limits: dict[str, int] = {}
    for slot in slots.values():
        for memory in slot.memories:
            if memory in file.memories and (partitions := file.memories[memory].partitions):
                limits[slot.axes[0]] = min(partitions, limits.get(slot.axes[0], partitions))
    return limits
