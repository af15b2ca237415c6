"""Triton kernels with schedules drawn at random, which reach more of the lowering than a search."""

import math

from tilewright.hardware.gpu.cost_model import work_of
from tilewright.hardware.gpu.launches import launches
from tilewright.synthesis.context.context import opened
from tilewright.synthesis.fusion.cuts import bounded
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.schedulers.gpu.scheduler import GpuScheduler

_MOST_STEPS = 80  # of all programs, since the interpreter takes a millisecond or two for each


def _steps(tuner, schedule):
    works = (work_of(launch, tuner.target) for launch in launches(tuner.body(schedule)))
    return sum(work.programs * (1 + work.steps) for work in works)


def random_schedule(tuner, rng):
    """A walk from a seed towards small blocks, so that there are loops, tails and parts."""

    def drawn(options, otherwise):
        options = rng.sample(options, len(options))
        able = (s for s in options if math.isfinite(tuner.estimate_us(s)))
        return next((s for s in able if _steps(tuner, s) <= _MOST_STEPS), otherwise)

    schedule = drawn(tuner.seeds, None) or min(tuner.seeds, key=lambda s: _steps(tuner, s))
    for axis, width in rng.sample(schedule.blocks, len(schedule.blocks)):
        schedule = drawn([schedule.resized({axis: min(rng.choice([16, 32, 64]), width)})], schedule)
    for _ in range(rng.randint(0, 4)):
        others = tuner.neighbours(schedule)
        unlike = [other for other in others if other.blocks == schedule.blocks]
        schedule = drawn(rng.choice([unlike, others]), schedule)
    return schedule


def random_assembly(graph, target, rng, cuts=()):
    """Of a graph that is legalized already."""
    with opened(target, Policy()) as context:
        scheduler = GpuScheduler(graph, context)
        partition = scheduler.partitioner(graph, bounded(graph, cuts, 12))
        tuners = (scheduler.autotuner(stage).tuner for stage, _ in partition.stages)
        return scheduler.assemble(partition, [random_schedule(tuner, rng) for tuner in tuners])
