"""What one search shares among its candidates: the clock, the solver and the tuned stages."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from tilewright.hardware.target import Target
from tilewright.program.terms import subterms
from tilewright.synthesis.policy import Progress
from tilewright.synthesis.repertoire import Match
from tilewright.synthesis.selection import Ban, Selector, indexless
from tilewright.synthesis.stages import Stage
from tilewright.synthesis.tuning import Tuner
from tilewright.synthesis.ways import Ways
from tilewright.verifier.solver import Solver
from tilewright.verifier.verdicts import Proved, Verdict


@dataclass
class Workshop:
    target: Target
    solver: Solver
    budget: float
    listener: Callable[[Progress], None] | None = None
    started: float = field(default_factory=time.monotonic)
    activity: str = ""
    share: float = 1.0  # of the budget, by which the activity must end
    dropped: list[str] = field(default_factory=list)  # why candidates were
    enumerated: int = 0
    proved: int = 0
    profiled: int = 0
    best_us: float | None = None
    cut_short: bool = False
    bans: frozenset[Ban] = frozenset()
    verdicts: dict[Match, Verdict] = field(default_factory=dict)
    _ways: dict[tuple[Stage, bool], Ways] = field(default_factory=dict)
    _tuners: dict[tuple[Stage, frozenset[Ban]], Tuner] = field(default_factory=dict)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def expired(self) -> bool:
        """Whether the activity is out of time. Ask only where a yes cuts work short."""
        over = self.seconds > self.budget * self.share
        self.cut_short |= over
        return over

    def begin(self, activity: str, share: float) -> None:
        self.activity, self.share = activity, share
        self.report()

    def improve(self, time_us: float) -> None:
        self.best_us = min(time_us, self.best_us or time_us)
        self.report()

    def report(self) -> None:
        if self.listener:
            counts = self.enumerated, self.proved, self.profiled
            self.listener(Progress(self.activity, self.seconds, *counts, self.best_us))

    def _tick(self) -> bool:
        self.enumerated += 1
        if self.enumerated % 32 == 0:
            self.report()
        return not self.expired()

    def is_proved(self, match: Match) -> bool:
        if match not in self.verdicts:
            self.verdicts[match] = match.prove(self.solver)
        return isinstance(self.verdicts[match], Proved)

    def selector(self, stage: Stage, narrow: bool, bans: frozenset[Ban]) -> Selector:
        if (stage, narrow) not in self._ways:
            self._ways[stage, narrow] = Ways(stage, self.target, narrow)
        return Selector(self._ways[stage, narrow], bans, self.is_proved)

    def tuner(self, stage: Stage) -> Tuner:
        terms = set(subterms(*(indexless(store.term) for store in stage.stores)))
        bans = frozenset(ban for ban in self.bans if ban[0] in terms)
        if (stage, bans) not in self._tuners:
            self._tuners[stage, bans] = Tuner(partial(self.selector, stage, bans=bans), self._tick)
        return self._tuners[stage, bans]
