"""What one search shares among its candidates: the budget, the solver and the tuned stages."""

from __future__ import annotations

import gc
import math
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path

from tilewright.hardware.target import Target
from tilewright.program.terms import subterms
from tilewright.synthesis.ablation import Ablation, without_fused_instructions
from tilewright.synthesis.policy import Policy, Progress
from tilewright.synthesis.recipes import family, followed, recipe_of
from tilewright.synthesis.scoring import Tuned
from tilewright.synthesis.selection import Ban, Selector, indexless
from tilewright.synthesis.stages import Infeasible, Stage
from tilewright.synthesis.sweeps.tuning import SweepTuner
from tilewright.synthesis.tools import Tools, borrowed
from tilewright.synthesis.transplants import transplanted
from tilewright.synthesis.tuning import Tuner
from tilewright.synthesis.ways import Ways
from tilewright.verifier.solver import Solver
from tilewright.verifier.verdicts import SolverDied

Listener = Callable[[Progress], None]

_SOLVER_STEPS = 20_000_000  # for each query of a reproducible search
# What a reproducible search counts, in seconds of its budget.
_SCHEDULE_COST, _QUESTION_COST = 0.008, 0.0005
_NOMINAL_THREADS = 8
_GRACE = 0.04  # the share of the budget, and of 5 s at most, by which a last proof may overrun


class OutOfTime(Exception):
    """Ends the work on a candidate, once the search has a kernel without it."""


class _Interrupted(BaseException):
    """Carries a listener's exception past the handlers of failing candidates."""


class Workshop:
    def __init__(
        self,
        target: Target,
        solver: Solver | Tools,
        budget: float,
        policy: Policy | None = None,
        listener: Listener | None = None,
        ablation: Ablation | None = None,
    ) -> None:
        self.tools = solver if isinstance(solver, Tools) else Tools(solver)
        self.machine, self.solver, self.budget = target, self.tools.solver, budget
        self.policy, self.ablation = policy or Policy(), ablation or Ablation()
        self.target = _nominal(target) if self.policy.reproducible else target  # to choose for
        self.closing = ExitStack()  # what ends with the search
        self.listener, self.started = listener, time.monotonic()
        self.share = 1.0  # of the budget, by which the activity must end
        self.reserve = 0.0  # what it takes to prove, simulate and rehearse a kernel
        self.counted = 0.0  # stands in for the clock in a reproducible search
        self.cuts = 0  # times that the budget cut some work short
        self.counts = Counter[str]()
        self.dropped = Counter[str]()  # candidates, by the reason
        self.bugs: list[str] = []
        self.loads: list[bool] = []  # whether the machine was busy, at each look while measuring
        self.activities: list[tuple[str, float]] = []  # and when each began
        self.history: list[tuple[float, float]] = []  # each best time, and when it was found
        self.bans = frozenset[Ban]()
        self._ways: dict[tuple[Stage, bool], Ways] = {}
        self._tuners: dict[tuple[Stage, frozenset[Ban]], Tuner] = {}
        self._sweep_tuners: dict[Stage, SweepTuner] = {}
        self._bests: dict[object, list[Tuned]] = {}
        self._families: dict[object, Stage] = {}
        self._followers: dict[object, Tuned] = {}

    def aside(self, policy: Policy) -> Workshop:
        """For another kernel, on the same clock."""
        other = Workshop(self.machine, self.tools, self.budget, policy, ablation=self.ablation)
        other.started, other.closing, other.bugs = self.started, self.closing, self.bugs
        return other

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def spent(self) -> float:
        return self.counted if self.policy.reproducible else self.seconds

    @property
    def best_us(self) -> float | None:
        return self.history[-1][1] if self.history else None

    @property
    def spare(self) -> float:
        """Seconds until the activity must end."""
        return min(self.budget * self.share, self.budget - self.reserve) - self.spent

    def expired(self) -> bool:
        """Whether the activity is out of time. Ask only where a yes cuts work short."""
        self.counted += _QUESTION_COST
        over = self.spare < 0
        self.cuts += over
        return over

    @contextmanager
    def until(self, share: float) -> Iterator[None]:
        before, self.share = self.share, share
        try:
            yield
        finally:
            self.share = before

    def checkpoint(self) -> None:
        if self.history and self.expired():
            raise OutOfTime

    @property
    def left(self) -> float:
        """Until the very end. There is no end before there is a kernel."""
        grace = _GRACE * min(self.budget, 5)
        return self.budget + grace - self.spent if self.history else math.inf

    def require(self, seconds: float) -> None:
        if self.left < seconds:
            self.cuts += 1
            raise OutOfTime

    def proving(self) -> AbstractContextManager[None]:
        return nullcontext() if self.policy.reproducible else self.solver.limited(self.left)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """A candidate that fails is recorded, and the search goes on."""
        try:
            yield
        except OutOfTime:
            self.drop("the budget ran out")
        except Infeasible as error:
            self.drop(f"it cannot be lowered: {error}")
        except SolverDied:
            raise
        except MemoryError:
            if not self.history:
                raise
            self.cuts += 1
            self.drop("the memory ran out")
        except Exception as error:
            self._met(error)

    def _met(self, error: Exception) -> None:
        """A bug of ours. The warning lets the tests, which make it an error, fail on any."""
        said, place = f"{type(error).__name__}: {error}", traceback.extract_tb(error.__traceback__)
        self.drop(f"it met a bug: {said}")
        bug = f"{said[:300]} ({Path(place[-1].filename).name}:{place[-1].lineno})"
        if bug not in self.bugs:
            warnings.warn(f"a candidate met a bug: {bug}", RuntimeWarning, stacklevel=1)
            self.bugs.append(bug)

    def drop(self, reason: str) -> None:
        self.dropped[reason[:300]] += 1

    def begin(self, activity: str, share: float) -> None:
        self.activities.append((activity, self.seconds))
        self.share, self.tools.interrupt = share, lambda: self.require(0)
        self.report()

    def improve(self, time_us: float) -> None:
        if self.best_us is None or time_us < self.best_us:
            self.history.append((self.seconds, time_us))
        self.report()

    def conclude(self, time_us: float) -> None:
        """The winner's time, which may have been measured again since it took the lead."""
        self.history[-1] = self.history[-1][0], time_us

    def report(self) -> None:
        if self.listener and self.activities:
            counts = self.counts["enumerated"], self.counts["proved"], self.counts["profiled"]
            try:
                self.listener(Progress(self.activities[-1][0], self.seconds, *counts, self.best_us))
            except Exception as error:
                raise _Interrupted(error) from None

    def _tick(self) -> bool:
        self.counts["enumerated"] += 1
        self.counted += _SCHEDULE_COST
        if self.counts["enumerated"] % 32 == 0:
            self.report()
        return not self.expired()

    def selector(self, stage: Stage, narrow: bool, bans: frozenset[Ban]) -> Selector:
        if (stage, narrow) not in self._ways:
            ways = self._ways[stage, narrow] = Ways(stage, self.target, narrow)
            if not self.ablation.fused_instructions:
                without_fused_instructions(ways)
            ways.of = self.tools.interruptible(ways.of)
        return Selector(self._ways[stage, narrow], bans, self.tools.is_proved)

    def bans_in(self, stage: Stage) -> frozenset[Ban]:
        terms = set(subterms(*(indexless(store.term) for store in stage.stores if self.bans)))
        return frozenset(ban for ban in self.bans if ban[0] in terms)

    def tuner(self, stage: Stage) -> Tuner:
        bans = self.bans_in(stage)
        if (stage, bans) not in self._tuners:
            self._tuners[stage, bans] = Tuner(lambda n: self.selector(stage, n, bans), self._tick)
        return self._tuners[stage, bans]

    def sweep_tuner(self, stage: Stage) -> SweepTuner:
        if stage not in self._sweep_tuners:
            frugal = self.policy.workspace_limit is not None
            self._sweep_tuners[stage] = SweepTuner(stage, self.target, self._tick, frugal)
        return self._sweep_tuners[stage]

    def score(self, stage: Stage) -> float:
        """The estimate of its quick schedule, in microseconds."""
        return (
            self.sweep_tuner(stage).first() if self.target.processor else self.first(stage)
        ).score

    def first(self, stage: Stage) -> Tuned:
        """The stage's quick schedule, which an earlier search may have found."""
        bans, firsts = self.bans_in(stage), self.tools.firsts
        if (eldest := self._eldest(stage, bans)) != stage:
            return self._alike(self.first(eldest), stage)
        if (key := (stage, bans)) not in firsts:
            firsts[key] = self.tuner(stage).first()
        firsts.move_to_end(key)
        return firsts[key]

    def best(self, stage: Stage, count: int) -> list[Tuned]:
        """The stage's best schedules, or only its quick one if there is no time to tune it."""
        bans = self.bans_in(stage)
        if (eldest := self._eldest(stage, bans)) != stage:
            return [self._alike(tuned, stage) for tuned in self.best(eldest, count)[:1]]
        if (stage, bans, count) not in self._bests:
            if self.expired():
                return [self.first(stage)]
            self._bests[stage, bans, count] = self.tuner(stage).best(count)
        return self._bests[stage, bans, count]

    def _eldest(self, stage: Stage, bans: frozenset[Ban]) -> Stage:
        """The first stage of its family that this search met, and that is still in it."""
        eldest = self._families.setdefault(key := family(stage, bans), stage)
        if eldest != stage and family(eldest, self.bans_in(eldest)) != key:
            eldest = self._families[key] = stage
        return eldest

    def _alike(self, tuned: Tuned, stage: Stage) -> Tuned:
        if (key := (tuned, stage, bans := self.bans_in(stage))) not in self._followers:
            recipe = recipe_of(tuned.schedule)
            selector = self.selector(stage, recipe.narrow, bans)
            schedule = transplanted(tuned.schedule, selector)
            schedule = schedule or followed(recipe, selector, recipe.blocks)
            self._followers[key] = replace(tuned, schedule=schedule)
        return self._followers[key]


@cache
def _nominal(target: Target) -> Target:
    """With a fixed number of threads, so that the real number changes no choice and no bit."""
    if not (processor := target.processor):
        return target
    scale, rates = _NOMINAL_THREADS / processor.threads, target.peak_multiply_adds_per_ns
    return replace(
        target,
        processor=replace(processor, threads=_NOMINAL_THREADS),
        peak_bytes_per_ns=round(target.peak_bytes_per_ns * scale, 6),
        peak_multiply_adds_per_ns={dtype: round(n * scale, 6) for dtype, n in rates.items()},
    )


@contextmanager
def opened(
    target: Target,
    policy: Policy,
    listener: Listener | None = None,
    ablation: Ablation | None = None,
) -> Iterator[Workshop]:
    with _tools(target, policy, ablation) as tools, _rare_collections():
        workshop = Workshop(target, tools, policy.program_budget, policy, listener, ablation)
        try:
            with workshop.closing:
                yield workshop
        except _Interrupted as interruption:
            raise interruption.args[0] from None


@contextmanager
def _tools(target: Target, policy: Policy, ablation: Ablation | None) -> Iterator[Tools]:
    """A reproducible search must not depend on what came before it, nor others on an ablation."""
    if policy.reproducible or ablation:
        with Solver(steps=_SOLVER_STEPS if policy.reproducible else None) as solver:
            yield Tools(solver)
    else:
        with borrowed(target) as tools:
            yield tools


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A search keeps nearly all that it makes, so looking for cycles often only costs time."""
    before, rare = gc.get_threshold(), (100_000, 10, 10)
    gc.set_threshold(*rare)
    try:
        yield
    finally:
        if before != rare:  # else another thread's search will put it back
            gc.set_threshold(*before)
