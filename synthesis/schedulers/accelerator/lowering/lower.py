"""Lowers a stage to calls of the chip's instructions."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilewright.hardware.ir.kernel import Buffer, calls
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Term, is_literal
from tilewright.synthesis.fusion.axes import Store
from tilewright.synthesis.fusion.spans import Span
from tilewright.synthesis.schedulers.accelerator.isel.covers import Cover
from tilewright.synthesis.schedulers.accelerator.lowering.blocks import Placed
from tilewright.synthesis.schedulers.accelerator.lowering.fission import distributed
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
    if schedule.run == 1 or not scope.loops:
        return Lowered(tuple(top.body), lowering.origins)
    (counter,) = scope.loops
    body, sources = distributed(tuple(top.body), counter, schedule.run, lowering.target, namer)
    origins = {call: lowering.origins[sources.get(call, call)] for call in calls(body)}
    return Lowered(body, origins)


def _store_together(lowering: Lowering, stores: Sequence[Store], scope: Scope) -> None:
    """Interleaved stores meet on the chip, and leave as one. Each is one step further along the
    last axis than the one before."""
    covers = [lowering.selection[store] for store in stores]
    (first, *_), cover = stores, covers[0]
    values = [value for one in covers for value in one.needs]
    if len(stores) == 1 or len(cover.groups) != 1 or len({value[1:] for value in values}) != 1:
        for store, one in zip(stores, covers, strict=True):
            lowering.issue(store, one, scope, {}, _filled(lowering, store, one, scope))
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


def _filled(lowering: Lowering, store: Store, cover: Cover, scope: Scope) -> dict[Term, Placed]:
    """A constant is stored from a whole block, or each element would be a run of the DMA."""
    axes = tuple(itertools.chain(*cover.groups.values()))
    if not (is_literal(store.term) and axes and cover.needs):
        return {}
    block = lowering.new(cover.needs[0], scope, axes)
    lowering.assign(block, store.term, scope, {})
    return {store.term: block}
