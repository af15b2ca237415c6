"""Runs many schedules of the GPU benchmark's programs on this machine's GPU, against NumPy.

The proof ends at the kernel IR. This tests what comes after it: the printer, Triton and ptxas."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import random
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial

from cases import CASES, EXAMPLES, Case

from tilewright.api.request import Request
from tilewright.hardware.backend import load_target
from tilewright.hardware.gpu.runtime.bench import GpuBench
from tilewright.hardware.gpu.runtime.compiler import Refused
from tilewright.synthesis.context.context import opened
from tilewright.synthesis.legalize.passes import legalize
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.ranking.strategies import variants_of
from tilewright.synthesis.schedulers.gpu.scheduler import GpuScheduler

# With sizes that are no multiple of a block, so that factors are masked.
_RAGGED = {
    "attention": {"q": "bf16[3, 1000, 72]", "k": "bf16[3, 1208, 72]", "v": "bf16[3, 1208, 72]"},
    "batched_matmul": {"a": "f16[5, 1000, 600]", "b": "f16[5, 600, 904]"},
    "softmax_matmul": {"x": "f16[1500, 1000]", "v": "f16[1000, 904]"},
    "gated_mlp": {"x": "f32[500, 300]", "gate": "f32[300, 700]", "up": "f32[300, 700]"},
}
PROGRAMS = CASES | {f"{n}_tails": Case(EXAMPLES / f"{n}.py", (), own) for n, own in _RAGGED.items()}
_SLOWEST = 2.5  # times the best estimate


def tally(name: str, seconds: float) -> Counter[str]:
    began, rng, counts, target = (
        time.monotonic(),
        random.Random(name),
        Counter(),
        load_target("cuda"),
    )
    program = Request(PROGRAMS[name].program, {}, PROGRAMS[name].inputs or {}).program()
    graph = legalize(program.graph, target)[0]
    with opened(target, Policy()) as context, closing(GpuBench(graph, target, {})) as bench:
        scheduler = GpuScheduler(graph, context)
        partitions = [scheduler.partitioner(v.graph, ()) for v in variants_of(graph, context)]
        while time.monotonic() < began + seconds:
            partition = rng.choice(partitions)
            tuners = [scheduler.autotuner(stage) for stage, _ in partition.stages]
            schedules = [_drawn(own.tuner, rng) for own in tuners]
            if not all(own.fits(s) for own, s in zip(tuners, schedules, strict=True)):
                counts["not built"] += 1
                continue
            try:
                bench.require_right(scheduler.assemble(partition, schedules).kernel)
                counts["right"] += 1
            except Refused as refusal:
                counts["wrong"] += 1
                print(name, refusal, *(f"{s.widths} {s.words}" for s in schedules), flush=True)
    return counts


def _drawn(tuner, rng: random.Random):
    most = _SLOWEST * tuner.estimate_us(tuner.first)
    schedule = rng.choice([tuner.first, *(s for s in tuner.seeds if tuner.estimate_us(s) < most)])
    for _ in range(rng.randint(1, 4)):
        near = [s for s in tuner.neighbours(schedule) if tuner.estimate_us(s) < most]
        schedule = rng.choice(near or [schedule])
    return schedule


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="all by default")
    parser.add_argument("--seconds", type=float, default=20, help="for each program")
    parser.add_argument("--jobs", type=int, default=max((os.cpu_count() or 1) - 2, 1))
    options = parser.parse_args()
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        total = sum(
            pool.map(partial(tally, seconds=options.seconds), options.names or PROGRAMS), Counter()
        )
    print(", ".join(f"{total[outcome]} {outcome}" for outcome in ("right", "wrong", "not built")))
    sys.exit(total["wrong"] > 0)


if __name__ == "__main__":
    main()
