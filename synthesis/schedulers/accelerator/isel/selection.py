"""Chooses a way for each value of a stage: the cheapest, unless the search has pinned another."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO
from tilewright.program.ir.terms import Apply, Fold, Term, subterms
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.instructions.table import Match
from tilewright.synthesis.schedulers.accelerator.isel.covers import Goal, Value, Way, Ways

Plan = Mapping[Goal, Way]
Ban = tuple[Term, str]  # an indexless term, and a function that it must not be computed with

_MOST_COPIES = 4  # of one term in a row, between memories, lanes and dtypes
_WIDENING = 16
_BANNED_NS = 1e15  # so that a banned function is used only where nothing else will do


@lru_cache(maxsize=4096)
def indexless(term: Term) -> Term:
    """What the term computes, from which tensors, wherever in them."""
    children = tuple(map(indexless, term.children))
    if isinstance(term, Fold):
        (body,) = children
        nested = isinstance(body, Fold) and body.function == term.function
        return body if nested else Fold(term.function, "", ZERO, ZERO, body)
    if isinstance(term, Apply):
        return Apply(term.function, children)
    return term.rebuilt(children, (ZERO,) * len(term.indices))


def bans_for(term: Term, match: Match) -> set[Ban]:
    return {(indexless(term), restriction.name) for restriction in match.form.restrictions}


def leavers(plan: Plan) -> dict[tuple[Term, str | None], Value]:
    """By term and lane, the reductions that leave a value behind, unless they read a copy of it."""

    def is_copy(value: Value) -> bool:
        return any(need.term is value.term for need in plan[value].needs)

    return {
        left: goal
        for goal, way in plan.items()
        if (left := way.leaves) and isinstance(goal, Value)
        if not any(value.term is left[0] and is_copy(value) for value in way.needs)
    }


class _Price(NamedTuple):
    way: Way
    own: float
    needs: list[float]  # the least cost of each of the way's needs


class Selector:
    def __init__(
        self, ways: Ways, bans: frozenset[Ban], is_proved: Callable[[Match], bool]
    ) -> None:
        self.ways, self.bans, self.is_proved = ways, bans, is_proved
        self.stage, self.target = ways.stage, ways.target
        self._cost, self._prices = cache(self._least_cost), cache(self._price_all)
        # Ways that alone cost more than the stage should are looked at only if no others will do.
        self._ceiling = math.inf if bans else _rough_ns(self.stage, self.target)
        self.banked = {name for name, memory in self.target.memories.items() if memory.bank}
        self._readers = Counter(halo.region for halo in self.stage.halos.values())

    def is_banned(self, goal: Goal, way: Way) -> bool:
        return bool(self.bans) and not self.bans.isdisjoint(bans_for(goal.term, way.match))

    def faults(self, plan: Plan) -> int:
        """Banned functions, delicate sums that are computed in two ways, and inputs that cannot be
        made tile by tile."""
        unfed = sum(
            not plan[value].can_feed(way)
            for way in plan.values()
            for value in way.needs
            if value.memory in self.banked
        )
        sums = (
            [g.term for g, way in plan.items() if way.operation.reduced]
            if self.stage.delicate
            else []
        )
        twice = sum(sums.count(term) > 1 for term in self.stage.delicate)
        return (
            unfed
            + twice
            + (sum(self.is_banned(*item) for item in plan.items()) if self.bans else 0)
        )

    def _least_cost(self, value: Value, copies: int) -> float:
        """Of the value and all that it needs, as if nothing were shared."""
        return min((p.own + sum(p.needs) for p in self._prices(value, copies)), default=math.inf)

    def _price_all(self, goal: Goal, copies: int) -> list[_Price]:
        prices = []
        for way in (way for way in self.ways.of(goal) if way.cost <= self._ceiling):
            left = [_copies_left(goal, value, copies) for value in way.needs]
            if goal not in way.needs and min(left, default=0) >= 0:
                needs = list(map(self._cost, way.needs, left))
                if math.inf not in needs:
                    own = way.cost / self._readers.get(goal.term, 1)
                    prices.append(_Price(way, own + _BANNED_NS * self.is_banned(goal, way), needs))
        return sorted(prices, key=lambda price: price.own)

    def ranking(self, plan: Plan) -> Callable[..., list[Way]]:
        """Gives a goal's ways, the cheapest first, where all that the plan already has is free."""
        planned, known = {value.term for value in plan}, dict[tuple[Value, int], float]()

        @cache
        def shares(term: Term) -> bool:
            return term in planned or any(map(shares, term.children))

        def extra(value: Value, copies: int) -> float:
            if value in plan:  # what is in a bank is made again for each use
                return plan[value].cost if value.memory in self.banked else 0
            if (value, copies) not in known:
                best = self._cost(value, copies)
                for price in self._prices(value, copies) if shares(value.term) else ():
                    if price.own >= best:
                        break
                    best = min(best, total(value, price, copies))
                known[value, copies] = best
            return known[value, copies]

        def total(goal: Goal, price: _Price, copies: int) -> float:
            needs = price.way.needs
            return price.own + sum([extra(v, _copies_left(goal, v, copies)) for v in needs])

        def ranked(goal: Goal, copies: int = _MOST_COPIES) -> list[Way]:
            prices = self._prices(goal, copies)
            return [p.way for p in sorted(prices, key=lambda price: total(goal, price, copies))]

        return ranked

    def plan(self, preferred: Callable[[Goal], Way | None]) -> dict[Goal, Way]:
        """Every way in it is proved, and comes after those that it needs."""
        plan: dict[Goal, Way] = {}
        active: set[Goal] = set()

        def options(goal: Goal, copies: int) -> Iterator[tuple[Way, int]]:
            if way := preferred(goal):
                yield way, _MOST_COPIES
            yield from ((way, copies) for way in self.ranking(plan)(goal, copies))

        def reach(goal: Goal, copies: int) -> bool:
            if goal not in plan and goal not in active:
                active.add(goal)
                any(take(goal, *option) for option in options(goal, copies))
                active.remove(goal)
            return goal in plan

        def take(goal: Goal, way: Way, copies: int) -> bool:
            before = len(plan)
            ordered = sorted(way.needs, key=lambda value: len(value.term.free))  # as when lowering
            needs = (reach(value, _copies_left(goal, value, copies)) for value in ordered)
            if self.is_proved(way.match) and all(needs):
                plan[goal] = way
            while goal not in plan and len(plan) > before:
                plan.popitem()
            return goal in plan

        for store in self.stage.stores:
            while not reach(store, _MOST_COPIES):
                if not self._raise_ceiling():
                    raise Infeasible(f"has no instruction for {self._missing(store.term)}")
        return plan

    def _raise_ceiling(self) -> bool:
        before, rough = self._ceiling, _rough_ns(self.stage, self.target)
        self._ceiling = before * _WIDENING if before < rough * _WIDENING else math.inf
        self._cost.cache_clear()
        self._prices.cache_clear()
        return self._ceiling > before

    def _missing(self, term: Term) -> str:
        """The innermost operation that nothing computes."""
        work = self.target.work_memory.name
        for child in (child for child in term.children if child.children):
            values = (Value(child, lane, work, DType.F32) for lane in [*sorted(child.free), None])
            if all(self._cost(value, _MOST_COPIES) == math.inf for value in values):
                return self._missing(child)
        return term.function if isinstance(term, Apply | Fold) else "this layout"


def _rough_ns(stage: Stage, target: AcceleratorTarget) -> float:
    """Generously: moving each tensor, and each operation with all lanes full, one after another."""

    def size(term: Term) -> int:
        return math.prod(stage.extents.get(axis, 1) for axis in term.free)

    terms = [term for term in subterms(*(store.term for store in stage.stores)) if term.children]
    products = {t.body for t in terms if isinstance(t, Fold) and t.function == "add"}
    work = sum(size(term) for term in terms if term not in products) / target.work_memory.partitions
    work += sum(map(size, products)) / min(target.peak_multiply_adds_per_ns.values(), default=1)
    traffic = sum(t.size * t.dtype.bytes for t in stage.types.values()) / target.peak_bytes_per_ns
    return work + 2 * traffic + target.launch_us * 1e3


def _copies_left(goal: Goal, operand: Value, copies: int) -> int:
    return copies - 1 if operand.term is goal.term and isinstance(goal, Value) else _MOST_COPIES
