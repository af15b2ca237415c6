"""The contest on this machine: the estimate proposes kernels, and measuring them decides."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from statistics import median

from tilewright.hardware.kernel import Kernel
from tilewright.hardware.sweep_estimate import estimate_us
from tilewright.hardware.timing import Profile
from tilewright.program.graph import Graph
from tilewright.synthesis.candidates import Assembly, Candidate, Schedules, assemble, recipes_of
from tilewright.synthesis.contest import Contest
from tilewright.synthesis.fusion import Design
from tilewright.synthesis.recipes import counterpart
from tilewright.synthesis.stages import Infeasible, Stage
from tilewright.synthesis.sweeps.climbing import Climber
from tilewright.synthesis.sweeps.racing import RUNS, Track, profile_of, scaled
from tilewright.synthesis.sweeps.recipes import sweeps_following
from tilewright.synthesis.sweeps.schedule import SweepSchedule
from tilewright.synthesis.winner import Recipe
from tilewright.synthesis.workshop import Workshop

_DESIGNS_RACED, _DESIGNS_TUNED = 6, 2
_WORTH_RACING, _WORTH_TUNING = 1.6, 1.12  # times the best estimate, and the best time
_FINAL_RUNS, _LEAST_FINAL_RUNS = 25, 4
_FINAL_SHARE = 0.25  # of the time that is left


class MeasuredContest(Contest):
    """In a reproducible search the estimate decides, and times are only reported."""

    def __init__(self, source: Graph, workshop: Workshop) -> None:
        super().__init__(source, workshop)
        assert workshop.target.processor
        self.processor, self.track = workshop.target.processor, Track(source, workshop)
        self.climber, self.by_estimate = Climber(self.track), workshop.policy.reproducible

    def first_schedules(self, design: Design) -> list[SweepSchedule]:
        return [self.climber.best(stage) for stage, _ in design.staging.stages]

    def tuned_schedules(self, design: Design, count: int) -> list[list[SweepSchedule]]:
        if self.by_estimate:
            tuners = (self.workshop.sweep_tuner(stage) for stage, _ in design.staging.stages)
            return [[tuner.leaders()[0].schedule for tuner in tuners]]
        self.climber.climb(design.staging)
        return [self.first_schedules(design)]

    def shortlist(self, designs: Sequence[Design]) -> list[Design]:
        """The leaders by the estimate race with their quick schedules."""
        close = [design for design in designs if design.score < _WORTH_RACING * designs[0].score]
        close = close[: self.track.affordable(_DESIGNS_RACED, share=0.25)]
        if self.by_estimate or len(close) < 2:
            return list(designs[: _DESIGNS_TUNED if self.by_estimate else 1])
        kernels = [assemble(d.staging, self.first_schedules(d)).kernel for d in close]
        times = {d: t.time_us for d, t in zip(close, self.track.race(kernels), strict=True) if t}
        ranked = sorted(times, key=times.__getitem__)[:_DESIGNS_TUNED]
        return [design for design in ranked if times[design] < _WORTH_TUNING * times[ranked[0]]]

    def followed(self, design: Design, recipes: Sequence[Recipe]) -> list[SweepSchedule]:
        return [
            sweeps_following(recipe, stage, self.processor, recipe.blocks)
            for (stage, _), recipe in zip(design.staging.stages, recipes, strict=True)
        ]

    def adapted(self, design: Design, recipes: Sequence[Recipe]) -> list[SweepSchedule]:
        return [self._adapted(stage, recipes) for stage, _ in design.staging.stages]

    def _adapted(self, stage: Stage, recipes: Sequence[Recipe]) -> SweepSchedule:
        """An axis that was one block may stay one block, or keep that block's size."""
        if (position := counterpart(stage, recipes)) is None:
            raise Infeasible("a stage has no counterpart at the nearest shape")
        recipe, tuner = recipes[position], self.workshop.sweep_tuner(stage)
        cut = {axis: size for axis, size in recipe.blocks.items() if axis not in recipe.whole}
        options = (sweeps_following(recipe, stage, self.processor, b) for b in (cut, recipe.blocks))
        return min(map(tuner.estimated, options), key=lambda found: found.score).schedule

    def time_us(self, design: Design, schedules: Schedules, exact: bool) -> float:
        (timed,) = self.track.race([assemble(design.staging, schedules).kernel])
        if not timed:
            raise Infeasible("it could not be measured")
        return timed.time_us

    def _timed(self, assembly: Assembly, exact: bool) -> Profile | None:
        return self._beside(self.ranking[:1], assembly.kernel)

    def _beside(
        self, rivals: Sequence[Candidate], *new: Kernel, runs: int = RUNS
    ) -> Profile | None:
        """The machine's speed drifts, so those that sit out keep their ratios to the rivals."""
        kernels = [*(rival.assembly.kernel for rival in rivals), *new]
        times = self.track.race(kernels, runs)
        profiles = [profile_of(k, t) if t else None for k, t in zip(kernels, times, strict=True)]
        fresh = {rival: own for rival, own in zip(rivals, profiles, strict=False) if own}
        if fresh:
            drift = median(own.time_us / rival.profile.time_us for rival, own in fresh.items())
            for candidate in self.ranking:
                candidate.profile = fresh.get(candidate) or scaled(candidate.profile, drift)
        return profiles[-1]

    def close(self) -> None:
        """All who are ranked run once more, together, as often as there is time for."""
        ranking = self.ranking
        each = _FINAL_SHARE * self.workshop.left / len(ranking)
        runs = int(min(each / self.track.run_share, _FINAL_RUNS))
        if runs >= _LEAST_FINAL_RUNS and self.workshop.policy.strategy == "profile":
            with self.workshop.attempt():
                self._beside(ranking, runs=runs)

    def retime(self, keep_faster: bool) -> None:
        leader, before = self.ranking[0], {found: found.profile for found in self.ranking}
        self._beside([leader])
        if keep_faster and before[leader].time_us < leader.profile.time_us:
            for found, profile in before.items():
                found.profile = profile

    def rank(self, candidate: Candidate) -> float:
        if self.by_estimate:
            return estimate_us(candidate.assembly.kernel.body, self.processor)
        return candidate.profile.time_us

    def _leads(self, candidate: Candidate) -> bool:
        """Any may, when it is measured again."""
        return True

    def _fault(self, candidate: Candidate) -> str | None:
        shrunk = partial(self._shrunk, recipes=recipes_of(candidate.schedules))
        return self._recorded(candidate, self.rehearser.sweeps(candidate.design, shrunk))

    def _shrunk(self, stage: Stage, recipes: Sequence[Recipe]) -> SweepSchedule:
        """Only the folds' choices change any value. A stage that was cut into pieces differently
        at full size has no counterpart there, and is scheduled afresh."""
        if (position := counterpart(stage, recipes)) is None:
            return self.climber.best(stage)
        return sweeps_following(recipes[position], stage, self.processor, {})
