"""The tuned stages of one search. Stages that differ only in constants are tuned once."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import cast

from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.program.ir.terms import subterms
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.accelerator.isel.covers import Covers, Sift, unfused_covers
from tilewright.synthesis.schedulers.accelerator.isel.selection import Ban, Selector, indexless
from tilewright.synthesis.schedulers.accelerator.replay import class_of, followed, trace_of
from tilewright.synthesis.schedulers.accelerator.scoring import Tuned
from tilewright.synthesis.schedulers.accelerator.transplants import transplanted
from tilewright.synthesis.schedulers.accelerator.tuning import Tuner


class Tuners:
    def __init__(self, context: Context) -> None:
        self._context, self.bans = context, frozenset[Ban]()
        self._covers: dict[tuple[Stage, bool], Covers] = {}
        self._tuners: dict[tuple[Stage, frozenset[Ban]], Tuner] = {}
        self._bests: dict[object, list[Tuned]] = {}
        self._classes: dict[object, Stage] = {}
        self._followers: dict[object, Tuned] = {}

    def selector(self, stage: Stage, narrow: bool, bans: frozenset[Ban]) -> Selector:
        context, session = self._context, self._context.session
        if (stage, narrow) not in self._covers:
            sift: Sift = list if context.ablation.fused_instructions else unfused_covers
            target = cast(AcceleratorTarget, context.target)
            self._covers[stage, narrow] = Covers(stage, target, narrow, sift, session.interrupt)
        return Selector(self._covers[stage, narrow], bans, session.is_proved)

    def _tuner(self, stage: Stage) -> Tuner:
        if (key := (stage, bans := self.bans_in(stage))) not in self._tuners:
            selector = partial(self.selector, stage, bans=bans)
            self._tuners[key] = Tuner(selector, self._context.tick)
        return self._tuners[key]

    def bans_in(self, stage: Stage) -> frozenset[Ban]:
        terms = set(subterms(*(indexless(store.term) for store in stage.stores if self.bans)))
        return frozenset(ban for ban in self.bans if ban[0] in terms)

    def first(self, stage: Stage) -> Tuned:
        """The stage's quick schedule, which an earlier search may have found."""
        bans, firsts = self.bans_in(stage), self._context.session.firsts
        if (representative := self._representative(stage, bans)) != stage:
            return self._alike(self.first(representative), stage)
        if (key := (stage, bans)) not in firsts:
            firsts[key] = self._tuner(stage).first()
        firsts.move_to_end(key)
        return cast(Tuned, firsts[key])

    def best(self, stage: Stage, count: int) -> list[Tuned]:
        """The stage's best schedules, or only its quick one if there is no time to tune it."""
        bans = self.bans_in(stage)
        if (representative := self._representative(stage, bans)) != stage:
            return [self._alike(tuned, stage) for tuned in self.best(representative, count)[:1]]
        if (stage, bans, count) not in self._bests:
            if self._context.budget.expired():
                return [self.first(stage)]
            self._bests[stage, bans, count] = self._tuner(stage).best(count)
        return self._bests[stage, bans, count]

    def _representative(self, stage: Stage, bans: frozenset[Ban]) -> Stage:
        """The first stage of its family that this search met, and that is still in it."""
        representative = self._classes.setdefault(key := class_of(stage, bans), stage)
        if (
            representative != stage
            and class_of(representative, self.bans_in(representative)) != key
        ):
            representative = self._classes[key] = stage
        return representative

    def _alike(self, tuned: Tuned, stage: Stage) -> Tuned:
        if (key := (tuned, stage, bans := self.bans_in(stage))) not in self._followers:
            trace = trace_of(tuned.schedule)
            selector = self.selector(stage, trace.narrow, bans)
            schedule = transplanted(tuned.schedule, selector)
            schedule = schedule or followed(trace, selector, trace.blocks)
            self._followers[key] = replace(tuned, schedule=schedule)
        return self._followers[key]
