"""The target that is this machine: cpu.toml, filled in with the processor and the compiler."""

from __future__ import annotations

import hashlib
import json
import os
from functools import cache

from tilewright.hardware.cpu.runtime.compiler import Compiler, find_compiler
from tilewright.hardware.cpu.target import CpuFile, CpuTarget
from tilewright.hardware.isa.memory import Memory
from tilewright.hardware.measure.machine import Machine, this_machine
from tilewright.hardware.target_file import installed_file
from tilewright.hardware.units import counted
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import DType

MOST_THREADS = 256  # unless the machine has more; each has its own blocks in the workspace


def host_target(threads: int | None = None, isa: str | None = None) -> CpuTarget:
    """It can be described without a compiler. Compiling then says what is missing."""
    machine = this_machine()
    most = max(MOST_THREADS, machine.threads)
    if threads is not None and (type(threads) is not int or not 1 <= threads <= most):
        cause = f"threads must be a whole number from 1 to {most}, not {threads!r}"
        remedy = f"Leave it out to use all {machine.threads} that this process may use."
        raise InputError("bad_threads", cause, remedy)
    try:
        compiler = find_compiler()
    except InputError:
        compiler = None
    isa = _isa(machine, isa or os.environ.get("TILEWRIGHT_ISA"))
    serial = compiler and not compiler.openmp
    dots = (name for name, dot in _tables().dots.items() if dot.needs.get(isa) in machine.features)
    return target_of(machine, compiler, isa, 1 if serial else threads or machine.threads, (*dots,))


def runnable_isas(machine: Machine) -> list[str]:
    """The best first."""
    isas = _tables().isas
    return [name for name, isa in isas.items() if machine.features.issuperset(isa.features)]


def _isa(machine: Machine, wanted: str | None) -> str:
    isas, runnable = _tables().isas, runnable_isas(machine)
    if not wanted or wanted in runnable:
        return wanted or runnable[0]
    cause = f"unknown instruction set {wanted!r}"
    if wanted in isas:
        lacking = ", ".join(f for f in isas[wanted].features if f not in machine.features)
        cause = f"this processor cannot run {wanted}: it lacks {lacking}"
    remedy = f"Unset TILEWRIGHT_ISA, or set it to {' or '.join(runnable)}."
    raise InputError("bad_isa", cause, remedy)


@cache
def _tables() -> CpuFile:
    return CpuFile.model_validate(installed_file("cpu").tables)


@cache
def target_of(
    machine: Machine, compiler: Compiler | None, isa: str, threads: int, dots: tuple[str, ...] = ()
) -> CpuTarget:
    file, identity = _tables(), compiler.identity if compiler else None
    table, peak = file.isas[isa], file.peak
    rate = threads * table.lanes * peak.ghz * peak.multiply_adds_per_cycle
    facts = [file.model_dump_json(), machine.model, machine.caches, isa, threads, identity, dots]
    own = {name: file.dots[name] for name in dots}
    faster = {dtype: rate * dot.group for dot in own.values() for dtype in dot.dtypes}
    return CpuTarget(
        backend="cpu",
        name=file.name,
        description=f"{file.description}. {machine.model}, {isa}, {_toolchain(compiler, threads)}",
        digest=hashlib.sha256(json.dumps(facts).encode()).hexdigest(),
        timing="measured",
        launch_us=file.launch_us,
        memories={
            "main": Memory("main", ""),
            "cache": Memory("cache", "", table.lanes, machine.caches[1]),
        },
        dtypes=file.dtypes,
        peak_bytes_per_ns=threads * peak.bytes_per_ns,
        peak_multiply_adds_per_ns={DType.F32: rate, **faster},
        threads=threads,
        model=machine.model,
        isa=isa,
        lanes=table.lanes,
        registers=table.registers_on.get(machine.architecture, table.registers),
        flags=(*table.flags, *(dot.flag for dot in own.values())),
        caches=machine.caches,
        functions=file.functions,
        dots=own,
    )


def _toolchain(compiler: Compiler | None, threads: int) -> str:
    lack = " (the compiler lacks OpenMP)" if compiler and not compiler.openmp else ""
    identity = compiler.identity if compiler else "no working C compiler"
    return f"{counted(threads, 'thread')}{lack}, {identity}"


def needed_features(target: CpuTarget) -> list[str]:
    """Of a processor that runs its kernels."""
    dots = (dot.needs[target.isa] for dot in target.dots.values())
    return [*_tables().isas[target.isa].features, *dots]
