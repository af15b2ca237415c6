"""The contest on a simulated chip: schedules choose instructions, and the simulator times."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from tilewright.hardware.estimate import estimate
from tilewright.hardware.kernel import Buffer, Kernel
from tilewright.hardware.timing import FULL_DETAIL, Profile, profile
from tilewright.program.graph import Graph
from tilewright.synthesis.candidates import Assembly, Candidate, Schedules, assemble
from tilewright.synthesis.contest import Contest
from tilewright.synthesis.fusion import Design
from tilewright.synthesis.lowering import lower
from tilewright.synthesis.nest import Namer
from tilewright.synthesis.recipes import counterpart, followed
from tilewright.synthesis.schedule import Schedule
from tilewright.synthesis.stages import Infeasible, Stage
from tilewright.synthesis.winner import Recipe
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.gate import in_turn

_MOST_BAN_ROUNDS = 5
_QUICK_DETAIL = 4_000  # instructions simulated one by one; the rest of each loop is extrapolated
_EVENT_COST = 2e-5  # what a reproducible search counts for each, in seconds of its budget


class SimulatedContest(Contest):
    def __init__(self, source: Graph, workshop: Workshop, heeds_ranges: bool = True) -> None:
        super().__init__(source, workshop)
        self.heeds_ranges = heeds_ranges

    def first_schedules(self, design: Design) -> list[Schedule]:
        return [self.workshop.first(stage).schedule for stage, _ in design.staging.stages]

    def quick_schedules(self, design: Design) -> list[Schedule]:
        return self._within_range(design, lambda stage: self.workshop.first(stage).schedule)

    def tuned_schedules(self, design: Design, count: int) -> list[list[Schedule]]:
        ranked: dict[Stage, list[Schedule]] = {}

        def tuned(stage: Stage) -> Schedule:
            ranked[stage] = [found.schedule for found in self.workshop.best(stage, count)]
            return ranked[stage][0]

        self.quick_schedules(design)
        self._within_range(design, tuned)
        each = [ranked[stage] for stage, _ in design.staging.stages]
        ranks = range(max(map(len, each)))
        return [[some[min(rank, len(some) - 1)] for some in each] for rank in ranks]

    def followed(self, design: Design, recipes: Sequence[Recipe]) -> list[Schedule]:
        return [
            followed(own, self.workshop.selector(stage, own.narrow, frozenset()), own.blocks)
            for (stage, _), own in zip(design.staging.stages, recipes, strict=True)
        ]

    def adapted(self, design: Design, recipes: Sequence[Recipe]) -> list[Schedule]:
        return self._within_range(design, lambda stage: self._adapted(stage, recipes))

    def _adapted(self, stage: Stage, recipes: Sequence[Recipe]) -> Schedule:
        """An axis that was one block may stay one block, or keep that block's size."""
        if (position := counterpart(stage, recipes)) is None:
            raise Infeasible("a stage has no counterpart at the nearest shape")
        recipe, workshop = recipes[position], self.workshop
        selector = workshop.selector(stage, recipe.narrow, workshop.bans_in(stage))
        cut = {axis: size for axis, size in recipe.blocks.items() if axis not in recipe.whole}
        options = [followed(recipe, selector, blocks, True) for blocks in (cut, recipe.blocks)]
        workshop.counts["enumerated"] += len(options)
        return min(options, key=_estimated)

    def time_us(self, design: Design, schedules: Schedules, exact: bool) -> float:
        kernel = assemble(design.staging, schedules).kernel
        return self._simulated(kernel, FULL_DETAIL if exact else _QUICK_DETAIL).time_us

    def _timed(self, assembly: Assembly, exact: bool) -> Profile:
        """Unless `exact`, it is simulated in full detail only if it may lead."""
        best = None if exact else self.workshop.best_us
        timed = self._simulated(assembly.kernel, _QUICK_DETAIL if best else FULL_DETAIL)
        if best and timed.time_us < best and len(timed.events) < timed.instructions:
            return self._simulated(assembly.kernel, FULL_DETAIL)
        return timed

    def _simulated(self, kernel: Kernel, detail: int) -> Profile:
        timed = profile(kernel.body, self.workshop.target, detail)
        self.workshop.counted += _EVENT_COST * len(timed.events)
        return timed

    def _cannot_win(self, design: Design, schedules: Schedules) -> bool:
        target, best = self.workshop.target, self.workshop.best_us
        if best is None:
            return False
        body = assemble(design.staging, schedules).kernel.body
        return target.launch_us + estimate(body, target).bound >= best

    def _fault(self, candidate: Candidate) -> str | None:
        schedules = [own for own in candidate.schedules if isinstance(own, Schedule)]
        outcomes = (one.outcome for one in self.rehearser.kernel(candidate.design, schedules))
        if fault := self._recorded(candidate, in_turn(outcomes)):
            return fault
        # A schedule that uses a function in spite of its ban has no other way.
        strays = next(self.rehearser.kernel(candidate.design, schedules)).strays
        avoidable = strays.difference(*(s.selector.bans for s in schedules))
        if avoidable and self.heeds_ranges:
            return "a kernel took a function outside its valid range"
        return None

    def _within_range(self, design: Design, choose: Callable[[Stage], Schedule]) -> list[Schedule]:
        """Where a function leaves its valid range on the gate's inputs, it is banned, and its
        stage's schedule is chosen again."""
        for _ in range(_MOST_BAN_ROUNDS):
            schedules = [choose(stage) for stage, _ in design.staging.stages]
            if not self._bans_more(design, schedules):
                break
        return schedules

    def _bans_more(self, design: Design, schedules: Sequence[Schedule]) -> bool:
        before = self.workshop.bans
        if any(way.form.restrictions for s in schedules for way in s.plan.values()):
            self.workshop.require(self.workshop.reserve)
            self.workshop.bans |= next(self.rehearser.kernel(design, schedules)).strays
        return self.workshop.bans != before


def _estimated(schedule: Schedule) -> float:
    stage, target = schedule.selector.stage, schedule.selector.target
    buffers = {name: Buffer(name, target.main_memory.name, *t) for name, t in stage.tensors}
    try:
        found = estimate(lower(schedule, buffers, Namer()).body, target)
    except Infeasible:
        return math.inf
    return math.inf if found.overflow else found.time
