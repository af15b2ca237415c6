"""The time that a kernel is compared with: one tuned stage for each operator of the source."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from tilewright.synthesis.candidates import Candidate
from tilewright.synthesis.contest import Contest
from tilewright.synthesis.fusion import Design, fits_workspace, unfused
from tilewright.synthesis.rewrites import Variant

Tuning = Literal["full", "cut short", "none"]


@dataclass(frozen=True)
class Baseline:
    time_us: float | None = None  # none if it was never built
    tuning: Tuning = "none"
    design: Design | None = None
    candidate: Candidate | None = None  # if it was proved and ranked too


def baseline_of(contest: Contest, tune: bool, enter: bool) -> Baseline:
    """With `enter`, the baseline competes too. If there is no time or no way to lower it, it
    has no time."""
    workshop = contest.workshop
    with workshop.attempt():
        with workshop.until(share=1.0):
            design = unfused(Variant(contest.source), workshop)
        enter = enter and fits_workspace(design.staging, workshop)
        if tune and not workshop.expired():
            with workshop.attempt():
                return _tuned(design, contest, enter)
        return _untuned(design, contest, enter)
    return Baseline()


def _untuned(design: Design, contest: Contest, enter: bool) -> Baseline:
    """While it is only timed it may use any function, which can only make it faster."""
    workshop = contest.workshop
    schedules = contest.first_schedules(design)
    found = contest.known(design, schedules)
    time_us = found.profile.time_us if found else contest.time_us(design, schedules, exact=False)
    if enter and time_us < (workshop.best_us or 0):
        found = contest.enter_quickly(design)
    return Baseline(found.profile.time_us if found else time_us, "none", design, found)


def _tuned(design: Design, contest: Contest, enter: bool) -> Baseline:
    workshop, found = contest.workshop, None
    before = workshop.cuts
    schedules = contest.tuned_schedules(design, 1)[0]
    tuning: Tuning = "full" if workshop.cuts == before else "cut short"
    if enter and (tuning == "full" or design.score < (workshop.best_us or 0)):
        with workshop.attempt():
            found = contest.enter(design, schedules, stands=True)
    if found:
        return Baseline(found.profile.time_us, tuning, design, found)
    return Baseline(contest.time_us(design, schedules, exact=tuning == "full"), tuning, design)
