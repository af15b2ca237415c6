"""The scheduler for this machine: the cost model proposes kernels, and benchmarks decide."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from functools import cache
from statistics import median
from typing import ClassVar, cast

from tilewright.hardware.backend import Json, backend_of
from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.ir.kernel import Buffer, Kernel
from tilewright.hardware.measure.benchmark import WRONG, Timed
from tilewright.hardware.profile import Profile
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.ranges import Sizes
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.convolution.cost_model import ConvolutionCosts, Work
from tilewright.synthesis.convolution.match import Convolution, Rewriting
from tilewright.synthesis.errors import NoProvedKernel
from tilewright.synthesis.fusion.partition import Partition
from tilewright.synthesis.fusion.search import FusionPlan
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.base import SCHEDULERS, Phase, Scheduler
from tilewright.synthesis.schedulers.candidates import Candidate, Lowered
from tilewright.synthesis.schedulers.cpu import small_calls
from tilewright.synthesis.schedulers.cpu.autotune import (
    RUNS,
    Autotuner,
    Benchmarker,
    profile_of,
    scaled,
)
from tilewright.synthesis.schedulers.cpu.lowering import lower
from tilewright.synthesis.schedulers.cpu.schedule import CpuSchedule, replayed, trace_of
from tilewright.synthesis.schedulers.cpu.tuning import CpuTuner
from tilewright.synthesis.schedulers.loop_nest import Namer
from tilewright.synthesis.schedulers.trace import ScheduleTrace

_FUSIONS_BENCHMARKED, _FUSIONS_TUNED = 6, 2
_WORTH_BENCHMARKING, _WORTH_TUNING = 1.6, 1.12  # times the best estimate, and the best time
_FINAL_RUNS, _LEAST_FINAL_RUNS = 25, 4
_FINAL_SHARE = 0.25  # of the time that is left
_SWEEP_SECONDS = 0.05  # for each size
_STRIDED = 1.5  # times as long, for a product whose vectors skip elements
_IN_ONE_STAGE = 1.25  # and for products that share a stage, where their rows stay short
_PASS = 4  # multiply-adds, in the time of one elementwise operation


class _ConvolutionCosts(ConvolutionCosts):
    reach, has_caches = 1.05, True  # the estimate is less certain than a chip's

    def product_ns(self, product: Node, depth: int, conv: Convolution) -> float:
        steps = (conv.step(label) for label in conv.pixels if conv.extents[label] > 1)
        skips = product is conv.node and not conv.has_channels_last and min(steps, default=1) > 1
        return product.multiply_adds / self.target.peak_for(DType.F32) * (_STRIDED if skips else 1)

    def total_ns(self, work: Work, rewriting: Rewriting) -> float:
        """What was prepared is read behind the product."""
        products = work.products * (_IN_ONE_STAGE if rewriting.needs_cache else 1)
        passes = _PASS * work.mapped / self.target.peak_for(DType.F32)
        return passes + work.stored - work.prepared + max(products, work.traffic + work.prepared)


def _tuners(context: Context) -> Callable[[Stage], CpuTuner]:
    target, frugal = cast(CpuTarget, context.target), context.policy.workspace_limit is not None
    return cache(lambda stage: CpuTuner(stage, target, context.tick, frugal))


class CpuScheduler(Scheduler[CpuTarget, CpuSchedule]):
    """In a reproducible search the estimate decides, and times are only reported."""

    # The baseline comes last, and takes over what was measured on its stages.
    phases: ClassVar[Mapping[Phase, float]] = {
        Phase.PARTITION: 0.3,
        Phase.TUNE: 0.7,
        Phase.ALGORITHMS: 0.72,
        Phase.BASELINE: 0.8,
    }
    convolution_costs, times_drift = _ConvolutionCosts, True

    def __init__(self, source: Graph, context: Context) -> None:
        super().__init__(source, context)
        self.tuner, self.benchmarker = context.shared(_tuners), Benchmarker(source, context)
        self.autotuner = Autotuner(self.benchmarker, self.tuner, self.assemble)
        self.by_estimate = context.policy.reproducible

    @property
    def panel_widths(self) -> Sequence[int]:
        """Those of the best register tiles."""
        vectors = (2, 3, 1) if self.target.registers < 32 else (4, 3, 2, 1)
        return [count * self.target.lanes for count in vectors]

    @property
    def dot_groups(self) -> Mapping[DType, int]:
        return {dtype: dot.group for dot in self.target.dots.values() for dtype in dot.dtypes}

    def initial(self, stage: Stage) -> CpuSchedule:
        return self.autotuner.best(stage)

    def score(self, stage: Stage) -> float:
        return self.tuner(stage).first().time_us

    def estimate_us(self, schedule: CpuSchedule) -> float:
        return self.tuner(schedule.stage).estimated(schedule).time_us

    def lower(self, schedule: CpuSchedule, buffers: Mapping[str, Buffer], namer: Namer) -> Lowered:
        return Lowered(lower(schedule, buffers, namer))

    def record(self, schedule: CpuSchedule) -> ScheduleTrace:
        return trace_of(schedule)

    def replay(self, trace: ScheduleTrace, stage: Stage, blocks: Mapping[str, int]) -> CpuSchedule:
        return replayed(trace, stage, self.target, blocks)

    def describe(self, schedule: CpuSchedule) -> Json:
        return {
            "axes": dict(schedule.stage.axes),
            "blocks": dict(schedule.stage.axes) | {a: schedule.blocks[a] for a in schedule.looped},
            "order": list(schedule.order),
            "instructions": sorted(map(str, schedule.microkernels)),
        }

    def shortlist(self, fusions: Sequence[FusionPlan]) -> list[FusionPlan]:
        """The best by the estimate are benchmarked with their initial schedules."""
        close = [f for f in fusions if f.score < _WORTH_BENCHMARKING * fusions[0].score]
        close.sort(key=lambda fusion: fusion.score * self.skew(fusion))
        fusions = [*close, *fusions[len(close) :]]
        close = close[: self.benchmarker.affordable(_FUSIONS_BENCHMARKED, share=0.25)]
        if self.by_estimate or len(close) < 2:
            return list(fusions[: _FUSIONS_TUNED if self.by_estimate else 1])
        built = [self.assemble(f.partition, self.schedules(f, self.initial)) for f in close]
        outcomes = zip(close, self.benchmarker.benchmark([a.kernel for a in built]), strict=True)
        times = {fusion: timed.time_us * self.skew(fusion) for fusion, timed in outcomes if timed}
        ranked = sorted(times, key=times.__getitem__)[:_FUSIONS_TUNED]
        return [fusion for fusion in ranked if times[fusion] < _WORTH_TUNING * times[ranked[0]]]

    def tune(self, fusion: FusionPlan, count: int) -> Sequence[Sequence[CpuSchedule]]:
        if self.by_estimate:
            return [self.schedules(fusion, lambda s: self.tuner(s).local_optima()[0].schedule)]
        self.autotuner.tune(fusion.partition)
        return super().tune(fusion, count)

    def profile(self, kernel: Kernel, exact: bool) -> Profile | None:
        return self._beside([], 0, kernel)

    def time_at(self, kernel: Kernel, sizes: Sizes) -> float | None:
        """This also tests the compiled code there, which the proof does not cover."""
        with closing(self.benchmarker.bench.at(self.source, sizes)) as bench:
            (outcome,) = bench.benchmark([kernel.versions[kernel.choice(sizes)]], _SWEEP_SECONDS)
        if not isinstance(outcome, Timed) and outcome.reason.startswith(WRONG):
            raise NoProvedKernel(f"the compiled kernel is refused: at {sizes}, {outcome.reason}")
        return outcome.time_us if isinstance(outcome, Timed) else None

    def preparing(self, kernel: Kernel) -> AbstractContextManager[object]:
        return self.benchmarker.bench.builder.building(kernel)

    def compare(self, kernel: Kernel, ranked: Sequence[Candidate], exact: bool) -> Profile | None:
        return self._beside(ranked, 1, kernel)

    def rank(self, candidate: Candidate) -> float:
        if self.by_estimate:
            return backend_of(self.target).estimate_us(candidate.assembly.kernel.body)
        return candidate.profile.time_us

    @property
    def splits_ranges(self) -> bool:
        return not self.by_estimate and bool(small_calls.ladder(self.source))

    def small_partition(self, fusion: FusionPlan) -> Partition:
        graph, nodes = fusion.variant.graph.at(small_calls.retuned(self.source))
        cuts = [nodes[node] for node in fusion.partition.cuts]
        return self.partitioner(graph, cuts, fusion.merged, fusion.partition)

    def for_small_calls(self, best: Candidate) -> tuple[Sequence[CpuSchedule], int] | None:
        partition, ladder = self.small_partition(best.fusion), small_calls.ladder(self.source)
        other = CpuScheduler(partition.graph, self.context)
        other.autotuner.tune(partition, rounds=1)
        schedules = [other.initial(stage) for stage, _ in partition.stages]
        kernels = best.assembly.kernel, self.assemble(partition, schedules).kernel
        most = small_calls.crossover(*kernels, ladder, self.benchmarker)
        return (schedules, most) if most else None

    def skew(self, fusion: FusionPlan, schedules: Sequence[CpuSchedule] | None = None) -> float:
        if not self.source.dims:
            return 1
        chosen = schedules or self.schedules(fusion, self.initial)
        found = [self.tuner(schedule.stage).estimated(schedule) for schedule in chosen]
        return sum(e.score for e in found) / sum(e.time_us for e in found) if found else 1

    def finish(self, ranked: Sequence[Candidate]) -> None:
        """All run once more, together, as often as there is time for."""
        each = _FINAL_SHARE * self.context.budget.left / len(ranked)
        runs = int(min(each / self.benchmarker.run_share, _FINAL_RUNS))
        if runs >= _LEAST_FINAL_RUNS and self.context.policy.strategy == "profile":
            with self.context.attempt():
                self._beside(ranked, len(ranked), runs=runs)

    def retime(self, ranked: Sequence[Candidate], keep_faster: bool) -> None:
        before = [found.profile for found in ranked]
        self._beside(ranked, 1)
        if keep_faster and before[0].time_us < ranked[0].profile.time_us:
            for found, profile in zip(ranked, before, strict=True):
                found.profile = profile

    def _beside(
        self, ranked: Sequence[Candidate], count: int, *new: Kernel, runs: int = RUNS
    ) -> Profile | None:
        """Benchmarks the best `count` with the new ones, and gives the last one's profile. The
        machine's speed drifts, so the rest keep their ratios to these."""
        kernels = [*(found.assembly.kernel for found in ranked[:count]), *new]
        times = self.benchmarker.benchmark(kernels, runs)
        profiles = [profile_of(k, t) if t else None for k, t in zip(kernels, times, strict=True)]
        fresh = {found: own for found, own in zip(ranked[:count], profiles, strict=False) if own}
        if fresh:
            drift = median(own.time_us / found.profile.time_us for found, own in fresh.items())
            for candidate in ranked:
                candidate.profile = fresh.get(candidate) or scaled(candidate.profile, drift)
        return profiles[-1]


SCHEDULERS.register("cpu", CpuScheduler)
