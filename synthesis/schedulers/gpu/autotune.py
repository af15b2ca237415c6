"""Chooses among a stage's schedules by what Triton makes of them, and by their times."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from concurrent import futures
from functools import cache, cached_property
from typing import Any

from tilewright.hardware.gpu.runtime.bench import times_us
from tilewright.hardware.gpu.runtime.compiler import Refused, builds_of
from tilewright.hardware.ir.kernel import Kernel
from tilewright.program.ir.ranges import Sizes, dims_in, usual_sizes
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.schedulers.gpu.schedule import GpuSchedule
from tilewright.synthesis.schedulers.gpu.tuning import GpuTuner

_FIRST_ROUND, _ROUND, _MOST_ROUNDS = 12, 8, 8  # schedules in each, and rounds
_TIMINGS = 7  # of each schedule in a round
_GAIN = 0.99  # less is within the noise
_WORTH_TRYING = 1.6  # times the estimate of the best so far
_MOST_REFUSED = 8  # schedules that are compiled to find one that fits


class Autotuner:
    """For one stage, which it builds and times as a kernel of its own."""

    def __init__(self, tuner: GpuTuner, context: Context) -> None:
        self.tuner, self.context, self.target = tuner, context, tuner.target
        self.times: dict[GpuSchedule, float] = {}
        self._kernel = cache(lambda s: Kernel((*tuner.buffers.values(),), (), tuner.body(s)))
        self._builds = cache(lambda s: builds_of(self._kernel(s), self.target, self.sizes))
        self._tried: set[tuple[object, ...]] = set()
        self._stale = self._rounds = 0

    @cached_property
    def sizes(self) -> Sizes:
        dims = self._kernel(self.tuner.first).dims
        return usual_sizes([*dims, *dims_in(self.tuner.stage.axes)])

    @property
    def best(self) -> GpuSchedule:
        timed = (schedule for schedule, time in self.times.items() if math.isfinite(time))
        return min(timed, key=self.times.__getitem__, default=None) or self.tuner.first

    @property
    def time_us(self) -> float:
        return self.times.get(self.best) or self.tuner.estimate_us(self.best)

    def begin(self, schedule: GpuSchedule) -> list[futures.Future[Any]]:
        return [build.begin() for build in self._builds(schedule)]

    def fits(self, schedule: GpuSchedule, spills: bool = False) -> bool:
        try:
            for build in self._builds(schedule):
                build.require_fit(self.target, spills)
        except Refused as refusal:
            self.context.stats.drop(str(refusal))
            return False
        return True

    def fitting(self, wanted: GpuSchedule) -> GpuSchedule:
        """That one if it fits, or else the best by the estimate with clearly smaller blocks."""
        tried = [wanted]
        while not self.fits(tried[-1]):
            smaller = (
                s for s in self.tuner.ranked() if _footprint(s) < 0.8 * _footprint(tried[-1])
            )
            if len(tried) == _MOST_REFUSED or not (other := next(smaller, None)):
                if self.fits(tried[-1], spills=True):
                    break
                raise Infeasible("Triton compiled none of its schedules")
            tried.append(other)
        return tried[-1]

    def proposals(self) -> list[GpuSchedule]:
        """For the next round: first the estimate's choices, then the neighbours of the fastest."""
        tuner = self.tuner
        if self._stale > 1 or self._rounds == _MOST_ROUNDS:
            return []
        if not self._rounds:
            options = [*tuner.local_optima(), *tuner.seeds[: _FIRST_ROUND // 2], *tuner.ranked()]
        else:
            fastest = sorted(self.times, key=self.times.__getitem__)[:3]
            most = _WORTH_TRYING * tuner.estimate_us(self.best)
            options = [
                s for own in fastest for s in tuner.neighbours(own) if tuner.estimate_us(s) < most
            ]
        new = (schedule for schedule in options if self._is_new(schedule))
        return [*itertools.islice(new, _ROUND if self._rounds else _FIRST_ROUND)]

    def _is_new(self, schedule: GpuSchedule) -> bool:
        """Some choices have no effect."""
        key = tuple((build.request, build.printed.programs) for build in self._builds(schedule))
        known = key in self._tried
        self._tried.add(key)
        return not known

    def measure(self, schedules: Sequence[GpuSchedule]) -> None:
        """Beside the best so far."""
        ready = [*filter(self.fits, schedules)]
        before = [self.best] if self.times else []
        timed = [*before, *ready] if ready else []
        found = times_us([*map(self._kernel, timed)], self.target, self.sizes, _TIMINGS)
        if before and found and math.isfinite(drift := found[0] / self.times[before[0]]):
            self.times = {schedule: time * drift for schedule, time in self.times.items()}
        self.times |= {s: time for s, time in zip(timed, found, strict=True) if math.isfinite(time)}
        self.context.stats.counts["measured"] += len(ready)
        gained = found and (not before or min(found) < _GAIN * found[0])
        self._stale, self._rounds = 0 if gained else self._stale + 1, self._rounds + 1


def _footprint(schedule: GpuSchedule) -> float:
    return math.prod(schedule.widths.values()) * (1 + schedule.stages) / schedule.warps


def one_round(tuners: Sequence[Autotuner], context: Context) -> bool:
    """All compile at once. Whether any had something to try."""
    begun = {tuner: {own: tuner.begin(own) for own in tuner.proposals()} for tuner in tuners}
    building = [future for own in begun.values() for some in own.values() for future in some]
    done, late = futures.wait(building, max(context.budget.spare, 0))
    for future in late:
        future.cancel()
    for tuner, own in begun.items():
        if own:
            tuner.measure([schedule for schedule, some in own.items() if done.issuperset(some)])
    return any(begun.values())
