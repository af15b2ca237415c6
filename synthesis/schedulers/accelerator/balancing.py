"""Improves a plan without lowering it: by what its values share, and how it loads the engines.

Sharing and balance often take several changes at once, so this anneals. It is seeded."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache

from tilewright.synthesis.schedulers.accelerator.isel.covers import Goal, Value, Way
from tilewright.synthesis.schedulers.accelerator.isel.selection import Plan, Selector, leavers

_ALIKE, _UNLIKE = 6, 2  # ways tried for each value
_NORM = 4  # of the loads: the busiest counts most, and yet any work that is saved counts
_STEPS, _MOST_STEPS = 12, 1200  # for each way that could be taken instead, and in all
_WARMEST = 0.06  # a step that makes the plan heavier by this share is at first often taken
_SLIGHT = 0.01  # of the busiest load: a value that costs less is left alone
_GAIN = 0.99


def loads(selector: Selector, plan: Plan) -> dict[str, float]:
    """Nanoseconds on each engine and port, if no value is computed twice for lack of room."""
    banked, busy = selector.banked, defaultdict[str, float](float)
    left = leavers(plan)
    uses: dict[Goal, int] = dict.fromkeys(selector.stage.stores, 1)
    for goal in reversed(list(plan)):
        way, times = plan[goal], uses.get(goal, 0)
        if isinstance(goal, Value) and goal.memory not in banked:
            times = times > 0 and goal[:2] not in left
        for resource in way.resources if times else ():
            busy[resource] += way.cost * times
        for value in way.needs:
            uses[value] = uses.get(value, 0) + times
    return busy


def _weight(selector: Selector, plan: Plan) -> float:
    """The logarithm of the loads' norm. A fault outweighs any load."""
    powers = sum(busy**_NORM for busy in loads(selector, plan).values())
    return 100 * selector.faults(plan) + math.log(powers) / _NORM


def balanced(selector: Selector, start: Plan, pinned: Plan) -> Plan:
    ranked, chance = selector.ranking(start), random.Random(0)
    slight, hopeless = (share * max(loads(selector, start).values()) for share in (_SLIGHT, 2))

    @cache
    def options(goal: Goal) -> list[Way]:
        ways = [way for way in ranked(goal) if way.cost < hopeless]
        own = start.get(goal) or next(iter(ways), None)
        if own and (goal in pinned or (goal in start and own.cost < slight)):
            return [own]
        return [own, *_distinct(goal, own, ways)] if own else []

    def changed(plan: Plan, goal: Goal) -> Plan | None:
        ways = {**plan, goal: chance.choice([w for w in options(goal) if w is not plan[goal]])}

        def fresh(goal: Goal) -> Way | None:
            return chance.choice(options(goal)[: chance.choice([1, 3])]) if options(goal) else None

        return _completed(selector.stage.stores, lambda goal: ways.get(goal) or fresh(goal))

    best = plan = start
    lightest = weight = first = _weight(selector, start)
    steps = min(_STEPS * sum(len(options(goal)) - 1 for goal in start), _MOST_STEPS)
    for step in range(steps):
        goals = [goal for goal in plan if len(options(goal)) > 1]
        if goals and (other := changed(plan, chance.choice(goals))):
            found, warmth = _weight(selector, other), _WARMEST * (1 - step / steps) ** 2
            if found < weight + warmth * chance.expovariate(1):
                plan, weight = other, found
            if weight < lightest:
                best, lightest = plan, weight
    return selector.plan(best.get) if lightest < first + math.log(_GAIN) else start


def _completed(stores: Iterable[Goal], way_of: Callable[[Goal], Way | None]) -> Plan | None:
    """None if a value has no way, or would need itself."""
    plan: dict[Goal, Way] = {}
    begun: set[Goal] = set()

    def reach(goal: Goal) -> bool:
        if goal not in begun:
            begun.add(goal)
            if (way := way_of(goal)) and all(map(reach, way.needs)):
                plan[goal] = way
        return goal in plan

    return plan if all(map(reach, stores)) else None


def alternatives(selector: Selector, plan: Plan, goal: Goal) -> list[Way]:
    others = {other: way for other, way in plan.items() if other != goal}
    return _distinct(goal, plan[goal], selector.ranking(others)(goal))


def _distinct(goal: Goal, own: Way, ranked: Iterable[Way]) -> list[Way]:
    """The first few that differ from `own` and each other in engine, lanes or operands. Copies of
    the same term are many and cheap, so they are counted apart from the ways that compute it."""
    distinct: dict[object, Way] = {}
    for way in (own, *ranked):
        sources = frozenset(value[:3] for value in way.needs if value.term.tensors)
        if not distinct or goal[:3] not in sources:  # a detour by another dtype gains nothing
            distinct.setdefault((way.resources[0], *way.lanes.values(), sources, way.leaves), way)
    found = list(distinct.values())[1:]
    alike = [way for way in found if _copies(goal, way) == _copies(goal, own)]
    return alike[:_ALIKE] + [way for way in found if way not in alike][:_UNLIKE]


def _copies(goal: Goal, way: Way) -> bool:
    return any(value.term is goal.term for value in way.needs)
