"""Improves a fusion plan's schedules by measurement. Each kernel of a benchmark tries something new
in every stage at once, since the stages are timed apart."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from tilewright.synthesis.fusion.partition import Partition
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.candidates import Assembly
from tilewright.synthesis.schedulers.cpu.benchmarker import Benchmarker
from tilewright.synthesis.schedulers.cpu.schedule import CpuSchedule
from tilewright.synthesis.schedulers.cpu.tuning import CpuTuner

_RIVALS = 7  # of the best so far, in one benchmark
_MOST_BENCHMARKS = 6
_SMALL_US = 30  # a kernel below this gets one benchmark, and one more for each tenfold
_GAIN = 0.985  # less is within the noise
_WORTH_TRYING = 1.3  # times the estimate of the best so far
_SLIGHT = 0.015  # of the kernel's time: such a stage is left as it is


class Autotuner:
    def __init__(
        self,
        benchmarker: Benchmarker,
        tuner: Callable[[Stage], CpuTuner],
        assemble: Callable[[Partition, Sequence[CpuSchedule]], Assembly],
    ) -> None:
        self.benchmarker, self.tuner, self.assemble = benchmarker, tuner, assemble
        self._best: dict[Stage, CpuSchedule] = {}
        self._tried: dict[Stage, set[str]] = {}
        self._times: dict[Stage, float] = {}

    def best(self, stage: Stage) -> CpuSchedule:
        return self._best.get(stage) or self.tuner(stage).first().schedule

    def tune(self, partition: Partition) -> None:
        stages, stale = [stage for stage, _ in partition.stages], 0
        for number in range(_MOST_BENCHMARKS):
            count = self.benchmarker.affordable(_RIVALS + 1, share=0.6) - 1
            total = sum(map(self._time, stages))
            if stale == 2 or (number and total < _SMALL_US * 10 ** ((number - 1) / 2)):
                return
            if count < 1:
                self.benchmarker.context.budget.cuts += 1
                return
            heavy = (s for s in dict.fromkeys(stages) if self._time(s) >= _SLIGHT * total)
            rivals = {stage: self._rivals(stage, count) for stage in heavy}
            if not any(rivals.values()):
                return
            stale = 0 if self._benchmark(partition, rivals) else stale + 1

    def _time(self, stage: Stage) -> float:
        return self._times.get(stage) or self.tuner(stage).first().score

    def _rivals(self, stage: Stage, count: int) -> list[CpuSchedule]:
        text = self.tuner(stage).text
        tried, chosen = self._tried.setdefault(stage, {text(self.best(stage))}), []
        for schedule in self._proposals(stage):
            if (own := text(schedule)) not in tried:
                tried.add(own)
                chosen.append(schedule)
                if len(chosen) == count:
                    break
        return chosen

    def _proposals(self, stage: Stage) -> Iterator[CpuSchedule]:
        """Other local optima of the estimate, then each kind of move in turn."""
        tuner, best = self.tuner(stage), self.best(stage)
        most = _WORTH_TRYING * tuner.estimated(best).score
        yield from (found.schedule for found in tuner.leaders() if found.score < most)
        for rank in itertools.zip_longest(*tuner.neighbours(best)):
            yield from (found.schedule for found in rank if found and found.score < most)

    def _benchmark(self, partition: Partition, rivals: dict[Stage, list[CpuSchedule]]) -> bool:
        """Whether any stage gained."""
        stages = [stage for stage, _ in partition.stages]

        def entry(rank: int) -> Sequence[CpuSchedule]:
            options = ([self.best(stage), *rivals.get(stage, ())] for stage in stages)
            return [some[rank] if rank < len(some) else some[0] for some in options]

        entries = [entry(rank) for rank in range(1 + max(map(len, rivals.values())))]
        assemblies = [self.assemble(partition, schedules) for schedules in entries]
        times: dict[Stage, dict[CpuSchedule, float]] = {}
        outcomes = self.benchmarker.benchmark([assembly.kernel for assembly in assemblies])
        for schedules, assembly, timed in zip(entries, assemblies, outcomes, strict=True):
            for schedule, own in zip(schedules, assembly.stages, strict=True) if timed else ():
                assert timed
                known = times.setdefault(schedule.stage, {})
                known.setdefault(schedule, sum(timed.statements_us[own]))
        return sum(self._keep_fastest(stage, own) for stage, own in times.items()) > 0

    def _keep_fastest(self, stage: Stage, times: dict[CpuSchedule, float]) -> bool:
        fastest, before = min(times, key=times.__getitem__), times.get(self.best(stage))
        gains = before is None or times[fastest] < _GAIN * before
        self._best[stage] = fastest if gains else self.best(stage)
        self._times[stage] = times[self._best[stage]]
        return gains
