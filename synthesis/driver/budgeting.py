"""Spends a model's budget: a first kernel for every region, then searches where most is to gain."""

from __future__ import annotations

import json
import math
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from pydantic import PositiveFloat, TypeAdapter, ValidationError

from tilewright.program.ir.graph import Program
from tilewright.program.ir.model import Model
from tilewright.synthesis.context.statistics import Listener, Progress
from tilewright.synthesis.driver.cache import caching, key_of
from tilewright.synthesis.driver.compile import Compiled
from tilewright.synthesis.driver.pool import LOST, Outcome, Refused, SearchPool
from tilewright.synthesis.plans.assembly import kernel_names
from tilewright.synthesis.plans.placement import Placement
from tilewright.synthesis.plans.regions import Region, cut, in_order, without_kernel
from tilewright.synthesis.policy import MODEL_BUDGET, PROGRAM_BUDGET, Policy
from tilewright.synthesis.results.measured import before_measuring

# At the usual budget, a kernel is searched if reaching its floor would save this share of the
# model's time. A larger budget lowers the bar in proportion.
_WORTH_A_SEARCH = 0.01
_MOST_OF_BUDGET = 0.1  # for one search, unless a program gets more
_USEFUL_SECONDS = 10  # a search gets these if they are left, however small its share
_LEAST_SECONDS = 1.0
# Every region is searched under one name, so that models share their searches.
_UNNAMED = "region"


@dataclass
class Record:
    """What the clock and the failures decided. A rerun follows it, and so searches nothing."""

    refused: dict[str, str] = field(default_factory=dict)  # reasons, by a region's key
    budgets: dict[str, PositiveFloat] = field(default_factory=dict)  # of those that gave a kernel
    stop: Literal["exhausted", "budget"] = "exhausted"
    seconds: float | None = None  # that the searches took, unless the cache had them all

    @staticmethod
    def from_json(text: str | None) -> Record | None:
        """None if it is missing or damaged: the model is then planned anew."""
        try:
            return TypeAdapter(Record).validate_json(text or "", strict=True)
        except ValidationError:
            return None


class ModelSearch:
    def __init__(
        self,
        model: Model,
        placement: Placement,
        policy: Policy,
        pool: SearchPool,
        progress: Listener | None,
    ) -> None:
        self.placement, self.policy, self.pool = placement, policy, pool
        self.regions, self._model = cut(placement), model
        self._entries: dict[str, str] = {}  # a region's key, by that of each of its cache entries
        self.kernels: dict[str, Compiled] = {}  # by a region's key
        self.results: list[Compiled] = []  # every one that was asked for
        self.split: list[tuple[Region, str]] = []
        self.record, self.is_measured = Record(), pool.target.timing == "measured"
        self.cached, self.search_seconds = True, 0.0
        self._progress, self._started, self._lost = progress, time.monotonic(), False
        self._running: dict[Future[Outcome], Region] = {}

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def counts(self) -> Counter[str]:
        return Counter(r.key for r in self.regions if r.host_reason is None)

    @property
    def time_us(self) -> float:
        return sum(n * _own_us(self.kernels[key].report) for key, n in self.counts.items())

    def run(self) -> None:
        memo = self.pool.memo()
        policy = replace(self.policy, budget=self.policy.model_budget)  # as a service spells it
        about = sorted(self.counts.items()), self.pool.target.digest, policy.to_json()
        key = f"model {json.dumps(about)}"
        earlier = Record.from_json(memo.recall(key)) if memo else None
        self.record = earlier or Record()
        self._first_kernels()
        self._name_entries()  # now too, since the searches may be cancelled
        if earlier:
            self._search_again()
        elif self.policy.strategy == "profile":
            self._search()
        self.regions = in_order(self.regions, self.placement)
        self._name_entries()
        self.search_seconds = self._search_seconds()
        if memo and not (earlier or self._lost) and self.policy.strategy != "cached":
            self.record.seconds = None if self.cached else self.search_seconds
            memo.remember(key, json.dumps(asdict(self.record)))
            with caching():
                memo.save()

    def _search_seconds(self) -> float:
        """From the cache, those of the first time, or else of the searches for other models."""
        if not (self.cached and self.results):
            return self.seconds
        return self.record.seconds or sum(r.report["search"]["seconds"] for r in self.results)

    def _name_entries(self) -> None:
        """A cache entry takes its kernel's name from the first model that uses it."""
        if (cache := self.pool.cache) is None or self.policy.strategy == "cached":
            return
        if titles := cache.titles(self._entries, f"{_UNNAMED}("):
            names = kernel_names(in_order(self.regions, self.placement), self._model)
            named = {key: names.get(self._entries[key], _UNNAMED) for key in titles}
            titles = {key: t.replace(_UNNAMED, named[key], 1) for key, t in titles.items()}
            with caching():
                cache.retitle(titles)

    def _first_kernels(self) -> None:
        """A region that gets none is split, and its parts are tried in turn."""
        policy = replace(self.policy, budget=PROGRAM_BUDGET)
        if policy.strategy == "profile":
            policy = replace(policy, strategy="heuristic", reuse_shapes=False)
        while True:
            self._split_refused()
            asked = {*self.kernels, *(region.key for region in self._running.values())}
            waiting = [region for key, region in self._distinct().items() if key not in asked]
            # The longest first, so that no core is left alone with one at the end.
            waiting.sort(key=lambda region: -len(region.graph.nodes))
            for region in waiting[: 2 * self.pool.width - len(self._running)]:
                self._ask(region, policy)
            if not self._running:
                return
            for region, outcome in self._next():
                if isinstance(outcome, Refused):
                    self.record.refused[region.key] = outcome.reason
                elif _is_news(outcome):
                    self.tell(f"first kernels, {len(self.kernels)} of {len(self.counts)}")

    def _split_refused(self) -> None:
        waiting, self.regions = self.regions, []
        while waiting:
            region = waiting.pop()
            reason = None if region.host_reason else self.record.refused.get(region.key)
            if reason is None:
                self.regions.append(region)
            else:
                waiting += without_kernel(region, reason, self.placement)
                self.split += [(region, reason)] * (len(region.members) > 1)
        self.regions.sort(key=lambda region: self.placement.position[region.members[0]])

    def _search(self) -> None:
        """Each search may take its share, by what it may gain, of the time that is left. So what
        one leaves goes to the next."""
        budget, waiting = self.policy.model_budget, self._promising()
        most, granted = max(PROGRAM_BUDGET, _MOST_OF_BUDGET * budget), dict[str, float]()
        for number, (region, gap) in enumerate(waiting, start=1):
            while len(self._running) >= self.pool.width:
                self._keep_budgets(granted)
            # No clock decides a reproducible plan: each search is charged all that it may take.
            spent = sum(granted.values()) if self.policy.reproducible else self.seconds
            if budget - spent < _LEAST_SECONDS:
                self.record.stop = "budget"
                break
            share = gap / sum(later for _, later in waiting[number - 1 :])
            share *= 1 if self.policy.reproducible else self.pool.width
            fair = max(math.ceil(share * (budget - spent)), _USEFUL_SECONDS)
            granted[region.key] = min(most, float(fair), round(budget - spent, 1))
            if not self._ask(region, replace(self.policy, budget=granted[region.key])).done():
                self.tell(f"searching the slowest, {number} of {len(waiting)}", self.time_us)
        while self._running:
            self._keep_budgets(granted)

    def _keep_budgets(self, granted: dict[str, float]) -> None:
        for region, outcome in self._next():
            if isinstance(outcome, Compiled):
                self.record.budgets[region.key] = granted[region.key]
                if outcome.report["search"]["stop"] == "budget":
                    self.record.stop = "budget"

    def _search_again(self) -> None:
        for key, region in self._distinct().items():
            if key in self.record.budgets:
                self._ask(region, replace(self.policy, budget=self.record.budgets[key]))
        while self._running:
            self._next()

    def _promising(self) -> list[tuple[Region, float]]:
        """The regions whose kernels are furthest above their floors over all their launches, and
        by how much."""
        reports = {key: self.kernels[key].report for key in self.counts}
        floors = {
            key: count * _nominal_floor_us(reports[key]) for key, count in self.counts.items()
        }
        if self.policy.reproducible and self.is_measured:  # no clock may decide
            gaps, total = floors, sum(floors.values())
        else:
            gaps = {key: n * _own_us(reports[key]) - floors[key] for key, n in self.counts.items()}
            total = self.time_us
        bar = _WORTH_A_SEARCH * total * min(1, MODEL_BUDGET / self.policy.model_budget)
        found = [(region, gaps[key]) for key, region in self._distinct().items() if gaps[key] > bar]
        return sorted(found, key=lambda pair: -pair[1])

    def _distinct(self) -> dict[str, Region]:
        return {r.key: r for r in self.regions if r.host_reason is None}

    def _ask(self, region: Region, policy: Policy) -> Future[Outcome]:
        arguments = tuple(f"x{position}" for position in range(len(region.graph.inputs)))
        const = tuple(arguments[position] for position in region.const)
        future = self.pool.ask(
            Program(_UNNAMED, arguments, region.graph), replace(policy, const=const)
        )
        self._running[future] = region
        return future

    def _next(self) -> Sequence[tuple[Region, Outcome]]:
        """Wait for some searches to end, and keep each kernel that is the best so far."""
        done = wait(self._running, return_when=FIRST_COMPLETED).done
        ended = [(self._running.pop(future), future.result()) for future in done]
        for region, outcome in ended:
            self.cached &= not _is_news(outcome)
            if isinstance(outcome, Refused):
                self._lost |= outcome.code == LOST
                continue
            self.results.append(outcome)
            entry = key_of(outcome.winner, self.pool.target)
            self._entries[entry.digest] = region.key
            best = self.kernels.setdefault(region.key, outcome)
            # Times measured minutes apart say less than the search's own benchmark did.
            trusted = self.is_measured and _has_timed(outcome, best)
            if trusted or _is_as_fast(outcome.report, best.report):
                self.kernels[region.key] = outcome
        return ended

    def totals(self) -> dict[str, int]:
        searches = [result.report["search"] for result in self.results]
        return {n: sum(s[n] for s in searches) for n in ("enumerated", "proved", "profiled")}

    def tell(self, phase: str, best_us: float | None = None) -> None:
        if self._progress:
            if any(region.host_reason for region in self.regions):
                best_us = None  # it would pass for the time of the whole model
            enumerated, proved, profiled = self.totals().values()
            self._progress(Progress(phase, self.seconds, enumerated, proved, profiled, best_us))


def _has_timed(later: Compiled, earlier: Compiled) -> bool:
    """Whether a search got as far as the convolution algorithm that an earlier one chose."""
    chosen = {one["name"] for one in earlier.report.get("algorithms", ()) if one["chosen"]}
    return chosen <= {one["name"] for one in later.report.get("algorithms", ()) if one["time_us"]}


def _own_us(report: Mapping[str, Any]) -> float:
    """By the target's own timing, which is not that of a device that it simulates."""
    return float(before_measuring(report)["time_us"])


def _is_as_fast(later: Mapping[str, Any], earlier: Mapping[str, Any]) -> bool:
    """A search's kernel that a device has timed is not given up for a first kernel's simulation."""
    if "simulated" in later:
        return "simulated" not in earlier or bool(later["time_us"] <= earlier["time_us"])
    return _own_us(later) <= _own_us(earlier)


def _is_news(outcome: Outcome) -> bool:
    return isinstance(outcome, Refused) or not outcome.report["cached"]


def _nominal_floor_us(report: Mapping[str, Any]) -> float:
    """A measured target's `floor_us` is from a measurement, which must decide nothing."""
    return float(report["floor"]["nominal_us"] if "floor" in report else report["floor_us"])
