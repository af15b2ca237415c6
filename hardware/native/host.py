"""The target that is this machine: cpu.toml, filled in with the processor and the compiler."""

from __future__ import annotations

import hashlib
import json
import os
from functools import cache

from tilewright.hardware.native.compiler import Compiler, find_compiler
from tilewright.hardware.native.machine import Machine, this_machine
from tilewright.hardware.target import (
    Memory,
    OperandLimits,
    Processor,
    Syntax,
    Target,
    VectorFunction,
)
from tilewright.hardware.target_tables import HostFile, read_host_tables
from tilewright.program.dtypes import DType
from tilewright.program.errors import InputError

MOST_THREADS = 256  # unless the machine has more; each has its own blocks in the workspace


def host_target(threads: int | None = None, isa: str | None = None) -> Target:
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
    return target_of(machine, compiler, isa, 1 if serial else threads or machine.threads)


def runnable_isas(machine: Machine) -> list[str]:
    """The best first."""
    isas = read_host_tables().isas
    return [name for name, isa in isas.items() if machine.features.issuperset(isa.features)]


def _isa(machine: Machine, wanted: str | None) -> str:
    isas, runnable = read_host_tables().isas, runnable_isas(machine)
    if not wanted or wanted in runnable:
        return wanted or runnable[0]
    cause = f"unknown instruction set {wanted!r}"
    if wanted in isas:
        lacking = ", ".join(f for f in isas[wanted].features if f not in machine.features)
        cause = f"this processor cannot run {wanted}: it lacks {lacking}"
    remedy = f"Unset TILEWRIGHT_ISA, or set it to {' or '.join(runnable)}."
    raise InputError("bad_isa", cause, remedy)


@cache
def target_of(machine: Machine, compiler: Compiler | None, isa: str, threads: int) -> Target:
    file = read_host_tables()
    processor, peak = _processor(file, machine, isa, threads), file.peak
    rate = threads * processor.lanes * peak.ghz * peak.multiply_adds_per_cycle
    identity = compiler.identity if compiler else None
    facts = [file.model_dump_json(), machine.model, machine.caches, isa, threads, identity]
    return Target(
        name=file.name,
        description=f"{file.description}. {_summary(processor, compiler)}",
        digest=hashlib.sha256(json.dumps(facts).encode()).hexdigest(),
        launch_us=file.launch_us,
        memories={
            "main": Memory("main", ""),
            "cache": Memory("cache", "", processor.lanes, machine.caches[1]),
        },
        engines={},
        ports=(),
        instructions={},
        operand_limits=OperandLimits(0, 0, 0),
        peak_bytes_per_ns=threads * peak.bytes_per_ns,
        peak_multiply_adds_per_ns={DType.F32: rate},
        syntax=Syntax((), (), "", "", file.dtypes),
        processor=processor,
    )


def _processor(file: HostFile, machine: Machine, isa: str, threads: int) -> Processor:
    table = file.isas[isa]
    return Processor(
        model=machine.model,
        isa=isa,
        lanes=table.lanes,
        registers=table.registers_on.get(machine.architecture, table.registers),
        flags=table.flags,
        threads=threads,
        caches=machine.caches,
        functions={name: VectorFunction(**dict(entry)) for name, entry in file.functions.items()},
    )


def _summary(processor: Processor, compiler: Compiler | None) -> str:
    threads = f"{processor.threads} thread{'s' * (processor.threads > 1)}"
    if compiler and not compiler.openmp:
        threads += " (the compiler lacks OpenMP)"
    identity = compiler.identity if compiler else "no working C compiler"
    return f"{processor.model}, {processor.isa}, {threads}, {identity}"
