"""Lowers a stage to calls of the chip's instructions."""

from __future__ import annotations

from collections.abc import Mapping

from tilewright.hardware.kernel import Buffer
from tilewright.synthesis.accumulation import accumulate
from tilewright.synthesis.candidates import Lowered
from tilewright.synthesis.interleaving import store_together
from tilewright.synthesis.lowering import Lowering
from tilewright.synthesis.nest import Namer, Scope
from tilewright.synthesis.scans import scan_on
from tilewright.synthesis.schedule import Schedule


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
