"""Writes the choices of a schedule down, and makes them again at other sizes."""

from __future__ import annotations

import json
from collections.abc import Mapping

from tilewright.hardware.cpu.target import CpuTarget
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.cpu.schedule import CpuSchedule, Microkernel
from tilewright.synthesis.schedulers.matching import outlines_of
from tilewright.synthesis.schedulers.trace import ScheduleTrace


def trace_of(schedule: CpuSchedule) -> ScheduleTrace:
    stage, hints = schedule.stage, (schedule.parallel, schedule.streams, schedule.prefetches)
    return ScheduleTrace(
        outlines=outlines_of(stage),
        choices=((json.dumps(hints), *map(json.dumps, schedule.microkernels)),),
        narrow=not schedule.keeps,
        blocks=dict(schedule.blocks),
        whole=tuple(axis for axis in schedule.order if axis not in schedule.looped),
        order=schedule.order,
        online=False,
    )


def replayed(
    trace: ScheduleTrace, stage: Stage, target: CpuTarget, blocks: Mapping[str, int]
) -> CpuSchedule:
    """An axis that is not in `blocks` is one block."""
    (parallel, streams, prefetches), *written = map(json.loads, trace.choices[0])
    own = tuple(Microkernel(lanes, (*map(tuple, tile),), *rest) for lanes, tile, *rest in written)
    sizes = {axis: min(blocks.get(axis, n), n) for axis, n in stage.axes if axis in stage.loops}
    keeps = not trace.narrow
    return CpuSchedule(stage, target, own, sizes, trace.order, parallel, keeps, streams, prefetches)
