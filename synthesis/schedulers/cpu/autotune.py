"""Improves a design's schedules by measurement. Each kernel of a race tries something new in every
stage at once, since the stages are timed apart."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from tilewright.synthesis.fusion.partition import Staging
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.candidates import Assembly
from tilewright.synthesis.schedulers.cpu.benchmarker import Track
from tilewright.synthesis.schedulers.cpu.schedule import SweepSchedule
from tilewright.synthesis.schedulers.cpu.tuning import SweepTuner

_RIVALS = 7  # of the best so far, in one race
_MOST_RACES = 6
_SMALL_US = 30  # a kernel below this gets one race, and one more for each tenfold
_GAIN = 0.985  # less is within the noise
_WORTH_TRYING = 1.3  # times the estimate of the best so far
_SLIGHT = 0.015  # of the kernel's time: such a stage is left as it is


class Climber:
    def __init__(
        self,
        track: Track,
        tuner: Callable[[Stage], SweepTuner],
        assemble: Callable[[Staging, Sequence[SweepSchedule]], Assembly],
    ) -> None:
        self.track, self.tuner, self.assemble = track, tuner, assemble
        self._best: dict[Stage, SweepSchedule] = {}
        self._tried: dict[Stage, set[str]] = {}
        self._times: dict[Stage, float] = {}

    def best(self, stage: Stage) -> SweepSchedule:
        return self._best.get(stage) or self.tuner(stage).first().schedule

    def climb(self, staging: Staging) -> None:
        stages, stale = [stage for stage, _ in staging.stages], 0
        for number in range(_MOST_RACES):
            count = self.track.affordable(_RIVALS + 1, share=0.6) - 1
            total = sum(map(self._time, stages))
            if stale == 2 or (number and total < _SMALL_US * 10 ** ((number - 1) / 2)):
                return
            if count < 1:
                self.track.context.budget.cuts += 1
                return
            heavy = (s for s in dict.fromkeys(stages) if self._time(s) >= _SLIGHT * total)
            rivals = {stage: self._rivals(stage, count) for stage in heavy}
            if not any(rivals.values()):
                return
            stale = 0 if self._race(staging, rivals) else stale + 1

    def _time(self, stage: Stage) -> float:
        return self._times.get(stage) or self.tuner(stage).first().score

    def _rivals(self, stage: Stage, count: int) -> list[SweepSchedule]:
        text = self.tuner(stage).text
        tried, chosen = self._tried.setdefault(stage, {text(self.best(stage))}), []
        for schedule in self._proposals(stage):
            if (own := text(schedule)) not in tried:
                tried.add(own)
                chosen.append(schedule)
                if len(chosen) == count:
                    break
        return chosen

    def _proposals(self, stage: Stage) -> Iterator[SweepSchedule]:
        """Other local optima of the estimate, then each kind of move in turn."""
        tuner, best = self.tuner(stage), self.best(stage)
        most = _WORTH_TRYING * tuner.estimated(best).score
        yield from (found.schedule for found in tuner.leaders() if found.score < most)
        for rank in itertools.zip_longest(*tuner.neighbours(best)):
            yield from (found.schedule for found in rank if found and found.score < most)

    def _race(self, staging: Staging, rivals: dict[Stage, list[SweepSchedule]]) -> bool:
        """Whether any stage gained."""
        stages = [stage for stage, _ in staging.stages]

        def entry(rank: int) -> Sequence[SweepSchedule]:
            options = ([self.best(stage), *rivals.get(stage, ())] for stage in stages)
            return [some[rank] if rank < len(some) else some[0] for some in options]

        entries = [entry(rank) for rank in range(1 + max(map(len, rivals.values())))]
        assemblies = [self.assemble(staging, schedules) for schedules in entries]
        times: dict[Stage, dict[SweepSchedule, float]] = {}
        outcomes = self.track.race([assembly.kernel for assembly in assemblies])
        for schedules, assembly, timed in zip(entries, assemblies, outcomes, strict=True):
            for schedule, own in zip(schedules, assembly.stages, strict=True) if timed else ():
                assert timed
                known = times.setdefault(schedule.stage, {})
                known.setdefault(schedule, sum(timed.statements_us[own]))
        return sum(self._keep_fastest(stage, own) for stage, own in times.items()) > 0

    def _keep_fastest(self, stage: Stage, times: dict[SweepSchedule, float]) -> bool:
        fastest, before = min(times, key=times.__getitem__), times.get(self.best(stage))
        gains = before is None or times[fastest] < _GAIN * before
        self._best[stage] = fastest if gains else self.best(stage)
        self._times[stage] = times[self._best[stage]]
        return gains
