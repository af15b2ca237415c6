"""The keys of a target file, and how one file or instruction builds on another."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, NonNegativeFloat, PositiveFloat, PositiveInt, ValidationError

from tilewright.hardware.meaning import Ranges
from tilewright.program.dtypes import DType

INSTALLED = Path(__file__).parent / "targets"
HOST = "cpu"  # the one target that is measured; its file has keys of its own
_FAULTS_SHOWN = 3  # a misspelt key is two: one is missing, and one unknown
_Toml = dict[str, Any]


class _Table(BaseModel, extra="forbid", allow_inf_nan=False):
    pass


class MemoryTable(_Table):
    print: str
    partitions: PositiveInt = 0
    bytes: PositiveInt = 0
    bank: PositiveInt = 0
    align: PositiveInt = 1


class EngineTable(_Table):
    ghz: PositiveFloat
    cycles: str = "cycles"
    issue: NonNegativeFloat = 0
    delay: NonNegativeFloat = 0
    latency: NonNegativeFloat = 0
    interleaves: bool = False


class PortTable(_Table):
    memory: str
    engines: tuple[str, ...]
    per_bank: bool = False


class ChoiceTable(_Table):
    meaning: str
    print: str
    valid: Ranges = ()


class InstructionTable(_Table):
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
    align: dict[str, PositiveInt] = {}
    selectable: bool = True
    available: bool = True


class OperandLimitsTable(_Table):
    axes: PositiveInt
    elements: PositiveInt
    stride: PositiveInt


class PeakTable(_Table):
    bytes_per_ns: PositiveFloat
    multiply_adds_per_ns: dict[DType, PositiveFloat]


class PrintTable(_Table):
    imports: tuple[str, ...]
    modules: tuple[str, ...]
    decorator: str
    allocate: str


class TargetFile(_Table):
    version: Literal[1]
    name: str
    description: str
    launch_us: NonNegativeFloat
    constants: dict[str, float] = {}
    operand_limits: OperandLimitsTable
    peak: PeakTable
    print: PrintTable
    dtypes: dict[DType, str]
    memories: dict[str, MemoryTable]
    engines: dict[str, EngineTable]
    ports: dict[str, PortTable] = {}
    choices: dict[str, dict[str, ChoiceTable]] = {}
    instructions: dict[str, InstructionTable]


class CorePeakTable(_Table):
    ghz: PositiveFloat
    multiply_adds_per_cycle: PositiveFloat
    bytes_per_ns: PositiveFloat


class IsaTable(_Table):
    features: tuple[str, ...]
    flags: tuple[str, ...]
    lanes: Literal[4, 8, 16]
    registers: PositiveInt
    registers_on: dict[str, PositiveInt] = {}


class FunctionTable(_Table):
    print: str
    cycles: NonNegativeFloat
    ulps: NonNegativeFloat = 0


class HostFile(_Table):
    version: Literal[1]
    name: str
    description: str
    timing: Literal["measured"]
    launch_us: NonNegativeFloat
    peak: CorePeakTable
    dtypes: dict[DType, str]
    isas: dict[str, IsaTable]
    functions: dict[str, FunctionTable]


def installed_targets() -> list[str]:
    """The simulated ones, then this machine."""
    return [*simulated_targets(), HOST]


def simulated_targets() -> list[str]:
    return sorted(path.stem for path in INSTALLED.glob("*.toml") if path.stem != HOST)


@cache
def read_host_tables() -> HostFile:
    return HostFile.model_validate(tomllib.loads((INSTALLED / f"{HOST}.toml").read_text("utf-8")))


@contextmanager
def naming(key: str) -> Iterator[None]:
    """Name the key in any error that reading its value raises."""
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{key}: {error} is not defined") from None
    except (ValueError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"{key}: {error}") from None


def read_tables(path: Path) -> TargetFile:
    """With `extends`, `remove` and `like` carried out. A fault is a ValueError with its key."""
    tables = _extended(path, ())
    if isinstance(instructions := tables.get("instructions"), dict):
        tables["instructions"] = _spelt_out(instructions)
    try:
        return TargetFile.model_validate(tables)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
        raise ValueError("; ".join(list(faults)[:_FAULTS_SHOWN])) from None


def _extended(path: Path, children: tuple[Path, ...]) -> _Toml:
    if path.resolve() in children:
        raise ValueError(f"{path.name} extends itself")
    own = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if own.get("timing") == "measured":
        cause = f"{HOST} is measured on this machine, so a file can neither extend nor copy it"
        raise ValueError(f"{cause}; give the target by its name, {HOST}")
    base: _Toml = {}
    if "extends" in own:
        with naming("extends"):
            base = _extended(_parent(own.pop("extends"), path), (*children, path.resolve()))
        for key in ("version", "name", "description"):  # each file states its own
            base.pop(key, None)
    with naming("remove"):
        _remove(base, own.pop("remove", []))
    return _merged(base, own)


def _parent(name: object, child: Path) -> Path:
    if name in installed_targets():
        return INSTALLED / f"{name}.toml"
    if isinstance(name, str) and (child.parent / name).is_file():
        return child.parent / name
    raise ValueError(f"{name!r} is no file, and none of {', '.join(simulated_targets())}")


def _remove(tables: _Toml, keys: object) -> None:
    if not isinstance(keys, list):
        raise ValueError('give a list of keys, such as ["ports.sbuf"]')
    for key in keys:
        *outer, last = str(key).split(".")
        table: Any = tables
        for name in outer:
            table = table.get(name) if isinstance(table, dict) else None
        if not isinstance(table, dict) or table.pop(last, None) is None:
            raise ValueError(f"'{key}' is not inherited")


def _merged(base: _Toml, own: _Toml) -> _Toml:
    """Tables are merged key by key. Any other value replaces the inherited one. A chip has each
    instruction that its own file describes, unless that says otherwise."""
    merged = {key: value for key, value in base.items() if (key, value) != ("available", False)}
    for key, value in own.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if both else value
    return merged


def _spelt_out(instructions: _Toml) -> _Toml:
    done: _Toml = {}
    for name, table in instructions.items():
        done[name] = table
        if isinstance(table, dict) and "like" in table:
            model = str(table.pop("like"))
            if model == name or not isinstance(done.get(model), dict):
                raise ValueError(f"instructions.{name}.like: '{model}' is not defined above it")
            done[name] = _merged(done[model], table)
    return done
