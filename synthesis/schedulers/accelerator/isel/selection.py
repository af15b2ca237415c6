"""Chooses a cover for each value of a stage: the cheapest, unless the search has pinned another."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import NamedTuple

from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO
from tilewright.program.ir.terms import Apply, Reduction, Term
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.instructions.table import Match
from tilewright.synthesis.schedulers.accelerator.isel.covers import Cover, Covers, Goal, Value

Selection = Mapping[Goal, Cover]
Ban = tuple[Term, str]  # an indexless term, and a function that it must not be computed with

_MOST_COPIES = 4  # of one term in a row, between memories, partition axes and dtypes
_WIDENING = 16
_BANNED_NS = 1e15  # so that a banned function is used only where nothing else will do


@lru_cache(maxsize=4096)
def indexless(term: Term) -> Term:
    """What the term computes, from which tensors, wherever in them."""
    children = tuple(map(indexless, term.children))
    if isinstance(term, Reduction):
        (body,) = children
        nested = isinstance(body, Reduction) and body.function == term.function
        return body if nested else Reduction(term.function, "", ZERO, ZERO, body)
    if isinstance(term, Apply):
        return Apply(term.function, children)
    return term.rebuilt(children, (ZERO,) * len(term.indices))


def bans_for(term: Term, match: Match) -> set[Ban]:
    return {(indexless(term), restriction.name) for restriction in match.form.restrictions}


def side_results(selection: Selection) -> dict[tuple[Term, str | None], Value]:
    """By term and partition axis: the reductions that also write their body, unless they read a
    copy of it."""

    def is_copy(value: Value) -> bool:
        return any(need.term is value.term for need in selection[value].needs)

    return {
        left: goal
        for goal, cover in selection.items()
        if (left := cover.side_result) and isinstance(goal, Value)
        if not any(value.term is left[0] and is_copy(value) for value in cover.needs)
    }


class _Price(NamedTuple):
    cover: Cover
    own: float
    needs: list[float]  # the least cost of each of the cover's needs


class Selector:
    def __init__(
        self, covers: Covers, bans: frozenset[Ban], is_proved: Callable[[Match], bool]
    ) -> None:
        self.covers, self.bans, self.is_proved = covers, bans, is_proved
        self.stage, self.target = covers.stage, covers.target
        self._cost, self._prices = cache(self._least_cost), cache(self._price_all)
        # Covers that alone cost more than the stage should are looked at only if no others will do.
        self._ceiling = math.inf if bans else _rough_ns(self.stage, self.target)
        self.banked = {name for name, memory in self.target.memories.items() if memory.bank}
        self._readers = Counter(halo.region for halo in self.stage.halos.values())

    def is_banned(self, goal: Goal, cover: Cover) -> bool:
        return bool(self.bans) and not self.bans.isdisjoint(bans_for(goal.term, cover.match))

    def faults(self, selection: Selection) -> int:
        """Counts banned functions, bit-exact sums that are computed in two ways, and inputs that
        cannot be made tile by tile."""
        unfed = sum(
            not selection[value].can_feed(cover)
            for cover in selection.values()
            for value in cover.needs
            if value.memory in self.banked
        )
        exact = self.stage.bit_exact
        sums = [g.term for g, c in selection.items() if c.operation.reduced] if exact else []
        twice = sum(sums.count(term) > 1 for term in exact)
        banned = sum(self.is_banned(*item) for item in selection.items()) if self.bans else 0
        return unfed + twice + banned

    def _least_cost(self, value: Value, copies: int) -> float:
        """Of the value and all that it needs, as if nothing were shared."""
        return min((p.own + sum(p.needs) for p in self._prices(value, copies)), default=math.inf)

    def _price_all(self, goal: Goal, copies: int) -> list[_Price]:
        prices = []
        for cover in (cover for cover in self.covers.of(goal) if cover.cost <= self._ceiling):
            left = [_copies_left(goal, value, copies) for value in cover.needs]
            if goal not in cover.needs and min(left, default=0) >= 0:
                needs = list(map(self._cost, cover.needs, left))
                if math.inf not in needs:
                    own = cover.cost / self._readers.get(goal.term, 1)
                    own += _BANNED_NS * self.is_banned(goal, cover)
                    prices.append(_Price(cover, own, needs))
        return sorted(prices, key=lambda price: price.own)

    def ranking(self, selection: Selection) -> Callable[..., list[Cover]]:
        """Gives a goal's covers, the cheapest first, if what the selection has is free."""
        selected, known = {value.term for value in selection}, dict[tuple[Value, int], float]()

        @cache
        def shares(term: Term) -> bool:
            return term in selected or any(map(shares, term.children))

        def extra(value: Value, copies: int) -> float:
            if value in selection:  # what is in a bank is made again for each use
                return selection[value].cost if value.memory in self.banked else 0
            if (value, copies) not in known:
                best = self._cost(value, copies)
                for price in self._prices(value, copies) if shares(value.term) else ():
                    if price.own >= best:
                        break
                    best = min(best, total(value, price, copies))
                known[value, copies] = best
            return known[value, copies]

        def total(goal: Goal, price: _Price, copies: int) -> float:
            needs = price.cover.needs
            return price.own + sum([extra(v, _copies_left(goal, v, copies)) for v in needs])

        def ranked(goal: Goal, copies: int = _MOST_COPIES) -> list[Cover]:
            prices = self._prices(goal, copies)
            return [p.cover for p in sorted(prices, key=lambda price: total(goal, price, copies))]

        return ranked

    def selection(self, preferred: Callable[[Goal], Cover | None]) -> dict[Goal, Cover]:
        """Every cover in it is proved, and comes after those that it needs."""
        selection: dict[Goal, Cover] = {}
        active: set[Goal] = set()

        def options(goal: Goal, copies: int) -> Iterator[tuple[Cover, int]]:
            if cover := preferred(goal):
                yield cover, _MOST_COPIES
            yield from ((cover, copies) for cover in self.ranking(selection)(goal, copies))

        def reach(goal: Goal, copies: int) -> bool:
            if goal not in selection and goal not in active:
                active.add(goal)
                any(take(goal, *option) for option in options(goal, copies))
                active.remove(goal)
            return goal in selection

        def take(goal: Goal, cover: Cover, copies: int) -> bool:
            before = len(selection)
            ordered = sorted(cover.needs, key=lambda v: len(v.term.free))  # as when lowering
            needs = (reach(value, _copies_left(goal, value, copies)) for value in ordered)
            if self.is_proved(cover.match) and all(needs):
                selection[goal] = cover
            while goal not in selection and len(selection) > before:
                selection.popitem()
            return goal in selection

        for store in self.stage.stores:
            while not reach(store, _MOST_COPIES):
                if not self._raise_ceiling():
                    raise Infeasible(f"has no instruction for {self._missing(store.term)}")
        return selection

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
            values = (Value(child, axis, work, DType.F32) for axis in [*sorted(child.free), None])
            if all(self._cost(value, _MOST_COPIES) == math.inf for value in values):
                return self._missing(child)
        return term.function if isinstance(term, Apply | Reduction) else "this layout"


def _rough_ns(stage: Stage, target: AcceleratorTarget) -> float:
    """Generously: moving each tensor, and then each operation with all partitions full."""

    def size(term: Term) -> int:
        return math.prod(stage.extents.get(axis, 1) for axis in term.free)

    terms = [term for term in stage.terms if term.children]
    products = {t.body for t in terms if isinstance(t, Reduction) and t.function == "add"}
    work = sum(size(term) for term in terms if term not in products) / target.work_memory.partitions
    work += sum(map(size, products)) / min(target.peak_multiply_adds_per_ns.values(), default=1)
    return work + 2 * (stage.bytes / target.peak_bytes_per_ns) + target.launch_us * 1e3


def _copies_left(goal: Goal, operand: Value, copies: int) -> int:
    return copies - 1 if operand.term is goal.term and isinstance(goal, Value) else _MOST_COPIES
