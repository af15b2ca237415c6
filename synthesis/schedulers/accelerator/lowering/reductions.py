"""Lowers reductions over several blocks. Those over the same axes share one loop, and so may a sum
that depends on an extreme of that loop, if it can be rescaled whenever the extreme moves."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.terms import (
    IDENTITIES,
    Reduction,
    Term,
    apply,
)
from tilewright.synthesis.schedulers.accelerator.isel.covers import Value
from tilewright.synthesis.schedulers.accelerator.lowering.blocks import Placed, stand_in
from tilewright.synthesis.schedulers.accelerator.lowering.state import Lowering
from tilewright.synthesis.schedulers.loop_nest import ADDENDS_IN_PART, MOST_ADDENDS, Scope
from tilewright.synthesis.schedulers.online import growth
from tilewright.verifier.logic.meaning import FINITE_IDENTITIES


def accumulate(lowering: Lowering, value: Value, scope: Scope) -> None:
    """Place the value and its siblings: running values, and a loop that combines each part."""
    group, extreme, rates = _group(lowering, value, scope)
    running = {member: _started(lowering, member, scope, IDENTITIES) for member in group}
    lowering.placed |= {(scope, member): block for member, block in running.items()}
    # Unlike the extreme itself this is never infinite, so a block that is masked whole adds 0.
    level = _started(lowering, extreme, scope, FINITE_IDENTITIES) if extreme else None
    reduced = lowering.selection[value].operation.reduced
    if not extreme and (parts := _parts(lowering, group, reduced)):
        _in_parts(lowering, running, parts, scope)
        return
    with lowering.block_loops(scope, reduced) as inner:
        if extreme and level:
            step = _advance(lowering, extreme, running.pop(extreme), level, inner)
            for rate in dict.fromkeys(rates.values()):
                sums = [running[member] for member in rates if rates[member] is rate]
                _rescale(lowering, sums, extreme, step, rate, inner)
        for member, block in running.items():
            _combine(lowering, block, _function(member), block, member, inner)
        lowering.moving.pop(extreme, None)


def _parts(lowering: Lowering, group: Sequence[Value], reduced: Sequence[str]) -> dict[str, int]:
    """The size of a part along each axis, if one running sum would take too many blocks."""
    blocks, extents = lowering.schedule.blocks, lowering.stage.extents
    counts = {axis: -(-extents[axis] // blocks[axis]) for axis in reduced}
    if math.prod(counts.values()) <= MOST_ADDENDS or "add" not in map(_function, group):
        return {}
    sizes, room = {}, max(ADDENDS_IN_PART, math.isqrt(math.prod(counts.values())))
    for axis in reversed(reduced):
        sizes[axis], room = blocks[axis] * min(counts[axis], room), max(room // counts[axis], 1)
    return {axis: sizes[axis] for axis in reduced}


def _in_parts(
    lowering: Lowering, running: Mapping[Value, Placed], sizes: Mapping[str, int], scope: Scope
) -> None:
    """Each part of the blocks has running values of its own, which then join the whole's."""
    with lowering.part_loops(scope, sizes) as outer:
        parts = {member: _started(lowering, member, outer, IDENTITIES) for member in running}
        with lowering.blocks_of_part(outer, list(sizes)) as inner:
            for member, part in parts.items():
                _combine(lowering, part, _function(member), part, member, inner)
        for member, block in running.items():
            _combine(lowering, block, _function(member), block, parts[member], outer)


def _function(value: Value) -> str:
    assert isinstance(value.term, Reduction)
    return value.term.function


def _wide(lowering: Lowering, value: Value, scope: Scope) -> Placed:
    memory = lowering.target.work_memory.name
    return lowering.new(value._replace(memory=memory, dtype=DType.F32), scope)


def _started(lowering: Lowering, value: Value, scope: Scope, starts: Mapping[str, Term]) -> Placed:
    block = _wide(lowering, value, scope)
    lowering.assign(block, starts[_function(value)], scope, {})
    return block


def _combine(
    lowering: Lowering, into: Placed, function: str, old: Placed, new: Placed | Value, scope: Scope
) -> None:
    so_far = stand_in("so far", old)
    part = stand_in("part", new if isinstance(new, Placed) else old)
    lowering.assign(into, apply(function, so_far, part), scope, {so_far: old, part: new})


def _advance(
    lowering: Lowering, extreme: Value, running: Placed, level: Placed, scope: Scope
) -> Placed:
    """Take in one block, and return the level's step. From here on it stands for the extreme."""
    function, part = _function(extreme), lowering.compute(extreme, scope)
    _combine(lowering, running, function, running, part, scope)
    _combine(lowering, part, function, level, part, scope)
    step, old, new = _wide(lowering, extreme, scope), stand_in("old", level), stand_in("new", part)
    lowering.assign(step, new - old, scope, {old: level, new: part})
    lowering.assign(level, new, scope, {new: part})
    lowering.placed[scope, extreme], lowering.moving[extreme] = part, scope
    return step


def _rescale(
    lowering: Lowering, sums: list[Placed], extreme: Value, step: Placed, rate: Term, scope: Scope
) -> None:
    factor, moved = _wide(lowering, extreme, scope), stand_in("step", step)
    lowering.assign(factor, apply("exp", moved * rate), scope, {moved: step})
    for block in sums:
        _combine(lowering, block, "multiply", block, factor, scope)


def _group(
    lowering: Lowering, value: Value, scope: Scope
) -> tuple[list[Value], Value | None, dict[Value, Term]]:
    """The reductions to compute with this one, the extreme that any follow, and their rates."""
    group, extreme, rates = [value], None, dict[Value, Term]()
    beneath = lowering.schedule.beneath
    for other in _siblings(lowering, value, scope):
        pairs = [(a, b) for m in group for a, b in [(m, other), (other, m)] if b in beneath[a]]
        found = {one: _rate(one, needed) for one, needed in pairs}
        extremes = {needed for _, needed in pairs} | ({extreme} if extreme else set())
        if not pairs or (lowering.schedule.online and len(extremes) == 1 and all(found.values())):
            group.append(other)
            extreme = next(iter(extremes), None)
            rates |= {one: rate for one, rate in found.items() if rate}
    # Smaller results go first, since their instructions may leave what the others need.
    return sorted(group, key=lambda member: len(member.term.free)), extreme, rates


def _siblings(lowering: Lowering, value: Value, scope: Scope) -> list[Value]:
    """The other reductions over the same axes that belong in this scope, extremes first."""
    reduced, selection = lowering.selection[value].operation.reduced, lowering.selection
    siblings = (
        other
        for other, cover in selection.items()
        if isinstance(other, Value)
        and other != value
        and cover.operation.reduced == reduced
        and (scope, other) not in lowering.placed
        and lowering.home(other, scope) is scope
        and all(scope.loops_over(axis) for axis in other.term.free if lowering.is_blocked(axis))
    )
    return sorted(siblings, key=lambda other: _function(other) == "add")


def _rate(dependent: Value, extreme: Value) -> Term | None:
    """The `r` for which a step `d` of the extreme multiplies the dependent by `exp(r * d)`."""
    aligned = dependent.partition_axis == extreme.partition_axis
    fits = aligned and extreme.term.free <= dependent.term.free
    if not fits or _function(extreme) not in FINITE_IDENTITIES:
        return None
    return growth(dependent.term, extreme.term)
