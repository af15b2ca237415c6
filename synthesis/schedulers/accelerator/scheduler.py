"""The scheduler for a chip: schedules choose instructions, and the simulator times them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from tilewright.hardware.accelerator.simulator.estimate import estimate
from tilewright.hardware.accelerator.simulator.events import profile
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.backend import Json
from tilewright.hardware.ir.kernel import Buffer, Kernel
from tilewright.hardware.profile import FULL_DETAIL, Profile
from tilewright.program.ir.graph import Graph, Node
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.convolution.cost_model import ConvolutionCosts
from tilewright.synthesis.convolution.match import Convolution
from tilewright.synthesis.fusion.axes import Axes
from tilewright.synthesis.fusion.partition import Partitioner
from tilewright.synthesis.fusion.search import FusionPlan
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.fusion.updates import Scattering
from tilewright.synthesis.schedulers.accelerator.isel.layouts import transposes_freely
from tilewright.synthesis.schedulers.accelerator.lowering.lower import lower
from tilewright.synthesis.schedulers.accelerator.lowering.scatters import scattered
from tilewright.synthesis.schedulers.accelerator.ranges import RangeCheck
from tilewright.synthesis.schedulers.accelerator.replay import replayed, trace_of
from tilewright.synthesis.schedulers.accelerator.schedule import Schedule
from tilewright.synthesis.schedulers.accelerator.tuning import Tuners
from tilewright.synthesis.schedulers.base import SCHEDULERS, Scheduler
from tilewright.synthesis.schedulers.candidates import Candidate, Lowered
from tilewright.synthesis.schedulers.loop_nest import Namer
from tilewright.synthesis.schedulers.trace import ScheduleTrace
from tilewright.verifier.floats.differential import Failed, Passed, in_turn

_MOST_BAN_ROUNDS = 5
_QUICK_DETAIL = 4_000  # instructions simulated one by one; the rest of each loop is extrapolated
_EVENT_COST = 2e-5  # what a reproducible search charges for each, in seconds


class _Partitioner(Partitioner):
    splits_padding = False

    def arranged(self, axes: Axes) -> Axes:
        return replace(axes, transposes=transposes_freely(self.target))

    def axis_to_split(self, axes: Axes) -> str | None:
        return axes.axis_to_split(self.target.work_memory.partitions)


class _ConvolutionCosts(ConvolutionCosts):
    def product_ns(self, product: Node, depth: int, conv: Convolution) -> float:
        """A matrix engine takes as long for a part of its square as for all of it. Without it,
        each partition does about one multiply-add in a nanosecond."""
        side, packed = (
            self.target.work_memory.partitions,
            product.multiply_adds // conv.node.multiply_adds,
        )
        sides = depth, conv.size(conv.features) * max(packed, 1)
        if conv.groups and sides[1] == 1:
            return product.multiply_adds / side
        padding = math.prod(side * math.ceil(n / side) / n for n in sides)
        return super().product_ns(product, depth, conv) * padding


class AcceleratorScheduler(Scheduler[AcceleratorTarget, Schedule]):
    partitioning, convolution_costs = _Partitioner, _ConvolutionCosts

    def __init__(self, source: Graph, context: Context) -> None:
        super().__init__(source, context)
        self.tuners = context.shared(Tuners)
        self._checked = RangeCheck(self, self.tuners)

    def initial(self, stage: Stage) -> Schedule:
        return self.tuners.first(stage).schedule

    def score(self, stage: Stage) -> float:
        return self.tuners.first(stage).score

    def lower(self, schedule: Schedule, buffers: Mapping[str, Buffer], namer: Namer) -> Lowered:
        return lower(schedule, buffers, namer)

    def scattered(self, lowered: Lowered, scatter: Scattering, namer: Namer) -> Lowered:
        return scattered(lowered, scatter, self.target, namer)

    def record(self, schedule: Schedule) -> ScheduleTrace:
        return trace_of(schedule)

    def replay(self, trace: ScheduleTrace, stage: Stage, blocks: Mapping[str, int]) -> Schedule:
        selector = self.tuners.selector(stage, trace.narrow, self.tuners.bans_in(stage))
        return replayed(trace, selector, blocks, heed_bans=True)

    def describe(self, schedule: Schedule) -> Json:
        return {
            "axes": dict(schedule.stage.extents),
            "blocks": dict(schedule.blocks),
            "order": list(schedule.order),
            "instructions": sorted({str(cover.form) for cover in schedule.selection.values()}),
        }

    def schedules(
        self, fusion: FusionPlan, choose: Callable[[Stage], Schedule]
    ) -> Sequence[Schedule]:
        """Where a function leaves its valid range on the gate's inputs, it is banned, and its
        stage's schedule is chosen again."""
        for _ in range(_MOST_BAN_ROUNDS):
            schedules, before = super().schedules(fusion, choose), self.tuners.bans
            if any(cover.form.restrictions for s in schedules for cover in s.selection.values()):
                self.context.budget.require(self.context.budget.reserve)
                self.tuners.bans |= next(self._checked(fusion, schedules)).out_of_range
            if self.tuners.bans == before:
                break
        return schedules

    def tune(self, fusion: FusionPlan, count: int) -> list[list[Schedule]]:
        ranked: dict[Stage, list[Schedule]] = {}

        def tuned(stage: Stage) -> Schedule:
            ranked[stage] = [found.schedule for found in self.tuners.best(stage, count)]
            return ranked[stage][0]

        self.schedules(fusion, self.initial)
        self.schedules(fusion, tuned)
        each = [ranked[stage] for stage, _ in fusion.partition.stages]
        ranks = range(max(map(len, each)))
        return [[some[min(rank, len(some) - 1)] for some in each] for rank in ranks]

    def tune_cheaply(self, stages: Sequence[Stage]) -> Mapping[Stage, Schedule]:
        return {stage: tuned.schedule for stage, tuned in self.tuners.cheap_bests(stages).items()}

    def check_floats(self, fusion: FusionPlan, schedules: Sequence[Schedule]) -> Passed | Failed:
        return in_turn(checked.outcome for checked in self._checked(fusion, schedules))

    def leaves_a_range(self, fusion: FusionPlan, schedules: Sequence[Schedule]) -> bool:
        """A schedule that uses a function in spite of its ban has no other choice."""
        found = next(self._checked(fusion, schedules)).out_of_range
        return bool(found.difference(*(schedule.selector.bans for schedule in schedules)))

    def profile(self, kernel: Kernel, exact: bool) -> Profile:
        timed = profile(kernel.body, self.target, FULL_DETAIL if exact else _QUICK_DETAIL)
        self.context.budget.charged += _EVENT_COST * len(timed.events)
        return timed

    def lower_bound_us(self, kernel: Kernel) -> float:
        return self.target.launch_us + estimate(kernel.body, self.target).bound

    def compare(self, kernel: Kernel, ranked: Sequence[Candidate], exact: bool) -> Profile:
        """Unless `exact`, it is simulated in full detail only if it may be the best."""
        best = None if exact else self.context.stats.best_us
        timed = self.profile(kernel, exact=not best)
        if best and timed.time_us < best and len(timed.events) < timed.instructions:
            return self.profile(kernel, exact=True)
        return timed


SCHEDULERS.register("accelerator", AcceleratorScheduler)
