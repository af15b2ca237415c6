"""The target that is this machine."""

from __future__ import annotations

import tomllib
from functools import cache

from tilewright.hardware.target import (
    Memory,
    OperandLimits,
    Processor,
    Syntax,
    Target,
    VectorFunction,
)
from tilewright.hardware.target_tables import INSTALLED
from tilewright.program.dtypes import DType


@cache
def host_target(threads: int | None = None, isa: str | None = None) -> Target:
    file = tomllib.loads((INSTALLED / "cpu.toml").read_text())
    isa, threads = isa or "avx2", threads or 2
    vectors, peak = file["isas"][isa], file["peak"]
    functions = {name: VectorFunction(**entry) for name, entry in file["functions"].items()}
    lanes, caches = vectors["lanes"], (32 << 10, 512 << 10, 32 << 20)
    processor = Processor(
        "", isa, lanes, vectors["registers"], tuple(vectors["flags"]), threads, caches, functions
    )
    rate = threads * lanes * peak["ghz"] * peak["multiply_adds_per_cycle"]
    return Target(
        name=file["name"],
        description=file["description"],
        digest=f"{isa} {threads}",
        launch_us=file["launch_us"],
        memories={"main": Memory("main", ""), "cache": Memory("cache", "", lanes, caches[1])},
        engines={},
        ports=(),
        instructions={},
        operand_limits=OperandLimits(0, 0, 0),
        peak_bytes_per_ns=threads * peak["bytes_per_ns"],
        peak_multiply_adds_per_ns={DType.F32: rate},
        syntax=Syntax((), (), "", "", {DType(k): v for k, v in file["dtypes"].items()}),
        processor=processor,
    )
