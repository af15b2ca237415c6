"""The search's half of a back end: it schedules stages, lowers them, and profiles kernels."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum, auto
from functools import partial
from typing import Any, ClassVar, Generic, Protocol, TypeVar, cast

from tilewright.hardware.backend import Json, Registry, backend_of
from tilewright.hardware.ir.instances import kernel_at
from tilewright.hardware.ir.interpreter import execute
from tilewright.hardware.ir.kernel import Buffer, Call, Kernel, Statement
from tilewright.hardware.profile import Profile
from tilewright.hardware.target import Target
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph
from tilewright.program.ir.ranges import Sizes
from tilewright.program.ir.terms import Term
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.convolution.cost_model import ConvolutionCosts
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.partition import Partition, Partitioner
from tilewright.synthesis.fusion.search import FusionPlan
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.fusion.updates import Scattering
from tilewright.synthesis.instructions.table import Match
from tilewright.synthesis.schedulers.candidates import Assembly, Candidate, Lowered
from tilewright.synthesis.schedulers.float_check import FloatCheck, bounds_tiles
from tilewright.synthesis.schedulers.loop_nest import Namer
from tilewright.synthesis.schedulers.matching import counterpart
from tilewright.synthesis.schedulers.scattering import compute_for_row, each_row
from tilewright.synthesis.schedulers.trace import ScheduleTrace
from tilewright.verifier.floats.differential import Failed, Gate, Passed, in_turn


class Phase(Enum):
    """Of a thorough search, once the program has been rewritten."""

    PARTITION = auto()
    BASELINE = auto()
    TUNE = auto()
    ALGORITHMS = auto()


class Scheduled(Protocol):
    @property
    def stage(self) -> Stage: ...


Own = TypeVar("Own", bound=Target)
S = TypeVar("S", bound=Scheduled)


class Scheduler(ABC, Generic[Own, S]):
    """For the kernels of one program in one search. `S` is its schedule of a stage.

    A new back end needs only the abstract methods. Nothing that it makes is trusted."""

    # In their order, each with the share of the budget by which it must end.
    phases: ClassVar[Mapping[Phase, float]] = {
        Phase.PARTITION: 0.55,
        Phase.BASELINE: 0.7,
        Phase.TUNE: 0.95,
        Phase.ALGORITHMS: 0.95,
    }
    partitioning: ClassVar[type[Partitioner]] = Partitioner
    convolution_costs: ClassVar[type[ConvolutionCosts]] = ConvolutionCosts
    times_drift: ClassVar[bool] = False  # so that any candidate may come to be the best

    def __init__(self, source: Graph, context: Context) -> None:
        self.source, self.context, self.target = source, context, cast(Own, context.target)
        self.partitioner = self.partitioning(self.target)
        self.float_check = FloatCheck(source, self.partitioner)

    @property
    def panel_widths(self) -> Sequence[int]:
        """In which a weight is best stored for its product, the best first."""
        return ()

    @property
    def dot_groups(self) -> Mapping[DType, int]:
        """How many neighbours along a summed axis one instruction takes, by their dtype."""
        return {}

    # One stage.

    @abstractmethod
    def initial(self, stage: Stage) -> S:
        """A schedule that is quickly found. Raises `Infeasible` if there is none."""

    @abstractmethod
    def lower(self, schedule: S, buffers: Mapping[str, Buffer], namer: Namer) -> Lowered:
        """`buffers` has the buffer in main memory for each of the stage's tensors."""

    @abstractmethod
    def record(self, schedule: S) -> ScheduleTrace: ...

    @abstractmethod
    def replay(self, trace: ScheduleTrace, stage: Stage, blocks: Mapping[str, int]) -> S:
        """The stage may have other sizes. An axis that is not in `blocks` is one block."""

    @abstractmethod
    def describe(self, schedule: S) -> Json:
        """Its `axes`, `blocks`, `order` and `instructions`, for the report."""

    def scattered(self, lowered: Lowered, scatter: Scattering, namer: Namer) -> Lowered:
        """The loop that runs a scatter's stage for each row."""
        moved = partial(compute_for_row, scatter=scatter, counter=(counter := namer("row")))
        return Lowered((each_row(lowered.body, scatter, counter, moved),))

    def estimate_us(self, schedule: S) -> float:
        self.context.stats.counts["enumerated"] += 1
        try:
            lowered = self.lower(schedule, schedule.stage.buffers(self.target), Namer())
        except Infeasible:
            return math.inf
        return backend_of(self.target).estimate_us(lowered.body)

    def score(self, stage: Stage) -> float:
        """What fusion takes the stage to cost, in microseconds."""
        return self.estimate_us(self.initial(stage))

    def adapt(self, stage: Stage, traces: Sequence[ScheduleTrace]) -> S:
        """An axis that was one block may stay one block, or keep that block's size."""
        if (position := counterpart(stage, traces)) is None:
            raise Infeasible("a stage has no counterpart at the nearest shape")
        trace = traces[position]
        cut = {axis: size for axis, size in trace.blocks.items() if axis not in trace.whole}
        options = (self.replay(trace, stage, blocks) for blocks in (cut, trace.blocks))
        return min(options, key=self.estimate_us)

    # All stages of a fusion plan.

    def schedules(self, fusion: FusionPlan, choose: Callable[[Stage], S]) -> Sequence[S]:
        """Those that `choose` gives, if they are fit to run."""
        return [choose(stage) for stage, _ in fusion.partition.stages]

    def shortlist(self, fusions: Sequence[FusionPlan]) -> list[FusionPlan] | None:
        """The fusion plans to tune, if it knows better than their scores."""
        return None

    def tune(self, fusion: FusionPlan, count: int) -> Sequence[Sequence[S]]:
        """The best few, within the budget."""
        return [self.schedules(fusion, self.initial)]

    def tune_cheaply(self, stages: Sequence[Stage]) -> Mapping[Stage, S]:
        """The best schedules of as many as it can tune in a moment, only to be timed."""
        return {}

    def assemble(self, partition: Partition, schedules: Sequence[S]) -> Assembly:
        namer, origins = Namer(), dict[Call, tuple[Term, Match]]()
        body: list[Statement] = list(partition.scratch)
        ends = [len(body)]
        for position, schedule in enumerate(schedules):
            lowered = self.lower(schedule, partition.stages[position][1], namer)
            if scatter := partition.scatters.get(position):
                lowered = self.scattered(lowered, scatter, namer)
            body += lowered.body
            origins |= lowered.origins
            ends.append(len(body))
        holds = {buffer.name: node for buffer, node in partition.scratch.items()}
        tensors = partition.arguments, partition.results
        kernel = Kernel(*tensors, tuple(body), inplace=partition.graph.inplace)
        return Assembly(kernel, holds, origins, tuple(map(slice, ends, ends[1:])))

    def check_floats(self, fusion: FusionPlan, schedules: Sequence[S]) -> Passed | Failed:
        """Replays the schedules at the gate's sizes. A stage that was cut into pieces differently
        at full size has no counterpart there, and is scheduled afresh."""
        traces = list(map(self.record, schedules))

        def shrunk(stage: Stage) -> S:
            at = counterpart(stage, traces)
            return self.initial(stage) if at is None else self.replay(traces[at], stage, {})

        def outcome(gate: Gate, partition: Partition) -> Passed | Failed:
            replayed = [shrunk(stage) for stage, _ in partition.stages]
            kernel = self.assemble(partition, replayed).kernel
            tiled = bounds_tiles(fusion.variant)
            return gate.test(lambda inputs, _: execute(kernel, self.target, inputs).outputs, tiled)

        return in_turn(itertools.starmap(outcome, self.float_check.sizes(fusion)))

    def leaves_a_range(self, fusion: FusionPlan, schedules: Sequence[S]) -> bool:
        """Whether, on the gate's inputs, it needlessly takes a function where that is invalid."""
        return False

    # Whole kernels. `ranked` are the candidates so far, the best first.

    @abstractmethod
    def profile(self, kernel: Kernel, exact: bool) -> Profile | None:
        """None if it cannot be timed."""

    def time_at(self, kernel: Kernel, sizes: Sizes) -> float | None:
        """In microseconds, at other run-time sizes than the usual ones."""
        return backend_of(self.target).simulated_us(kernel_at(kernel, sizes))

    def preparing(self, kernel: Kernel) -> AbstractContextManager[object]:
        """Meanwhile another core may do what profiling the kernel will need."""
        return nullcontext()

    def lower_bound_us(self, kernel: Kernel) -> float:
        return 0

    def compare(self, kernel: Kernel, ranked: Sequence[Candidate], exact: bool) -> Profile | None:
        """The profile of a new candidate."""
        return self.profile(kernel, exact=True)

    def rank(self, candidate: Candidate) -> float:
        return candidate.profile.time_us

    @property
    def splits_ranges(self) -> bool:
        """Whether small calls may get schedules of their own, for which time must be left."""
        return False

    def small_partition(self, fusion: FusionPlan) -> Partition:
        """The one that such schedules are for. Only the usual values of its sizes differ."""
        return fusion.partition

    def for_small_calls(self, best: Candidate) -> tuple[Sequence[S], int] | None:
        """Schedules that are faster for results of up to so many elements, if it finds any."""
        return None

    def skew(self, fusion: FusionPlan, schedules: Sequence[S] | None = None) -> float:
        """The mean time across the run-time sizes' ranges, over the time at their usual values.
        The schedules are the initial ones unless they are given."""
        return 1

    def order(self, candidate: Candidate) -> float:
        return self.rank(candidate) * self.skew(candidate.fusion, candidate.schedules)

    def finish(self, ranked: Sequence[Candidate]) -> None:
        """No more will come."""

    def retime(self, ranked: Sequence[Candidate], keep_faster: bool) -> None:
        """If times drift, time the best again, for comparing it with another program's."""


AnyScheduler = Scheduler[Any, Any]
SCHEDULERS = Registry[type[AnyScheduler]]("tilewright.synthesis.schedulers.{}.scheduler")


def scheduler_for(source: Graph, context: Context) -> AnyScheduler:
    return SCHEDULERS[context.target.backend](source, context)
