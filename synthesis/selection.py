"""Chooses a way for each value of a stage: the cheapest, unless the search has pinned another."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import cache, lru_cache

from tilewright.hardware.target import Target
from tilewright.program.dtypes import DType
from tilewright.program.index import ZERO, Index
from tilewright.program.terms import Fold, Term
from tilewright.synthesis.repertoire import Match
from tilewright.synthesis.stages import Infeasible, Stage, Store
from tilewright.synthesis.ways import Value, Way, Ways

Goal = Value | Store
Plan = Mapping[Goal, Way]
Ban = tuple[Term, str]  # a sizeless term, and a function that it must not be computed with

_MOST_COPIES = 4  # of one term in a row, between memories, lanes and dtypes
BANNED_NS = 1e15  # so that a banned function is used only where nothing else will do


@lru_cache(maxsize=4096)
def sizeless(term: Term) -> Term:
    """The term without the extents of its reductions: the same at any size of the program."""
    children = tuple(map(sizeless, term.children))
    if isinstance(term, Fold) and not term.stop.parts:
        return Fold(term.function, term.variable, ZERO, ZERO, children[0])
    return term.rebuilt(children, tuple(Index(index.parts) for index in term.indices))


def bans_for(goal: Goal, way: Way) -> set[Ban]:
    return {(sizeless(goal.term), restriction.name) for restriction in way.match.form.restrictions}


class Selector:
    def __init__(
        self,
        stage: Stage,
        target: Target,
        narrow: bool,
        bans: frozenset[Ban],
        is_proved: Callable[[Match], bool],
    ) -> None:
        self.stage, self.target, self.bans, self.is_proved = stage, target, bans, is_proved
        self.ways = Ways(stage, target, narrow)
        self._cost = cache(self._least_cost)
        self._priced = cache(self._price_all)

    def needs(self, way: Way) -> list[Value]:
        """The operands that other instructions must produce."""
        memories = self.target.memories
        return [
            v for v in way.operands.values() if v.memory in memories and memories[v.memory].on_chip
        ]

    def own_cost(self, goal: Goal, way: Way) -> float:
        return way.cost + BANNED_NS * len(self.bans and self.bans & bans_for(goal, way))

    def _least_cost(self, value: Value, copies: int) -> float:
        """Of the value and all that it needs, as if nothing were shared."""
        return min((total for total, _, _ in self._priced(value, copies)), default=math.inf)

    def _price_all(
        self, goal: Goal, copies: int
    ) -> list[tuple[float, Way, list[tuple[Value, float]]]]:
        priced = []
        for way in self.ways.of(goal):
            needed = self.needs(way)
            if goal not in needed and (copies or all(v.term is not goal.term for v in needed)):
                parts = [(v, self._cost(v, _left(goal, v, copies))) for v in dict.fromkeys(needed)]
                total = self.own_cost(goal, way) + sum(cost for _, cost in parts)
                if total < math.inf:
                    priced.append((total, way, parts))
        return sorted(priced, key=lambda item: item[0])

    def ranked(self, goal: Goal, plan: Plan, copies: int = _MOST_COPIES) -> list[Way]:
        """The goal's ways, the cheapest first, where what the plan already has is free."""
        priced = self._priced(goal, copies)
        extra = [
            self.own_cost(goal, way) + sum(c for v, c in parts if v not in plan)
            for _, way, parts in priced
        ]
        return [priced[at][1] for at in sorted(range(len(priced)), key=extra.__getitem__)]

    def plan(
        self, pins: Plan, prefer: Callable[[Goal, Way], bool] | None = None
    ) -> dict[Goal, Way]:
        """Every way in it is proved, and comes after those that it needs."""
        plan: dict[Goal, Way] = {}
        active: set[Goal] = set()

        def reach(goal: Goal, copies: int) -> bool:
            if goal in plan or goal in active:
                return goal in plan
            active.add(goal)
            found = goal in pins and take(goal, pins[goal], _MOST_COPIES)
            if not found:
                ways = self.ranked(goal, plan, copies)
                if prefer:
                    ways = [way for way in self.ranked(goal, plan) if prefer(goal, way)] + ways
                found = any(take(goal, way, copies) for way in ways)
            active.remove(goal)
            return found

        def take(goal: Goal, way: Way, copies: int) -> bool:
            before = len(plan)
            if self.is_proved(way.match) and all(
                reach(v, max(_left(goal, v, copies), 0)) for v in self.needs(way)
            ):
                plan[goal] = way
                return True
            while len(plan) > before:
                plan.popitem()
            return False

        for store in self.stage.stores:
            if not reach(store, _MOST_COPIES):
                raise Infeasible(f"has no instruction for {self._missing(store.term)}")
        return plan

    def _missing(self, term: Term) -> str:
        """The innermost operation that nothing computes."""
        work = self.target.work_memory.name
        for child in term.children:
            lanes = [*sorted(child.free), None]
            values = (Value(child, lane, work, DType.F32) for lane in lanes)
            if all(self._cost(value, _MOST_COPIES) == math.inf for value in values):
                return self._missing(child)
        return str(getattr(term, "function", "this layout"))


def _left(goal: Goal, operand: Value, copies: int) -> int:
    return copies - 1 if operand.term is goal.term and isinstance(goal, Value) else _MOST_COPIES
