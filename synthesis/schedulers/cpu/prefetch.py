"""Tells compute statements what to fetch ahead, and which results to write past the caches."""

from __future__ import annotations

from dataclasses import replace

from tilewright.hardware.cpu.cost_model import arithmetic_cycles
from tilewright.hardware.ir.kernel import Access, Body, Compute, Loop, Statement
from tilewright.program.ir.index import Index
from tilewright.synthesis.schedulers.cpu.schedule import CpuSchedule
from tilewright.synthesis.schedulers.loops.blocks import CACHE

_ROWS_AHEAD, _COLUMNS_AHEAD = 12, 128
_SHORT_RUN, _LONG_STRIDE = 256, 256  # elements; the processor itself foresees other patterns


def hinted(body: Body, schedule: CpuSchedule, counter: str | None = None) -> Body:
    """`counter` is that of the loop whose body this is."""
    own = [statement for statement in body if isinstance(statement, Compute)]
    busiest = max(own, key=lambda s: arithmetic_cycles(s.value, schedule.target), default=None)

    def visit(statement: Statement) -> Statement:
        if isinstance(statement, Loop):
            return replace(statement, body=hinted(statement.body, schedule, statement.counter))
        if not isinstance(statement, Compute):
            return statement
        ahead = _later_rows(statement)
        if schedule.prefetches:
            ahead += _later_columns(statement)
        if schedule.prefetches and counter and statement is busiest:
            ahead += _next_block(statement, own, counter)
        streams = schedule.streams and statement.result.buffer.memory != CACHE
        hints = replace(statement.hints, streams=streams, ahead=tuple(dict.fromkeys(ahead)))
        return replace(statement, hints=hints)

    return tuple(map(visit, body))


def _moved(access: Access, variable: str, by: int) -> Access:
    later = {variable: Index.of(variable) + by}
    return Access(access.buffer, tuple(digit.substitute(later) for digit in access.index))


def _in_main_memory(compute: Compute) -> list[Access]:
    starts = {lookup.start for lookup in compute.lookups}
    plain = (access for read, access in compute.reads.items() if read not in starts)
    return [one for one in plain if one.buffer.memory != CACHE and not one.buffer.dtype.is_packed]


def _later_rows(compute: Compute) -> list[Access]:
    """For a copy that takes a short run from each of many rows."""
    if compute.reductions or not compute.hints.lanes or compute.result.buffer.memory != CACHE:
        return []
    found = []
    for access in _in_main_memory(compute):
        strides = {name: abs(access.address.factor(name)) for name in compute.extents}
        rows = [name for name, stride in strides.items() if stride >= _LONG_STRIDE]
        run = compute.result.buffer.shape[-1]
        if rows and strides[compute.hints.lanes] == 1 and run <= _SHORT_RUN:
            found.append(_moved(access, rows[-1], _ROWS_AHEAD))
    return found


def _later_columns(compute: Compute) -> list[Access]:
    """For a reduction that takes a short run from each of many rows: the next tiles' runs."""
    lanes = compute.hints.lanes
    if not compute.reductions or lanes is None or lanes not in compute.extents:
        return []
    return [
        _moved(access, lanes, max(2 * compute.hints.tile.get(lanes, 0), _COLUMNS_AHEAD))
        for access in _in_main_memory(compute)
        if access.address.factor(lanes) == 1
        and abs(access.address.factor(compute.reductions[-1].variable)) >= _LONG_STRIDE
    ]


def _next_block(compute: Compute, beside: list[Compute], counter: str) -> list[Access]:
    """What the next iteration reads, so that the wait overlaps with this one's arithmetic."""
    return [
        _moved(access, counter, 1)
        for other in beside
        for access in _in_main_memory(other)
        if access.address.factor(counter) and access.address.factor(compute.hints.lanes or "") == 1
        if access.address.free & {*other.variables} == {*compute.variables}
    ]
