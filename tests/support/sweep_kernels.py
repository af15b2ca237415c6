"""Kernels of sweeps under schedules that are drawn at random, however poor."""

from dataclasses import replace

from support.pipeline import partitioner_of, scheduler_of

from tilewright.synthesis.fusion.cuts import bounded
from tilewright.synthesis.schedulers.cpu.analysis import anatomy_of
from tilewright.synthesis.schedulers.cpu.microkernels import microkernels
from tilewright.synthesis.schedulers.cpu.schedule import SweepSchedule


def random_schedule(stage, processor, rng):
    anatomy = anatomy_of(stage, processor)

    def toss():
        return rng.random() < 0.5

    def microkernel(chain):
        depth = rng.choice([0, 0, rng.randint(1, anatomy.size(chain.axes))])
        drawn = rng.choice(microkernels(chain, anatomy))
        return drawn._replace(packs=toss(), copies=toss(), rows_first=toss(), depth=depth)

    extents = {axis: stage.extents[axis] for axis in stage.loops}
    blocks = {axis: rng.choice([n, rng.randint(-(-n // 5), n)]) for axis, n in extents.items()}
    order = tuple(rng.sample(stage.loops, len(stage.loops)))
    plain = SweepSchedule(stage, processor, tuple(map(microkernel, anatomy.chains)), blocks, order)
    hints = {"keeps": toss(), "streams": toss(), "prefetches": toss()}
    return replace(plain, parallel=rng.randint(1, 3), **hints)


def random_assembly(graph, target, rng):
    staging = partitioner_of(target)(graph, bounded(graph, ()))
    schedules = [random_schedule(stage, target, rng) for stage, _ in staging.stages]
    return scheduler_of(graph, target).assemble(staging, schedules)
