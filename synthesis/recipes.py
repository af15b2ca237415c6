"""Writes a schedule's choices down, and makes them again: at the gate's small sizes, at another
shape, or to see that a stored kernel is what its choices give."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import lru_cache
from weakref import WeakKeyDictionary

from tilewright.program.index import Index
from tilewright.program.terms import Apply, Fold, Read, Term
from tilewright.synthesis.outlines import short_digest
from tilewright.synthesis.repertoire import Match
from tilewright.synthesis.schedule import Schedule, scheduled
from tilewright.synthesis.selection import Ban, Selector
from tilewright.synthesis.stages import Stage
from tilewright.synthesis.ways import Goal, Value, Way
from tilewright.synthesis.winner import Recipe


class Likeness(IntEnum):
    """How alike two things must be to have one digest."""

    EXACT = 0
    BUT_SIZES = 1
    BUT_CONSTANTS = 2  # and sizes


_recipes: WeakKeyDictionary[Schedule, Recipe] = WeakKeyDictionary()


def recipe_of(schedule: Schedule) -> Recipe:
    if schedule not in _recipes:
        _recipes[schedule] = _written(schedule)
    return _recipes[schedule]


def _written(schedule: Schedule) -> Recipe:
    stage, plan = schedule.selector.stage, schedule.plan
    return Recipe(
        outlines=outlines_of(stage),
        choices=tuple(tuple(_choice(*item, like) for item in plan.items()) for like in Likeness),
        narrow=schedule.selector.ways.narrow,
        blocks=dict(schedule.blocks),
        whole=tuple(a for a, size in schedule.blocks.items() if size == stage.extents[a]),
        order=schedule.order,
        online=schedule.online,
    )


def outlines_of(stage: Stage) -> tuple[str, ...]:
    return tuple(_outline(stage, likeness) for likeness in Likeness)


def family(stage: Stage, bans: frozenset[Ban]) -> object:
    """Equal for stages that differ only in constants and offsets, as one schedule suits all."""
    banned = frozenset((_term(term, Likeness.BUT_CONSTANTS), name) for term, name in bans)
    return _outline(stage, Likeness.BUT_CONSTANTS), stage.axes, stage.tensors, banned


def counterpart(stage: Stage, recipes: Sequence[Recipe]) -> int | None:
    """The position of the recipe for the stage that is most like this one."""
    for likeness in Likeness:
        for position, recipe in enumerate(recipes):
            if recipe.outlines[likeness] == _outline(stage, likeness):
                return position
    return None


def followed(
    recipe: Recipe, selector: Selector, blocks: Mapping[str, int], heed_bans: bool = False
) -> Schedule:
    """Where the recipe has no choice that applies, the selector makes its own."""
    stage = selector.stage
    likeness = next(n for n in Likeness if recipe.outlines[n] == _outline(stage, n))
    choices = set(recipe.choices[likeness])

    def chosen(goal: Goal) -> Way | None:
        same = (way for way in selector.ways.of(goal) if _choice(goal, way, likeness) in choices)
        return next(
            (way for way in same if not (heed_bans and selector.is_banned(goal, way))), None
        )

    schedule = scheduled(selector, selector.plan(chosen), blocks, recipe.order)
    return replace(schedule, online=recipe.online)


@lru_cache(maxsize=1024)
def _outline(stage: Stage, likeness: Likeness) -> str:
    types = [str(t.dtype if likeness else t) for t in stage.types.values()]
    stores = [_goal(store, likeness) for store in stage.stores]
    return short_digest(stage.loops, () if likeness else stage.axes, types, stores)


def _choice(goal: Goal, way: Way, likeness: Likeness) -> str:
    operands = [_goal(value, likeness) for value in way.operands.values()]
    placement = list(way.lanes.values()), () if likeness else list(way.groups.values())
    return short_digest(_goal(goal, likeness), _match(way.match), placement, operands)


@lru_cache(maxsize=16384)
def _goal(goal: Goal, likeness: Likeness) -> str:
    if isinstance(goal, Value):
        return " ".join([_term(goal.term, likeness), *map(str, goal[1:])])
    return f"{_term(goal.term, likeness)} {goal.tensor} {'' if likeness else [*map(str, goal.at)]}"


@lru_cache(maxsize=4096)
def _match(match: Match) -> str:
    bound = {**match.form.flags, **match.binding}
    return f"{match.form} {match.form.element} {[f'{n}={bound[n]}' for n in sorted(bound)]}"


@lru_cache(maxsize=16384)
def _term(term: Term, likeness: Likeness) -> str:
    if term.is_constant and likeness is Likeness.BUT_CONSTANTS:
        return "constant"
    own = ""
    if isinstance(term, Read):
        own = term.tensor
    elif isinstance(term, Apply | Fold):
        own = term.function + (term.variable if isinstance(term, Fold) else "")
    elif not term.children and not term.indices:
        own = str(term)
    children = [_term(child, likeness) for child in term.children]
    indices = [_index(index, likeness) for index in term.indices]
    return short_digest(type(term).__name__, own, children, indices)


def _index(index: Index, likeness: Likeness) -> object:
    if likeness is Likeness.EXACT:
        return str(index)
    keeps_offset = likeness is Likeness.BUT_SIZES and index.parts
    return sorted(index.free), index.constant if keeps_offset else 0
