"""Writes the choices of a chip's schedule down, and makes them again."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from weakref import WeakKeyDictionary

from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.instructions.table import Match
from tilewright.synthesis.schedulers.accelerator.isel.covers import Goal, Value, Way
from tilewright.synthesis.schedulers.accelerator.isel.selection import Ban, Selector
from tilewright.synthesis.schedulers.accelerator.schedule import Schedule, scheduled
from tilewright.synthesis.schedulers.matching import (
    Likeness,
    outlines_of,
    stage_digest,
    store_digest,
    term_digest,
)
from tilewright.synthesis.schedulers.trace import Recipe
from tilewright.synthesis.shape_key import short_digest

_recipes: WeakKeyDictionary[Schedule, Recipe] = WeakKeyDictionary()


def recipe_of(schedule: Schedule) -> Recipe:
    if schedule not in _recipes:
        _recipes[schedule] = _written(schedule)
    return _recipes[schedule]


def _written(schedule: Schedule) -> Recipe:
    stage, plan = schedule.stage, schedule.plan
    return Recipe(
        outlines=outlines_of(stage),
        choices=tuple(tuple(_choice(*item, like) for item in plan.items()) for like in Likeness),
        narrow=schedule.selector.ways.narrow,
        blocks=dict(schedule.blocks),
        whole=tuple(a for a, size in schedule.blocks.items() if size == stage.extents[a]),
        order=schedule.order,
        online=schedule.online,
    )


def family(stage: Stage, bans: frozenset[Ban]) -> object:
    """Equal for stages that differ only in constants and offsets, as one schedule suits all."""
    banned = frozenset((term_digest(term, Likeness.BUT_CONSTANTS), name) for term, name in bans)
    return stage_digest(stage, Likeness.BUT_CONSTANTS), stage.axes, stage.tensors, banned


def followed(
    recipe: Recipe, selector: Selector, blocks: Mapping[str, int], heed_bans: bool = False
) -> Schedule:
    """Where the recipe has no choice that applies, the selector makes its own."""
    stage = selector.stage
    likeness = next(n for n in Likeness if recipe.outlines[n] == stage_digest(stage, n))
    choices = set(recipe.choices[likeness])

    def chosen(goal: Goal) -> Way | None:
        same = (way for way in selector.ways.of(goal) if _choice(goal, way, likeness) in choices)
        return next(
            (way for way in same if not (heed_bans and selector.is_banned(goal, way))), None
        )

    schedule = scheduled(selector, selector.plan(chosen), blocks, recipe.order)
    return replace(schedule, online=recipe.online)


def _choice(goal: Goal, way: Way, likeness: Likeness) -> str:
    operands = [_goal(value, likeness) for value in way.operands.values()]
    placement = list(way.lanes.values()), () if likeness else list(way.groups.values())
    return short_digest(_goal(goal, likeness), _match(way.match), placement, operands)


@lru_cache(maxsize=4096)
def _match(match: Match) -> str:
    bound = {**match.form.flags, **match.binding}
    return f"{match.form} {match.form.element} {[f'{n}={bound[n]}' for n in sorted(bound)]}"


@lru_cache(maxsize=16384)
def _goal(goal: Goal, likeness: Likeness) -> str:
    if isinstance(goal, Value):
        return " ".join([term_digest(goal.term, likeness), *map(str, goal[1:])])
    return store_digest(goal, likeness)
