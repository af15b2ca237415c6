"""Benchmarks kernels within a search's budget."""

from __future__ import annotations

import json
import time
from collections.abc import Sequence
from functools import cached_property
from typing import cast

from tilewright.hardware.cpu.candidates import benchmarking
from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.ir.kernel import Buffer, Kernel, computes
from tilewright.hardware.ir.serialize import dump_kernel
from tilewright.hardware.measure.benchmark import Bench, Timed
from tilewright.hardware.profile import Event, Profile
from tilewright.program.ir.graph import Graph
from tilewright.synthesis.context.context import Context

RUNS = 10  # of each kernel in a benchmark, if they fit into its longest time
THREADS = "threads"
_SHORTEST, _LONGEST = 0.03, 0.25  # seconds for each kernel


class Benchmarker:
    def __init__(self, graph: Graph, context: Context) -> None:
        self.graph, self.context = graph, context
        self.run_seconds = 0.0  # of the fastest kernel
        self.entry_seconds = 0.5  # to compile, check and time one
        self._kernels: dict[str, Kernel] = {}

    @cached_property
    def _bench(self) -> Bench:
        machine = cast(CpuTarget, self.context.machine)
        bench = benchmarking(self.graph, machine, self.context.stats.loads)
        return self.context.closing.enter_context(bench)

    @property
    def run_share(self) -> float:
        """The seconds that a benchmark is given for each run of a kernel."""
        return min(max(self.run_seconds, _SHORTEST / RUNS), _LONGEST / RUNS)

    def affordable(self, most: int, share: float) -> int:
        """How many kernels can benchmark in this share of the activity's time."""
        if self.context.policy.reproducible:
            return most
        count = max(int(share * self.context.budget.spare / self.entry_seconds), 0)
        return min(count, most)

    def benchmark(self, kernels: Sequence[Kernel], runs: int = RUNS) -> list[Timed | None]:
        """None for one that was skipped, which is recorded. Equal kernels are compiled once."""
        began, known = time.monotonic(), len(self._kernels)
        same = [self._kernels.setdefault(json.dumps(dump_kernel(k)), k) for k in kernels]
        distinct = list(dict.fromkeys(same))
        seconds = runs * self.run_share * len(distinct)
        outcomes = dict(zip(distinct, self._bench.benchmark(distinct, seconds), strict=True))
        times = {kernel: timed for kernel, timed in outcomes.items() if isinstance(timed, Timed)}
        for outcome in outcomes.values():
            if not isinstance(outcome, Timed):
                self.context.stats.drop(f"it was skipped: {outcome.reason}")
        if known and len(self._kernels) > known:  # the first benchmark also computes the reference
            self.entry_seconds = (time.monotonic() - began) / len(distinct)
        self.run_seconds = min((t.time_us / 1e6 for t in times.values()), default=self.run_seconds)
        self.entry_seconds = max(self.entry_seconds, 2 * self.run_seconds)
        self.context.stats.counts["measured"] += len(self._kernels) - known
        return [times.get(kernel) for kernel in same]


def profile_of(kernel: Kernel, timed: Timed) -> Profile:
    """With an event for each statement outside all loops, named after what it computes last."""
    events, start = [], 0.0
    for statement, length in zip(kernel.body, timed.statements_us, strict=True):
        if not isinstance(statement, Buffer):
            *_, last = computes((statement,))
            events.append(Event(THREADS, last.result.buffer.name, start, length, None))
        start += length
    count = sum(1 for _ in computes(kernel.body))
    return Profile(timed.time_us, {THREADS: timed.time_us}, count, tuple(events))


def scaled(profile: Profile, factor: float) -> Profile:
    events = (
        event._replace(start_us=event.start_us * factor, length_us=event.length_us * factor)
        for event in profile.events
    )
    time_us = profile.time_us * factor
    return Profile(time_us, {THREADS: time_us}, profile.instructions, tuple(events))
