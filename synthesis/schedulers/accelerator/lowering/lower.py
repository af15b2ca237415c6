"""Lowers a stage to calls of the chip's instructions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilewright.hardware.ir.kernel import Buffer
from tilewright.program.ir.index import Index
from tilewright.synthesis.fusion.axes import Store
from tilewright.synthesis.fusion.spans import Span
from tilewright.synthesis.schedulers.accelerator.lowering.reductions import accumulate
from tilewright.synthesis.schedulers.accelerator.lowering.state import Lowering
from tilewright.synthesis.schedulers.accelerator.schedule import Schedule
from tilewright.synthesis.schedulers.candidates import Lowered
from tilewright.synthesis.schedulers.loop_nest import Namer, Scope, loops

_MEMBER = "member"  # the axis that counts the stores


def lower(schedule: Schedule, buffers: Mapping[str, Buffer], namer: Namer) -> Lowered:
    """`buffers` has the buffer in main memory for each of the stage's tensors."""
    lowering = Lowering(schedule, buffers, namer, accumulate)
    top = Scope(lowering.whole)
    with lowering.block_loops(top, schedule.order) as scope:
        for stores in schedule.stage.interleaved:
            _store_together(lowering, stores, scope)
    return Lowered(tuple(top.body), lowering.origins)


def _store_together(lowering: Lowering, stores: Sequence[Store], scope: Scope) -> None:
    """Interleaved stores meet on the chip, and leave as one. Each is one step further along the
    last axis than the one before."""
    covers = [lowering.selection[store] for store in stores]
    (first, *_), cover = stores, covers[0]
    values = [value for one in covers for value in one.needs]
    if len(stores) == 1 or len(cover.groups) != 1 or len({value[1:] for value in values}) != 1:
        for store, one in zip(stores, covers, strict=True):
            lowering.issue(store, one, scope, {}, {})
        return
    ((own, axes),), members = cover.groups.items(), {_MEMBER: Span.whole(len(stores))}
    order = (*lowering.covers.in_order(lowering.covers.stage.loops), _MEMBER)
    joined = lowering.new(values[0], Scope({**scope.spans, **members}), order)
    for number, value in enumerate(values):
        lowering.compute_into(replace(joined, halo=((_MEMBER, Index.of(number)),)), value, scope)
    whole = first._replace(at=(*first.at[:-1], first.at[-1] + Index.of(_MEMBER)))
    with loops(scope, {}, members, lowering.namer) as inner:
        wider = replace(cover, groups={own: (*axes, _MEMBER)})
        lowering.issue(whole, wider, inner, {}, {first.term: joined})
