"""Kernels compete: each is proved, then timed, and gated if it takes the lead."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tilewright.hardware.estimate import estimate
from tilewright.program.graph import Graph
from tilewright.synthesis.candidates import Candidate, admitted, assemble
from tilewright.synthesis.fusion import Design, may_win
from tilewright.synthesis.recipes import recipe_of
from tilewright.synthesis.rehearsal import Rehearser
from tilewright.synthesis.schedule import Schedule
from tilewright.synthesis.stages import Stage
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.gate import Failed, Passed

_MOST_BAN_ROUNDS = 5
_SCHEDULES_PROFILED = 4  # of each design
_WITHIN_REACH = 1.1  # times the best: a design's other schedules are tried only from there


class Contest:
    def __init__(self, source: Graph, workshop: Workshop, heeds_ranges: bool = True) -> None:
        self.source, self.workshop, self.heeds_ranges = source, workshop, heeds_ranges
        self.rehearser = Rehearser(source, workshop)
        self.gated: dict[Candidate, Passed | Failed] = {}
        self._entered: dict[object, Candidate | None] = {}

    @property
    def ranking(self) -> list[Candidate]:
        """Fastest first."""
        return sorted(filter(None, self._entered.values()), key=lambda c: c.profile.time_us)

    def is_safe(self, variant: Graph) -> bool:
        with self.workshop.attempt():
            outcome = self.rehearser.variant(variant)
            if not isinstance(outcome, Failed):
                return True
            self.workshop.drop(f"a variant failed the float gate {outcome.reason}")
        return False

    def enter_quickly(self, design: Design, stands: bool = False) -> Candidate | None:
        with self.workshop.attempt():
            return self.enter(design, self.quick_schedules(design), stands)
        return None

    def enter_tuned(self, design: Design) -> None:
        workshop = self.workshop
        with workshop.attempt():
            workshop.checkpoint()
            if not may_win(design.staging, workshop):
                return
            workshop.counts["tuned"] += 1
            for schedules in self.tuned_schedules(design, _SCHEDULES_PROFILED):
                found = None
                with workshop.attempt():
                    found = self.enter(design, schedules)
                reach = _WITHIN_REACH * (workshop.best_us or 0)
                if found and (found.profile.time_us > reach or workshop.expired()):
                    break

    def enter(
        self, design: Design, schedules: Sequence[Schedule], stands: bool = False
    ) -> Candidate | None:
        """One that `stands` is ranked even if its bound shows that it cannot win; and if nothing
        else is there, even if it fails the floating-point gate."""
        key = _identity(design, schedules)
        if key not in self._entered or (stands and not self.ranking):
            self._entered[key] = None
            self._entered[key] = self._judged(design, schedules, stands)
        return self._entered[key]

    def known(self, design: Design, schedules: Sequence[Schedule]) -> Candidate | None:
        return self._entered.get(_identity(design, schedules))

    def _judged(
        self, design: Design, schedules: Sequence[Schedule], stands: bool
    ) -> Candidate | None:
        workshop, began = self.workshop, self.workshop.spent
        workshop.require(workshop.reserve)
        workshop.counts["kernels"] += 1
        if not stands and self._cannot_win(design, schedules):
            workshop.drop("its lower bound is above the best time")
            return None
        found = admitted(design, schedules, workshop, exact=stands)
        if found and (workshop.best_us is None or found.profile.time_us < workshop.best_us):
            if (fault := self._fault(found)) and not (stands and workshop.best_us is None):
                workshop.drop(fault)
                return None
            workshop.reserve = workshop.spent - began
            workshop.improve(found.profile.time_us)
        return found

    def _cannot_win(self, design: Design, schedules: Sequence[Schedule]) -> bool:
        target, best = self.workshop.target, self.workshop.best_us
        if best is None:
            return False
        body = assemble(design.staging, schedules).kernel.body
        return target.launch_us + estimate(body, target).bound >= best

    def _fault(self, candidate: Candidate) -> str | None:
        rehearsal = self.rehearser.kernel(candidate.design, candidate.schedules)
        self.gated[candidate] = rehearsal.outcome
        if isinstance(rehearsal.outcome, Failed):
            return f"a kernel failed the float gate {rehearsal.outcome.reason}"
        # A schedule that uses a function in spite of its ban has no other way.
        avoidable = rehearsal.strays.difference(*(s.selector.bans for s in candidate.schedules))
        if avoidable and self.heeds_ranges:
            return "a kernel took a function outside its valid range"
        return None

    def quick_schedules(self, design: Design) -> list[Schedule]:
        return self.within_range(design, lambda stage: self.workshop.first(stage).schedule)

    def within_range(self, design: Design, choose: Callable[[Stage], Schedule]) -> list[Schedule]:
        """Where a function leaves its valid range on the gate's inputs, it is banned, and its
        stage's schedule is chosen again."""
        for _ in range(_MOST_BAN_ROUNDS):
            schedules = [choose(stage) for stage, _ in design.staging.stages]
            if not self._bans_more(design, schedules):
                break
        return schedules

    def tuned_schedules(self, design: Design, count: int) -> list[list[Schedule]]:
        """The best few for the whole design."""
        ranked: dict[Stage, list[Schedule]] = {}

        def tuned(stage: Stage) -> Schedule:
            ranked[stage] = [found.schedule for found in self.workshop.best(stage, count)]
            return ranked[stage][0]

        self.quick_schedules(design)
        self.within_range(design, tuned)
        each = [ranked[stage] for stage, _ in design.staging.stages]
        ranks = range(max(map(len, each)))
        return [[some[min(rank, len(some) - 1)] for some in each] for rank in ranks]

    def _bans_more(self, design: Design, schedules: Sequence[Schedule]) -> bool:
        before = self.workshop.bans
        if any(way.form.restrictions for s in schedules for way in s.plan.values()):
            self.workshop.require(self.workshop.reserve)
            self.workshop.bans |= self.rehearser.kernel(design, schedules).strays
        return self.workshop.bans != before


def _identity(design: Design, schedules: Sequence[Schedule]) -> object:
    """Equal schedules may be found twice, as different objects."""
    recipes = map(recipe_of, schedules)
    choices = (
        (r.outlines[0], r.choices[0], *r.blocks.values(), r.order, r.online) for r in recipes
    )
    return design.variant.graph, *choices
