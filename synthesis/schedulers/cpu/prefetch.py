"""Tells sweeps what to fetch ahead, and which results to write past the caches."""

from __future__ import annotations

from dataclasses import replace

from tilewright.hardware.cpu.compute_cost import arithmetic_cycles
from tilewright.hardware.ir.kernel import Access, Body, Loop, Statement, Sweep
from tilewright.program.ir.index import Index
from tilewright.synthesis.schedulers.cpu.schedule import SweepSchedule
from tilewright.synthesis.schedulers.loops.blocks import CACHE

_ROWS_AHEAD, _COLUMNS_AHEAD = 12, 128
_SHORT_RUN, _LONG_STRIDE = 256, 256  # elements; the processor itself foresees other patterns


def hinted(body: Body, schedule: SweepSchedule, counter: str | None = None) -> Body:
    """`counter` is that of the loop whose body this is."""
    own = [statement for statement in body if isinstance(statement, Sweep)]
    busiest = max(own, key=lambda s: arithmetic_cycles(s.value, schedule.target), default=None)

    def visit(statement: Statement) -> Statement:
        if isinstance(statement, Loop):
            return replace(statement, body=hinted(statement.body, schedule, statement.counter))
        if not isinstance(statement, Sweep):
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


def _in_main_memory(sweep: Sweep) -> list[Access]:
    return [access for access in sweep.reads.values() if access.buffer.memory != CACHE]


def _later_rows(sweep: Sweep) -> list[Access]:
    """For a copy that takes a short run from each of many rows."""
    if sweep.folds or not sweep.hints.lanes or sweep.result.buffer.memory != CACHE:
        return []
    found = []
    for access in _in_main_memory(sweep):
        strides = {name: abs(access.address.factor(name)) for name in sweep.extents}
        rows = [name for name, stride in strides.items() if stride >= _LONG_STRIDE]
        run = sweep.result.buffer.shape[-1]
        if rows and strides[sweep.hints.lanes] == 1 and run <= _SHORT_RUN:
            found.append(_moved(access, rows[-1], _ROWS_AHEAD))
    return found


def _later_columns(sweep: Sweep) -> list[Access]:
    """For a fold that takes a short run from each of many rows: what the next tiles will take."""
    if not sweep.folds or (lanes := sweep.hints.lanes) is None or lanes not in sweep.extents:
        return []
    return [
        _moved(access, lanes, max(2 * sweep.hints.tile.get(lanes, 0), _COLUMNS_AHEAD))
        for access in _in_main_memory(sweep)
        if access.address.factor(lanes) == 1
        and abs(access.address.factor(sweep.folds[-1].variable)) >= _LONG_STRIDE
    ]


def _next_block(sweep: Sweep, beside: list[Sweep], counter: str) -> list[Access]:
    """What the next trip reads, so that waiting for it overlaps with this trip's arithmetic."""
    names = {*sweep.extents, *(fold.variable for fold in sweep.folds)}
    return [
        _moved(access, counter, 1)
        for other in beside
        for access in _in_main_memory(other)
        if access.address.factor(counter) and access.address.factor(sweep.hints.lanes or "") == 1
        if access.address.free & {*other.extents, *(f.variable for f in other.folds)} == names
    ]
