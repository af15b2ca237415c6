"""How a stage runs on a GPU, and how those choices are stored and made again."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from tilewright.hardware.gpu.launches import LEAST_DOT
from tilewright.hardware.units import counted
from tilewright.program.ir.sizes import highest
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.matching import outlines_of
from tilewright.synthesis.schedulers.trace import ScheduleTrace


@dataclass(frozen=True)
class GpuSchedule:
    """`blocks` has the width of each axis, which is a power of two."""

    stage: Stage = field(compare=False)
    blocks: tuple[tuple[str, int], ...]
    order: tuple[str, ...]  # of the axes of its results, among programs: the last runs fastest
    warps: int = 4
    stages: int = 1
    group: int = 1  # blocks of the last axis but one that run before the last axis moves on
    serial: tuple[str, ...] = ()  # axes of its results that each program loops over
    split: str = ""  # a reduced axis whose `parts` have programs of their own
    parts: int = 1
    packs: bool = False  # whether factors that load badly are first copied into a better layout
    bulk: bool = False
    programs: int = 0  # that share its blocks, if each block is not a program of its own

    @cached_property
    def widths(self) -> dict[str, int]:
        return dict(self.blocks)

    def resized(self, widths: Mapping[str, int]) -> GpuSchedule:
        return replace(self, blocks=tuple((axis, widths.get(axis, n)) for axis, n in self.blocks))

    @property
    def words(self) -> list[str]:
        """Its choices besides blocks and order."""
        words = [counted(self.warps, "warp"), counted(self.stages, "stage")]
        words += [f"groups of {self.group}"] * (self.group > 1)
        words += [f"a loop over {axis}" for axis in self.serial]
        words += [f"{self.split} in {self.parts} parts"] * (self.parts > 1)
        words += [f"{self.programs} persistent programs"] * bool(self.programs)
        return words + ["packed"] * self.packs + ["bulk copies"] * self.bulk


def covering(length: int) -> int:
    """The least width that holds so many, whatever the run-time sizes."""
    return 1 << (highest(length) - 1).bit_length()


def trace_of(schedule: GpuSchedule) -> ScheduleTrace:
    stage, s = schedule.stage, schedule
    choices = s.warps, s.stages, s.group, s.serial, s.split, s.parts, s.packs, s.bulk, s.programs
    return ScheduleTrace(
        outlines=outlines_of(stage),
        choices=((json.dumps(choices),),),
        narrow=False,
        blocks=schedule.widths,
        whole=tuple(axis for axis, width in schedule.blocks if width >= stage.longest[axis]),
        order=schedule.order,
        online=True,
    )


def replayed(trace: ScheduleTrace, stage: Stage, blocks: Mapping[str, int]) -> GpuSchedule:
    """An axis that is not in `blocks` is one block, or two if it was several, so that the float
    gate meets the same kind of loop."""
    warps, stages, group, serial, *rest = json.loads(trace.choices[0][0])

    def width(axis: str, length: int) -> int:
        if axis in trace.whole:
            return blocks.get(axis) or max(covering(length), min(trace.blocks[axis], LEAST_DOT))
        return blocks.get(axis) or max(covering(length) // 2, 1)

    widths = tuple((axis, width(axis, length)) for axis, length in stage.axes)
    return GpuSchedule(stage, widths, trace.order, warps, stages, group, (*serial,), *rest)
