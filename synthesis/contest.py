"""Kernels compete: each is proved, then timed, and gated if it takes the lead."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from tilewright.hardware.timing import Profile
from tilewright.program.graph import Graph
from tilewright.synthesis.candidates import Assembly, Candidate, Schedules, proved, recipes_of
from tilewright.synthesis.fusion import Design, may_win
from tilewright.synthesis.rehearsal import Rehearser
from tilewright.synthesis.rewrites import Variant
from tilewright.synthesis.winner import Recipe
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.gate import Failed, Passed

_SCHEDULES_PROFILED = 4  # of each design
_WITHIN_REACH = 1.1  # times the best: a design's other schedules are tried only from there


class Contest(ABC):
    """How stages are scheduled and kernels are timed depends on the kind of target."""

    def __init__(self, source: Graph, workshop: Workshop) -> None:
        self.source, self.workshop = source, workshop
        self.rehearser = Rehearser(source, workshop)
        self.gated: dict[Candidate, Passed] = {}
        self._entered: dict[object, Candidate | None] = {}

    @abstractmethod
    def first_schedules(self, design: Design) -> Schedules:
        """The estimate's first choices, which may be unfit to run."""

    def quick_schedules(self, design: Design) -> Schedules:
        return self.first_schedules(design)

    @abstractmethod
    def tuned_schedules(self, design: Design, count: int) -> Sequence[Schedules]:
        """The best few for the whole design."""

    @abstractmethod
    def followed(self, design: Design, recipes: Sequence[Recipe]) -> Schedules:
        """The schedules that these recipes were written from."""

    @abstractmethod
    def adapted(self, design: Design, recipes: Sequence[Recipe]) -> Schedules:
        """The choices that were made for the same design at other sizes."""

    @abstractmethod
    def time_us(self, design: Design, schedules: Schedules, exact: bool) -> float:
        """Of a kernel that does not compete."""

    @abstractmethod
    def _timed(self, assembly: Assembly, exact: bool) -> Profile | None:
        """None if it was dropped."""

    @abstractmethod
    def _fault(self, candidate: Candidate) -> str | None:
        """Puts it through the gate."""

    def _recorded(self, candidate: Candidate, outcome: Passed | Failed) -> str | None:
        if isinstance(outcome, Failed):
            return f"a kernel failed the float gate {outcome.reason}"
        self.gated[candidate] = outcome
        return None

    def _cannot_win(self, design: Design, schedules: Schedules) -> bool:
        return False

    def _leads(self, candidate: Candidate) -> bool:
        best = self.workshop.best_us
        return best is None or candidate.profile.time_us < best

    def shortlist(self, designs: Sequence[Design]) -> list[Design] | None:
        """The designs to tune, if the contest knows better than their scores."""
        return None

    def close(self) -> None:  # noqa: B027
        """No more will enter."""

    def retime(self, keep_faster: bool) -> None:  # noqa: B027
        """Time the leader again, if times can change, for comparing it with another contest's."""

    @property
    def ranking(self) -> list[Candidate]:
        """Fastest first."""
        return sorted(filter(None, self._entered.values()), key=self.rank)

    def rank(self, candidate: Candidate) -> float:
        return candidate.profile.time_us

    def is_safe(self, variant: Variant) -> bool:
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

    def enter(self, design: Design, schedules: Schedules, stands: bool = False) -> Candidate | None:
        """One that `stands` is ranked even if its bound shows that it cannot win."""
        key = _identity(design, schedules)
        if key not in self._entered or (stands and not self.ranking):
            self._entered[key] = None
            self._entered[key] = self._judged(design, schedules, stands)
        return self._entered[key]

    def known(self, design: Design, schedules: Schedules) -> Candidate | None:
        return self._entered.get(_identity(design, schedules))

    def _judged(self, design: Design, schedules: Schedules, stands: bool) -> Candidate | None:
        workshop, began = self.workshop, self.workshop.spent
        workshop.require(workshop.reserve)
        workshop.counts["kernels"] += 1
        if not stands and self._cannot_win(design, schedules):
            workshop.drop("its lower bound is above the best time")
            return None
        proof = proved(design, schedules, workshop)
        if not (timed := proof and self._timed(proof.assembly, exact=stands)) or not proof:
            return None
        workshop.counts["profiled"] += 1
        found = Candidate(design, tuple(schedules), *proof, timed)
        if self._leads(found):
            if fault := self._fault(found):
                workshop.drop(fault)
                return None
            workshop.reserve = workshop.spent - began
            workshop.improve(self.rank(found))
        return found


def _identity(design: Design, schedules: Schedules) -> object:
    """Equal schedules may be found twice, as different objects."""
    choices = (
        (r.outlines[0], r.choices[0], *r.blocks.values(), r.order, r.online, r.narrow)
        for r in recipes_of(schedules)
    )
    return design.variant.graph, *choices
