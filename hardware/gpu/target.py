"""A GPU as a target, and the keys of its file."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from tilewright.hardware.isa.memory import Memory
from tilewright.hardware.target import Target
from tilewright.hardware.target_file import Table
from tilewright.program.ir.dtypes import DType

GLOBAL, REGISTERS = "global", "registers"
WARP, MOST_WARPS = 32, 32  # threads, and warps of one program
REGISTER_FILE = 65536  # registers of one multiprocessor
HOPPER = 90  # the capability from which there are bulk copies, and products by groups of warps
GROUP_WARPS, GROUP_ROWS = 4, 64  # that do one such product together
_LANES = 128  # of one multiprocessor

# As Triton spells them.
DTYPES = {
    DType.F32: "float32",
    DType.BF16: "bfloat16",
    DType.F16: "float16",
    DType.F8E4M3FN: "float8e4nv",
    DType.F8E5M2: "float8e5",
    DType.I64: "int64",
    DType.I32: "int32",
    DType.I8: "int8",
    DType.U8: "uint8",
    DType.BOOL: "int1",
}


class Card(Table):
    capability: int = Field(ge=80)
    multiprocessors: PositiveInt
    ghz: PositiveFloat
    bytes_per_ns: PositiveFloat
    l2_bytes: PositiveInt
    shared_bytes: PositiveInt


class Rates(Table):
    f32: PositiveFloat
    half: PositiveFloat


class Fitted(Table):
    """Shares are of a documented peak. What has no other unit is in cycles."""

    gap_us: NonNegativeFloat  # of a launch, beyond `launch_us`
    dram_share: PositiveFloat
    l2_bytes_per_cycle: PositiveFloat  # for each multiprocessor, when all read at once
    feed_bytes_per_cycle: PositiveFloat  # into one multiprocessor
    tensor_share: PositiveFloat
    small_tensor_share: PositiveFloat  # for products that are too small for a group of warps
    f32_share: PositiveFloat
    operand_bytes_per_cycle: PositiveFloat  # from shared memory to the tensor cores
    arithmetic: PositiveFloat  # of an instruction on all lanes
    access: PositiveFloat  # of a warp's load or store
    line: PositiveFloat  # for each line of the cache that it touches
    overlap: PositiveFloat  # the share of other work that products do not hide
    few_warps: NonNegativeFloat  # resident warps with which instructions issue at half the rate
    start: NonNegativeFloat
    wait: NonNegativeFloat  # for a load
    fill: NonNegativeFloat  # of a loop's pipeline
    barrier: NonNegativeFloat
    step: NonNegativeFloat  # of a loop
    dispatch: NonNegativeFloat  # of a program


class GpuFile(Table):
    version: Literal[1]
    name: str
    description: str = ""
    measured: bool = False
    launch_us: NonNegativeFloat
    card: Card
    rates: dict[int, Rates]
    fitted: Fitted


@dataclass(frozen=True, eq=False, kw_only=True)
class GpuTarget(Target):
    file: GpuFile
    model: str | None  # of this machine's GPU, if kernels are timed on it

    @property
    def card(self) -> Card:
        return self.file.card

    @cached_property
    def rates(self) -> Rates:
        return _rates(self.file)


def _rates(file: GpuFile) -> Rates:
    if not (reached := [least for least in file.rates if least <= file.card.capability]):
        raise ValueError(f"rates: there are none for capability {file.card.capability}")
    return file.rates[max(reached)]


def target_of(file: GpuFile, model: str | None = None) -> GpuTarget:
    card, rates = file.card, _rates(file)
    cycles, lanes = card.multiprocessors * card.ghz, card.multiprocessors * _LANES
    return GpuTarget(
        backend="gpu",
        name=file.name,
        description=file.description,
        digest=hashlib.sha256(f"{model} {file.model_dump_json()}".encode()).hexdigest(),
        timing="measured" if file.measured else "estimated",
        launch_us=file.launch_us,
        memories={
            GLOBAL: Memory(GLOBAL, ""),
            REGISTERS: Memory(REGISTERS, "", lanes, 4 * REGISTER_FILE // _LANES),
        },
        dtypes=DTYPES,
        peak_bytes_per_ns=card.bytes_per_ns,
        peak_multiply_adds_per_ns={
            DType.F32: rates.f32 * cycles,
            DType.BF16: rates.half * cycles,
            DType.F16: rates.half * cycles,
        },
        file=file,
        model=model,
    )
