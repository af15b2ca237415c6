"""The scheduler for GPUs: the cost model proposes kernels, and any times decide."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import ClassVar, cast

from tilewright.hardware.backend import Json, backend_of
from tilewright.hardware.gpu.runtime.bench import GpuBench, start_runner
from tilewright.hardware.gpu.runtime.compiler import Refused, builds_of
from tilewright.hardware.gpu.target import GpuTarget
from tilewright.hardware.ir.instances import kernel_at
from tilewright.hardware.ir.kernel import Buffer, Kernel, Loop, computes
from tilewright.hardware.measure.benchmark import WRONG
from tilewright.hardware.profile import Event, Profile
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.holding import in_float32, overflows_early
from tilewright.program.ir.operators import Contract
from tilewright.program.ir.ranges import Sizes, usual_sizes
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.errors import NoProvedKernel
from tilewright.synthesis.fusion.cuts import moved_from
from tilewright.synthesis.fusion.partition import Partition, Partitioner
from tilewright.synthesis.fusion.search import FusionPlan
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.base import SCHEDULERS, Phase, Scheduler
from tilewright.synthesis.schedulers.candidates import Candidate, Lowered
from tilewright.synthesis.schedulers.gpu.autotune import Autotuner, one_round
from tilewright.synthesis.schedulers.gpu.lowering import lower
from tilewright.synthesis.schedulers.gpu.schedule import GpuSchedule, replayed, trace_of
from tilewright.synthesis.schedulers.gpu.tuning import GpuTuner
from tilewright.synthesis.schedulers.loop_nest import Namer
from tilewright.synthesis.schedulers.trace import ScheduleTrace

ENGINE = "gpu"
_FUSIONS_TIMED, _FUSIONS_TUNED = 4, 2
_WORTH_TIMING, _WORTH_TUNING = 1.5, 1.15  # times the best estimate, and the best time
_SLIGHT = 0.02  # of the kernel's time: such a stage is left as it is
_TIMINGS = 15


@dataclass(frozen=True)
class GpuPartitioner(Partitioner):
    splits_padding: ClassVar[bool] = False  # a mask costs less than a launch

    def __call__(
        self,
        graph: Graph,
        cuts: Collection[Node],
        merge: bool = True,
        like: Partition | None = None,
    ) -> Partition:
        """A factor that is computed in a product's stage is rounded to the program's dtype. So one
        that needs the range of float32 is stored."""
        if overflows_early(graph.storage):
            factors = (
                o for n in graph.nodes if isinstance(n.operator, Contract) for o in n.operands
            )
            cuts = {*cuts, *in_float32(graph).intersection(map(moved_from, factors))}
        return super().__call__(graph, cuts, merge, like)


def _autotuners(context: Context) -> Callable[[Stage], Autotuner]:
    target, frugal = cast(GpuTarget, context.target), context.policy.workspace_limit is not None
    return cache(lambda stage: Autotuner(GpuTuner(stage, target, context.tick, frugal), context))


class GpuScheduler(Scheduler[GpuTarget, GpuSchedule]):
    """Without a GPU, and in a reproducible search, the estimate decides."""

    phases: ClassVar[Mapping[Phase, float]] = {
        Phase.PARTITION: 0.3,
        Phase.TUNE: 0.7,
        Phase.ALGORITHMS: 0.75,
        Phase.BASELINE: 0.8,
    }
    partitioning = GpuPartitioner

    def __init__(self, source: Graph, context: Context) -> None:
        super().__init__(source, context)
        self.autotuner, self.sizes = context.shared(_autotuners), usual_sizes(source.dims)
        self.measures = self.target.timing == "measured"
        self.by_estimate = context.policy.reproducible or not self.measures
        if self.measures:
            start_runner()

    def initial(self, stage: Stage) -> GpuSchedule:
        return self.autotuner(stage).best

    def score(self, stage: Stage) -> float:
        return self.estimate_us(self.autotuner(stage).tuner.first)

    def estimate_us(self, schedule: GpuSchedule) -> float:
        return self.autotuner(schedule.stage).tuner.estimate_us(schedule)

    def lower(self, schedule: GpuSchedule, buffers: Mapping[str, Buffer], namer: Namer) -> Lowered:
        return Lowered(lower(schedule, buffers, namer))

    def record(self, schedule: GpuSchedule) -> ScheduleTrace:
        return trace_of(schedule)

    def replay(self, trace: ScheduleTrace, stage: Stage, blocks: Mapping[str, int]) -> GpuSchedule:
        return replayed(trace, stage, blocks)

    def describe(self, schedule: GpuSchedule) -> Json:
        axes, order = dict(schedule.stage.axes), list(schedule.order)
        return {
            "axes": axes,
            "blocks": schedule.widths,
            "order": order,
            "instructions": schedule.words,
        }

    def _autotuners(self, *fusions: FusionPlan) -> list[Autotuner]:
        stages = (stage for fusion in fusions for stage, _ in fusion.partition.stages)
        return [*map(self.autotuner, dict.fromkeys(stages))]

    def schedules(
        self, fusion: FusionPlan, choose: Callable[[Stage], GpuSchedule]
    ) -> Sequence[GpuSchedule]:
        chosen = super().schedules(fusion, choose)
        for schedule in chosen:
            self.autotuner(schedule.stage).begin(schedule)
        return [self.autotuner(schedule.stage).fitting(schedule) for schedule in chosen]

    def shortlist(self, fusions: Sequence[FusionPlan]) -> list[FusionPlan]:
        """The best by the estimate get one round of tuning."""
        close = [f for f in fusions if f.score < _WORTH_TIMING * fusions[0].score][:_FUSIONS_TIMED]
        if self.by_estimate or len(close) < 2:
            return close[:_FUSIONS_TUNED]
        one_round(self._autotuners(*close), self.context)
        close.sort(key=self._time_us)
        return [
            f
            for f in close[:_FUSIONS_TUNED]
            if self._time_us(f) < _WORTH_TUNING * self._time_us(close[0])
        ]

    def _time_us(self, fusion: FusionPlan) -> float:
        stages = enumerate(fusion.partition.stages)
        return sum(
            self.autotuner(stage).time_us * fusion.partition.runs(at) for at, (stage, _) in stages
        )

    def tune(self, fusion: FusionPlan, count: int) -> Sequence[Sequence[GpuSchedule]]:
        """The proof may fail to join the parts of an online sum, so the second has none."""
        while not (self.by_estimate or self.context.budget.expired()):
            least = _SLIGHT * self._time_us(fusion)
            heavy = [own for own in self._autotuners(fusion) if own.time_us >= least]
            if not one_round(heavy, self.context):
                break
        best = self.schedules(fusion, self._by_estimate if self.by_estimate else self.initial)
        whole = [replace(s, split="", parts=1) if s.stage.bit_exact else s for s in best]
        return [best, whole] if whole != best else [best]

    def _by_estimate(self, stage: Stage) -> GpuSchedule:
        return self.autotuner(stage).tuner.local_optima()[0]

    @cached_property
    def _bench(self) -> GpuBench:
        return self.context.closing.enter_context(
            closing(GpuBench(self.source, self.target, self.sizes))
        )

    @contextmanager
    def preparing(self, kernel: Kernel) -> Iterator[None]:
        for build in builds_of(kernel, self.target, self.sizes):
            build.begin()
        yield

    def _is_fit(self, kernel: Kernel) -> bool:
        try:
            with self.preparing(kernel):
                for build in builds_of(kernel, self.target, self.sizes):
                    build.require_fit(self.target, spills=True)
            if self.measures:
                self._bench.require_right(kernel)
        except Refused as refusal:
            self.context.stats.drop(str(refusal))
            return False
        return True

    def profile(self, kernel: Kernel, exact: bool) -> Profile | None:
        if not self.measures:
            return self._estimated(kernel)
        return self.compare(kernel, (), exact)

    def compare(self, kernel: Kernel, ranked: Sequence[Candidate], exact: bool) -> Profile | None:
        if not self._is_fit(kernel):
            return None
        if not self.measures:
            return self._estimated(kernel)
        (time_us,) = self._bench.times_us([kernel], _TIMINGS)
        self.context.stats.counts["measured"] += 1
        return _profile(kernel, [("all launches", time_us)]) if math.isfinite(time_us) else None

    def _estimated(self, kernel: Kernel) -> Profile:
        estimate, loops = (
            backend_of(self.target).estimate_us,
            (s for s in kernel.body if isinstance(s, Loop)),
        )
        times = [([*computes((loop,))][-1].result.buffer.name, estimate((loop,))) for loop in loops]
        return _profile(kernel, times or [("nothing", self.target.launch_us)])

    def time_at(self, kernel: Kernel, sizes: Sizes) -> float | None:
        """With a GPU this also tests the compiled code there, which the proof does not cover."""
        if not self.measures:
            return backend_of(self.target).estimate_us(kernel_at(kernel, sizes).body)
        with closing(GpuBench(self.source, self.target, sizes)) as bench:
            try:
                bench.require_right(kernel)
            except Refused as refusal:
                if str(refusal).startswith(WRONG):
                    raise NoProvedKernel(
                        f"the compiled kernel is refused: at {sizes}, {refusal}"
                    ) from None
                return None
            return next(filter(math.isfinite, bench.times_us([kernel], _TIMINGS)), None)

    def rank(self, candidate: Candidate) -> float:
        if self.measures and self.by_estimate:
            return backend_of(self.target).estimate_us(candidate.assembly.kernel.body)
        return candidate.profile.time_us


def _profile(kernel: Kernel, times: Sequence[tuple[str, float]]) -> Profile:
    *starts, total = itertools.accumulate((time for _, time in times), initial=0.0)
    events = (
        Event(ENGINE, name, start, time, None)
        for (name, time), start in zip(times, starts, strict=True)
    )
    return Profile(total, {ENGINE: total}, sum(1 for _ in computes(kernel.body)), tuple(events))


SCHEDULERS.register("gpu", GpuScheduler)
