"""Reads a target from its TOML file."""

from __future__ import annotations

import hashlib
import re
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError

from tilewright.hardware.formula import Formula
from tilewright.hardware.meaning import Choice, Ranges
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
from tilewright.program.dtypes import DType
from tilewright.program.errors import InputError, Place
from tilewright.program.terms import number

_INSTALLED = Path(__file__).parent / "targets"
_SLOT = re.compile(r"([\w|]+)\[([\w, ]*)\](?:: *([\w|]+))?")
_REMEDY = "Correct the target file; docs/targets.md describes its keys."


class _Table(BaseModel, extra="forbid"):
    pass


class _Memory(_Table):
    print: str
    partitions: PositiveInt = 0
    bytes: PositiveInt = 0
    bank: PositiveInt = 0


class _Engine(_Table):
    ghz: PositiveFloat
    cycles: str = "cycles"
    issue: NonNegativeFloat = 0
    delay: NonNegativeFloat = 0
    latency: NonNegativeFloat = 0
    interleaves: bool = False


class _Port(_Table):
    memory: str
    engines: tuple[str, ...]


class _Choice(_Table):
    meaning: str
    print: str
    valid: Ranges = ()


class _Instruction(_Table):
    engine: str
    operands: dict[str, str]
    meaning: tuple[str, ...]
    cycles: str
    print: str
    options: dict[str, str] = {}
    flags: tuple[str, ...] = ()
    defaults: dict[str, float] = {}
    limits: dict[str, PositiveInt] = {}
    single: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    valid: dict[str, Ranges] = {}


class _OperandLimits(_Table):
    axes: PositiveInt
    elements: PositiveInt
    stride: PositiveInt


class _Peak(_Table):
    bytes_per_ns: PositiveFloat
    multiply_adds_per_ns: dict[DType, PositiveFloat]


class _Print(_Table):
    imports: tuple[str, ...]
    modules: tuple[str, ...]
    decorator: str
    allocate: str


class _File(_Table):
    version: Literal[1]
    name: str
    description: str
    launch_us: NonNegativeFloat
    operand_limits: _OperandLimits
    peak: _Peak
    print: _Print
    dtypes: dict[DType, str]
    memories: dict[str, _Memory]
    engines: dict[str, _Engine]
    ports: dict[str, _Port] = {}
    choices: dict[str, dict[str, _Choice]] = {}
    instructions: dict[str, _Instruction]


def installed_targets() -> list[str]:
    return sorted(path.stem for path in _INSTALLED.glob("*.toml"))


def load_target(name_or_path: str) -> Target:
    if name_or_path in installed_targets():
        return _installed(name_or_path)
    if name_or_path.endswith(".toml"):
        return _load(Path(name_or_path))
    remedy = f"Use {', '.join(installed_targets())}, or the path of a .toml target file."
    raise InputError("unknown_target", f"unknown target {name_or_path!r}", remedy)


@cache
def _installed(name: str) -> Target:
    return _load(_INSTALLED / f"{name}.toml")


def _load(path: Path) -> Target:
    place = Place(str(path))
    try:
        text = path.read_text(encoding="utf-8-sig")
        return _target(_File.model_validate(tomllib.loads(text)))
    except OSError as error:
        cause = f"cannot read the target file: {error.strerror}"
        raise InputError("unknown_target", cause, "Check the path.", place) from None
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        raise InputError("bad_target", cause, _REMEDY, place) from None
    except ValueError as error:
        raise InputError("bad_target", str(error), _REMEDY, place) from None


@contextmanager
def _key(key: str) -> Iterator[None]:
    """Name the key in any error that reading its value raises."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{key}: {error} is not defined") from None
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _target(file: _File) -> Target:
    memories = {name: Memory(name, **dict(table)) for name, table in file.memories.items()}
    on_chip = [memory.on_chip for memory in memories.values()]
    if on_chip.count(False) != 1 or not any(on_chip):
        raise ValueError("memories: give one without partitions, and at least one with them")
    engines = {name: _engine(name, table) for name, table in file.engines.items()}
    return Target(
        name=file.name,
        description=file.description,
        digest=hashlib.sha256(file.model_dump_json().encode()).hexdigest(),
        launch_us=file.launch_us,
        memories=memories,
        engines=engines,
        ports=tuple(Port(name, **dict(table)) for name, table in file.ports.items()),
        instructions={name: _instruction(name, file, engines) for name in file.instructions},
        operand_limits=OperandLimits(**dict(file.operand_limits)),
        peak_bytes_per_ns=file.peak.bytes_per_ns,
        peak_multiply_adds_per_ns=file.peak.multiply_adds_per_ns,
        syntax=Syntax(**dict(file.print), dtypes=file.dtypes),
    )


def _engine(name: str, table: _Engine) -> Engine:
    with _key(f"engines.{name}.cycles"):
        cycles = Formula(table.cycles, ("cycles", "stride"))
    return Engine(name, cycles=cycles, **table.model_dump(exclude={"cycles"}))


def _slot(text: str, file: _File) -> Slot:
    found = _SLOT.fullmatch(text.strip())
    if not found:
        raise ValueError(f"{text!r} is not of the form 'memory[axes]' or 'memory[axes]: dtype'")
    memories = tuple(found[1].split("|"))
    if unknown := set(memories) - {*file.memories, CONSTANT, INDEX}:
        raise KeyError(min(unknown))
    dtypes = tuple(map(DType, found[3].split("|"))) if found[3] else ()
    return Slot(memories, tuple(re.findall(r"\w+", found[2])), dtypes)


def _partition_limits(slots: dict[str, Slot], file: _File) -> dict[str, int]:
    limits: dict[str, int] = {}
    for slot in slots.values():
        for memory in slot.memories:
            if memory in file.memories and (partitions := file.memories[memory].partitions):
                if not slot.axes:
                    raise ValueError("an operand on the chip needs a partition axis")
                limits[slot.axes[0]] = min(partitions, limits.get(slot.axes[0], partitions))
    return limits


def _instruction(name: str, file: _File, engines: dict[str, Engine]) -> Instruction:
    table, key = file.instructions[name], f"instructions.{name}"
    with _key(f"{key}.engine"):
        engine = engines[table.engine]
    with _key(f"{key}.operands"):
        slots = {operand: _slot(text, file) for operand, text in table.operands.items()}
        partitions = _partition_limits(slots, file)
    with _key(f"{key}.options"):
        options = {
            option: {n: Choice(n, **dict(choice)) for n, choice in file.choices[choices].items()}
            for option, choices in table.options.items()
        }
    axes = [axis for slot in slots.values() for axis in slot.axes]
    with _key(f"{key}.requires"):
        requires = tuple(Formula(text, [*slots, *options]) for text in table.requires)
    with _key(f"{key}.cycles"):
        cycles = Formula(table.cycles, [*slots, *options, *dict.fromkeys(axes)])
    instruction = Instruction(
        name=name,
        engine=engine,
        slots=slots,
        options=options,
        flags=table.flags,
        defaults={slot: number(Fraction(repr(value))) for slot, value in table.defaults.items()},
        limits=table.limits | {a: min(n, table.limits.get(a, n)) for a, n in partitions.items()},
        partition_axes=frozenset(partitions),
        single=frozenset(table.single),
        requires=requires,
        valid=table.valid,
        lines=table.meaning,
        cycles=cycles,
        print=table.print,
    )
    with _key(f"{key}.meaning"):
        if not slots or instruction.result not in instruction.written:
            raise ValueError("it must assign the first operand")
    return instruction
