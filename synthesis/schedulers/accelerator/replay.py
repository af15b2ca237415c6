"""Writes the choices of a chip's schedule down, and makes them again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from weakref import WeakKeyDictionary

from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.instructions.table import Match
from tilewright.synthesis.schedulers.accelerator.isel.covers import Cover, Goal, Value
from tilewright.synthesis.schedulers.accelerator.isel.selection import Ban, Selector
from tilewright.synthesis.schedulers.accelerator.schedule import Schedule, scheduled
from tilewright.synthesis.schedulers.matching import (
    Likeness,
    outlines_of,
    stage_digest,
    store_digest,
    term_digest,
)
from tilewright.synthesis.schedulers.trace import ScheduleTrace
from tilewright.synthesis.shape_key import short_digest

_traces: WeakKeyDictionary[Schedule, ScheduleTrace] = WeakKeyDictionary()


def trace_of(schedule: Schedule) -> ScheduleTrace:
    if schedule not in _traces:
        _traces[schedule] = _written(schedule)
    return _traces[schedule]


def _written(schedule: Schedule) -> ScheduleTrace:
    stage, selection = schedule.stage, schedule.selection
    return ScheduleTrace(
        outlines=outlines_of(stage),
        choices=tuple(
            tuple(_choice(*item, like) for item in selection.items()) for like in Likeness
        ),
        narrow=schedule.selector.covers.narrow,
        blocks=dict(schedule.blocks),
        whole=tuple(a for a, size in schedule.blocks.items() if size == stage.extents[a]),
        order=schedule.order,
        online=schedule.online,
    )


def class_of(stage: Stage, bans: frozenset[Ban]) -> object:
    """Equal for stages that differ only in constants and offsets, as one schedule suits all."""
    banned = frozenset((term_digest(term, Likeness.BUT_CONSTANTS), name) for term, name in bans)
    return stage_digest(stage, Likeness.BUT_CONSTANTS), stage.axes, stage.tensors, banned


def followed(
    trace: ScheduleTrace, selector: Selector, blocks: Mapping[str, int], heed_bans: bool = False
) -> Schedule:
    """Where the trace has no choice that applies, the selector makes its own."""
    stage = selector.stage
    likeness = next(n for n in Likeness if trace.outlines[n] == stage_digest(stage, n))
    choices = set(trace.choices[likeness])

    def chosen(goal: Goal) -> Cover | None:
        same = (
            cover for cover in selector.covers.of(goal) if _choice(goal, cover, likeness) in choices
        )
        return next(
            (cover for cover in same if not (heed_bans and selector.is_banned(goal, cover))), None
        )

    schedule = scheduled(selector, selector.selection(chosen), blocks, trace.order)
    return replace(schedule, online=trace.online)


def _choice(goal: Goal, cover: Cover, likeness: Likeness) -> str:
    operands = [_goal(value, likeness) for value in cover.operands.values()]
    layout = list(cover.partitioned.values()), () if likeness else list(cover.groups.values())
    return short_digest(_goal(goal, likeness), _match(cover.match), layout, operands)


@lru_cache(maxsize=4096)
def _match(match: Match) -> str:
    bound = {**match.form.flags, **match.binding}
    return f"{match.form} {match.form.element} {[f'{n}={bound[n]}' for n in sorted(bound)]}"


@lru_cache(maxsize=16384)
def _goal(goal: Goal, likeness: Likeness) -> str:
    if isinstance(goal, Value):
        return " ".join([term_digest(goal.term, likeness), *map(str, goal[1:])])
    return store_digest(goal, likeness)
