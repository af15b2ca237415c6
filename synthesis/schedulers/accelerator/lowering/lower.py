"""Lowers a stage to calls of the chip's instructions."""

from __future__ import annotations

from collections.abc import Mapping

from tilewright.hardware.ir.kernel import Buffer
from tilewright.synthesis.schedulers.accelerator.lowering.interleaving import store_together
from tilewright.synthesis.schedulers.accelerator.lowering.reductions import accumulate
from tilewright.synthesis.schedulers.accelerator.lowering.scans import scan_on
from tilewright.synthesis.schedulers.accelerator.lowering.state import Lowering
from tilewright.synthesis.schedulers.accelerator.schedule import Schedule
from tilewright.synthesis.schedulers.candidates import Lowered
from tilewright.synthesis.schedulers.loop_nest import Namer, Scope


class _Lowering(Lowering):
    accumulate, scan_on = accumulate, scan_on


def lower(schedule: Schedule, buffers: Mapping[str, Buffer], namer: Namer) -> Lowered:
    """`buffers` has the buffer in main memory for each of the stage's tensors."""
    lowering = _Lowering(schedule, buffers, namer)
    top = Scope(lowering.whole)
    with lowering.block_loops(top, schedule.order) as scope:
        for stores in schedule.stage.interleaved:
            store_together(lowering, stores, scope)
    return Lowered(tuple(top.body), lowering.origins)
